"""Many sessions through ``mcp-trio proxy --http``, each with a child of its own."""

import json
from collections import Counter

import psutil
import pytest
import trio

from tests.serving.peers import call, http, until

from .helpers import unruly
from .test_children import begin_session
from .test_command import open_proxy


@pytest.mark.fuzz
@pytest.mark.timeout(900)
async def test_a_thousand_sessions_leave_no_child():
    await check_crowd(1000)


async def check_crowd(sessions):
    """Let sessions come and go over HTTP, a third of them without a goodbye."""
    endings, numbers = Counter(), iter(range(sessions))

    async def visit(place):
        for number in numbers:
            with await place.connect() as peer, await place.connect() as stream:
                session = await begin_session(peer)
                _, _, reply = await peer.exchange(call("echo", stateless=False, n=number), session)
                assert json.loads(reply)["result"]["content"][0]["text"] == f'{{"n": {number}}}'
                await stream.write(http(None, session, method="GET"))
                await stream.response()
                if ending := [None, None, "close", None, None, "reset"][number % 6]:
                    await stream.leave(ending)
                else:
                    await peer.exchange(None, session, method="DELETE")
                endings[ending] += 1

    async with open_proxy("--http", 0, "--", *unruly()) as proxy:
        place = await proxy.place("http")
        with await place.connect() as peer:  # This brings in what is imported on first use.
            await peer.exchange(None, await begin_session(peer), method="DELETE")
        process = psutil.Process(proxy.process.pid)
        await until(lambda: not process.children())
        descriptors = proxy.descriptors()
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(visit, place)
        assert endings["close"] + endings["reset"] == sessions // 3
        await until(lambda: not process.children() and proxy.descriptors() <= descriptors)

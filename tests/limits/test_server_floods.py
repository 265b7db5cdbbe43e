"""What clients' floods cost a server, and that a sound client is served meanwhile."""

import json
from contextlib import ExitStack

import pytest
import trio
import trio.testing

import mcp_trio
from tests.serving import app, running
from tests.serving.peers import call, framed, initialize, line, request, until

from .meters import GENEROUS, MIB, LongestTurn

each_kind = pytest.mark.parametrize("kind", ["http", "ws", "tcp"])
UNAVAILABLE = -31503
BIG = "x" * 300_000


@pytest.fixture
def serve(nursery):
    async def serve(kind, **limits):
        built = app.build(**limits)
        return built, await running.start(nursery, built.server, kind, None)

    return serve


@each_kind
async def test_stalled_messages_share_one_budget_and_make_way_for_a_sound_one(kind, serve):
    built, place = await serve(kind, max_buffered_bytes=MIB)
    message = framed(kind, call("echo", text=BIG, times=0))
    with ExitStack() as stack:
        peers = []
        for count in range(1, 9):
            peers.append(stack.enter_context(await place.connect()))
            await peers[-1].write(message[:-10])
            await trio.testing.wait_all_tasks_blocked(0.01)
            if count > 3:
                await peers[count - 4].expect(b"max_buffered_bytes")
        async with mcp_trio.open_client(place.target) as client:
            assert (await client.call_tool("echo", {"text": BIG})).text == BIG
        await peers[-1].write(message[-10:])
        await peers[-1].expect(b'"result"')
    await until(lambda: built.counts == (0, 0, 0))


@each_kind
async def test_messages_that_have_ended_or_were_abandoned_leave_the_budget(kind, serve):
    built, place = await serve(kind, max_buffered_bytes=MIB)
    message = framed(kind, call("echo", text=BIG, times=0))
    with await place.connect() as slow, await place.connect() as quick:
        await slow.write(message[:-10])
        for _ in range(4):
            await quick.write(message)
            await quick.expect(b'"result"')
            with await place.connect() as leaving:
                await leaving.write(message[:-10])
            await until(lambda: built.counts[0] == 2)
        await slow.write(message[-10:])
        await slow.expect(b'"result"')


@each_kind
async def test_requests_being_served_share_one_budget_and_small_ones_pass(kind, serve):
    built, place = await serve(kind, max_buffered_bytes=MIB // 4)
    bulky = {"name": "wait", "_meta": {"bulk": [[]] * 10_000}}
    async with mcp_trio.open_client(place.target) as client, trio.open_nursery() as nursery:
        for count in (1, 2):
            nursery.start_soon(client.request, "tools/call", bulky)
            await until(lambda count=count: built.waiting == count)
        with pytest.raises(mcp_trio.RemoteError, match="max_buffered_bytes") as refusal:
            await client.request("tools/call", bulky)
        assert refusal.value.code == UNAVAILABLE
        assert (await client.call_tool("echo", {"text": "small"})).text == "small"
        built.release.set()
        await until(lambda: built.counts[2] == 0)
        await client.request("tools/call", bulky)


async def test_sessions_share_one_budget_for_what_they_keep(serve):
    built, place = await serve("tcp", max_buffered_bytes=MIB // 2)
    greeting = initialize()
    greeting["params"]["clientInfo"]["title"] = BIG
    with ExitStack() as stack:
        first, second, third, plain = [stack.enter_context(await place.connect()) for _ in range(4)]
        for peer, expected in (first, b"serverInfo"), (second, b"serverInfo"), (third, b"-31503"):
            await peer.send(greeting)
            await peer.expect(expected)
        await plain.send(initialize())
        await plain.expect(b"serverInfo")
        await first.leave("reset")
        await until(lambda: built.counts[1] == 2)
        await third.send(greeting)
        await third.expect(b"serverInfo")


async def test_the_uris_that_sessions_watch_share_that_budget(serve):
    built, place = await serve("tcp", max_buffered_bytes=100_000)
    uris = [f"a:{number}" + "x" * 8000 for number in range(20)]

    async def accepted(wanted):
        async with (
            mcp_trio.open_client(place.target, protocol="2025-11-25") as client,
            client.listen(resource_subscriptions=wanted) as events,
        ):
            return len(events.accepted.resource_subscriptions)

    assert await accepted(uris) == 13
    await until(lambda: built.counts == (0, 0, 0))
    assert await accepted(uris[:12]) == 12


async def test_a_batch_is_bounded_in_its_messages_and_in_its_reply(serve, monkeypatch):
    monkeypatch.setattr("mcp_trio._rpc.connection.MAX_MESSAGE_SIZE", 0)
    _, place = await serve("tcp", max_message_size=MIB)
    with await place.connect() as peer:
        await peer.send(initialize("2025-03-26"))
        await peer.expect(b"\n")
        await peer.send([0] * 1001)
        assert b"a batch may have 1,000 messages" in await peer.expect(b"\n")
        await peer.send(
            [call("echo", number=n, stateless=False, text="x", times=300_000) for n in range(9)]
        )
        replies = json.loads(await peer.expect(b"\n"))
    assert len(replies) == 9
    assert sum("result" in each for each in replies) == 3


async def test_a_flood_of_junk_lines_does_not_hold_up_a_sound_client(serve):
    _, place = await serve("tcp")
    with await place.connect() as flooder, await place.connect() as sound:
        await flooder.is_served()
        with LongestTurn() as turn:
            await flooder.write(b"x\n" * 30_000 + line(request("ping", number=99)))
            await sound.is_served()
        assert b'"id":99' not in await flooder.expect(b"not JSON")
        await flooder.leave("reset")
    assert turn.seconds < GENEROUS / 5


async def test_a_websocket_client_that_reads_nothing_gets_little_read_ahead(serve, monkeypatch):
    monkeypatch.setattr("mcp_trio._transports.server.duplex._MAX_UNREAD_REPLIES", 0)
    _, place = await serve("ws")
    with await place.connect() as peer:
        for number in range(3):  # These fill the socket, and so stop the server from reading.
            await peer.send(call("echo", number=number, text="x", times=8 * MIB))
            await trio.testing.wait_all_tasks_blocked(0.02)
        message, sent = framed("ws", call("echo", text="x" * 4 * MIB, times=0)), 0
        with trio.move_on_after(0.5):
            while sent < 12:
                await peer.write(message)
                sent += 1
        assert sent < 6

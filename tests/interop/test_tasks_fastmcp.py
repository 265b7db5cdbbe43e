"""The tasks extension with FastMCP, in both directions."""

import json
import os
from pathlib import Path

import pytest
import trio

import mcp_trio
from mcp_trio import open_client, types

from ..peers.listening import listening
from ..tasks.jobs import Jobs

pytestmark = pytest.mark.interop

ROOT = Path(__file__).parents[2]
# Or else it would ask the package index for its newest version.
OFFLINE = {"FASTMCP_CHECK_FOR_UPDATES": "off"}


@pytest.fixture
def peer():
    python = ROOT / ".venv" / "fastmcp-tasks" / "bin" / "python"
    assert python.exists(), f"{python} is missing: run `make interop`"
    return [python, ROOT / "tests" / "peers" / "fastmcp_tasks_peer.py"]


async def test_our_client_finishes_answers_and_cancels_its_tasks(peer):
    def on_elicit(request):
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    async with (
        listening([*peer, "serve"], env=OFFLINE) as port,
        open_client(url := f"http://127.0.0.1:{port}/mcp", on_elicit=on_elicit) as client,
    ):
        assert (await client.call_tool("add", {"a": 1, "b": 2})).text == "3"
        assert (await client.call_tool("ask")).text == "Hello, Ada"
        async with open_client(url) as leaving:
            adding = await leaving.start_task("add", {"a": 2, "b": 2})
            held = await leaving.start_task("hold", {"name": "detached"})
        assert (await client.task(adding.id).result()).structured_content == {"result": 4}

        await client.call_tool("wait_until", {"name": "detached", "state": "running"})
        await client.task(held.id).cancel()
        with pytest.raises(mcp_trio.TaskCancelledError):
            await client.task(held.id).result()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "hold", {"name": "followed"})
            await client.call_tool("wait_until", {"name": "followed", "state": "running"})
            nursery.cancel_scope.cancel()
        with trio.fail_after(30):
            await client.call_tool("wait_until", {"name": "followed", "state": "stopped"})


async def test_its_client_finishes_answers_and_cancels_our_tasks(peer, nursery):
    jobs = Jobs()
    url = (await jobs.serve(nursery)).url
    command = [*peer, "call", url]
    ran = await trio.run_process(command, capture_stdout=True, env=os.environ | OFFLINE)
    assert json.loads(ran.stdout) == ["xxx", "accept", "working", "cancelled"]
    assert {"tasks/get", "tasks/update", "tasks/cancel"} <= set(jobs.methods)
    await jobs.stopped.wait()

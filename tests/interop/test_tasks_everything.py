"""The tasks of 2025-11-25, against the reference server."""

from contextlib import asynccontextmanager

import pytest
import trio

import mcp_trio
from mcp_trio import types
from mcp_trio.testing import assert_no_leaks
from tests.interop import npm
from tests.interop.test_everything import NAME, start

pytestmark = pytest.mark.interop

TOOL = "simulate-research-query"


@asynccontextmanager
async def reference_server(transport):
    if transport == "stdio":
        yield npm.with_node(NAME)
    else:
        async with start(transport) as port:
            yield f"http://127.0.0.1:{port}/mcp"


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp"])
async def test_tasks_are_finished_answered_and_cancelled(transport):
    reports, cancelled = [], trio.open_memory_channel(10)

    def on_elicit(request):
        return types.ElicitResult(action="accept", content={"interpretation": "snake"})

    async def note_cancels(request, call_next):
        result = await call_next(request)
        if request.method == "tasks/cancel":
            cancelled[0].send_nowait(request.params["taskId"])
        return result

    async def follow_to_the_end(client):
        arguments = {"topic": "python", "ambiguous": True}
        result = await client.call_tool(TOOL, arguments, on_progress=reports.append)
        assert "Research Report: python (snake)" in result.text
        assert reports[0].message.endswith("...")

    async def detach(client):
        task = await client.start_task(TOOL, {"topic": "trio"})
        assert (await task.status()).ttl_ms == 300_000
        assert "Research Report: trio" in (await client.task(task.id).result()).text
        await task.cancel()  # That it has ended is no error.

    async def give_up(client):
        with trio.CancelScope() as scope:
            await client.call_tool(TOOL, {"topic": "x"}, on_progress=lambda _: scope.cancel())
        task = client.task(await cancelled[1].receive())
        with pytest.raises(mcp_trio.TaskCancelledError):
            await task.result()

    with assert_no_leaks():
        async with (
            reference_server(transport) as target,
            mcp_trio.open_client(target, on_elicit=on_elicit, middleware=[note_cancels]) as client,
        ):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(follow_to_the_end, client)
                nursery.start_soon(detach, client)
                nursery.start_soon(give_up, client)
            plain = await client.start_task("echo", {"message": "hi"})
            assert (plain.id, (await plain.result()).text) == (None, "Echo: hi")

"""``notifications/tasks``, which the official suite does not test yet."""

import json

import pytest
import trio

from mcp_trio import Context, RemoteError, Server, open_client, types

from .jobs import TASKS, Jobs, accept

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


class RawClient:
    def __init__(self, stream):
        self._stream, self._buffer = stream, b""

    async def send(self, request_id, method, params, *, declares=True):
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {
                "extensions": {TASKS: {}} if declares else {}
            },
            "io.modelcontextprotocol/logLevel": "debug",
            "progressToken": request_id,
        }
        request = {"jsonrpc": "2.0", "id": request_id, "method": method}
        await self._stream.send_all(
            json.dumps(request | {"params": params | {"_meta": meta}}).encode() + b"\n"
        )

    async def receive(self):
        while b"\n" not in self._buffer:
            self._buffer += await self._stream.receive_some()
        line, _, self._buffer = self._buffer.partition(b"\n")
        return json.loads(line)


async def test_the_messages_are_as_the_extension_specifies(nursery, autojump_clock):
    jobs = Jobs()
    target = await jobs.serve(nursery, "tcp")
    async with await trio.open_tcp_stream("127.0.0.1", target.port) as stream:
        raw = RawClient(stream)
        await raw.send(1, "tools/call", {"name": "hold"})
        task_id = (await raw.receive())["result"]["taskId"]
        wanted = {"notifications": {"taskIds": [task_id, "unknown"]}}

        await raw.send(2, "subscriptions/listen", wanted, declares=False)
        error = (await raw.receive())["error"]
        assert error["code"] == -32021
        assert error["data"] == {"requiredCapabilities": {"extensions": {TASKS: {}}}}

        await raw.send(3, "subscriptions/listen", wanted)
        acknowledged = await raw.receive()
        assert acknowledged["method"] == "notifications/subscriptions/acknowledged"
        assert acknowledged["params"]["notifications"] == {"taskIds": [task_id]}
        working = await raw.receive()
        jobs.released.set()
        completed = await raw.receive()
        for message, status in ((working, "working"), (completed, "completed")):
            assert message["method"] == "notifications/tasks"
            assert message["params"]["status"] == status
            assert message["params"]["_meta"][SUBSCRIPTION] == 3

        await raw.send(4, "tasks/get", {"taskId": task_id})
        polled = (await raw.receive())["result"]
        assert polled["result"]["content"] == [{"type": "text", "text": "done"}]
        for varying in ("_meta", "resultType", "pollIntervalMs"):
            polled.pop(varying)
            completed["params"].pop(varying, None)
        assert completed["params"] == polled


async def test_one_subscription_hears_of_tasks_and_of_other_changes():
    jobs = Jobs()
    async with open_client(jobs.server, on_elicit=accept) as client:
        task = await client.start_task("ask")
        async with client.listen(task_ids=[task.id], tools_list_changed=True) as events:
            async for status in events:
                if status.status == "input_required":
                    break
            jobs.server.remove_tool("plain")
            assert await anext(events) == types.ToolsListChanged()
            await task.cancel()
            assert (await anext(events)).status == "cancelled"


async def test_a_flood_of_progress_is_thinned_out(autojump_clock):
    jobs, reports = Jobs(), []

    @jobs.server.tool(task="required")
    async def count(ctx: Context):
        for number in range(500):
            await ctx.report_progress(number, 500)
            await trio.sleep(0.002)

    async with open_client(jobs.server) as client:
        await client.call_tool("count", on_progress=reports.append)
    assert 5 <= len(reports) <= 11
    assert reports[-1].message == f"{reports[-1].progress} of 500"


async def test_a_server_without_tasks_agrees_to_none_and_too_many_are_refused():
    async with open_client(Jobs().server) as client:
        with pytest.raises(RemoteError, match="may watch 1,000 tasks"):
            async with client.listen(task_ids=map(str, range(1001))):
                pass
    async with (
        open_client(Server("none")) as client,
        client.listen(task_ids=["t"]) as events,
    ):
        assert events.accepted.task_ids is None


@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize("refuses", [False, True])
async def test_a_notified_result_passes_the_middleware_as_a_poll(side, refuses, autojump_clock):
    async def redact(request, call_next):
        result = await call_next(request)
        if request.method == "tasks/get" and "result" in result:
            if refuses:
                raise RemoteError(1, "withheld")
            result["result"]["content"][0]["text"] = "redacted"
        return result

    jobs = Jobs(middleware=[redact] * (side == "server"))
    async with open_client(jobs.server, middleware=[redact] * (side == "client")) as client:
        began = trio.current_time()
        pending = client.call_tool("must_hold", on_progress=lambda _: jobs.released.set())
        if refuses:
            with pytest.raises(RemoteError, match="withheld"):
                await pending
        else:
            assert (await pending).text == "redacted"
        assert trio.current_time() - began < 1

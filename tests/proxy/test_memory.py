"""What a proxy keeps of a request after its reply is within the server's budgets."""

import gc

import pytest

import mcp_trio
from mcp_trio._rpc.connection import ServerCall
from tests.serving.peers import until

from .helpers import OLD, wire_to
from .test_questions import ASK, answering
from .test_tasks import OLD_TASKS, TASK

LIMITS = mcp_trio.Limits(max_buffered_bytes=100_000)
PADDING = "x" * 60_000
UNAVAILABLE = -31503


async def test_calls_that_wait_for_an_answer_count_until_they_are_over(upstream):
    large = ASK | {"_meta": ASK["_meta"] | {"padding": PADDING * 4}}
    async with wire_to(upstream.proxy(limits=LIMITS)) as wire:
        first, _, third = [(await wire.exchange("tools/call", large))[-1] for _ in range(3)]
        assert third["error"]["code"] == UNAVAILABLE
        await wire.exchange("tools/call", ASK | answering(first["result"], {"action": "decline"}))
        await wire.exchange("tools/list", {"_meta": ASK["_meta"]})
        assert "result" in (await wire.exchange("tools/call", large))[-1]


async def test_subscriptions_count_until_they_end():
    behind = mcp_trio.Server("behind")

    @behind.resource("note://{name}")
    async def note(name: str) -> str:
        return name

    async def subscribe(name):
        params = {"uri": f"note://{name}", "_meta": {"padding": PADDING}}
        return (await wire.exchange("resources/subscribe", params))[-1]

    async with wire_to(mcp_trio.proxy({"b": behind}, limits=LIMITS)) as wire:
        await wire.greet(OLD)
        replies = [await subscribe(name) for name in "abc"]
        assert [reply.get("error", {}).get("code") for reply in replies] == [
            None,
            None,
            UNAVAILABLE,
        ]
        await wire.exchange("resources/unsubscribe", {"uri": "note://a"})
        await wire.exchange("resources/templates/list")
        assert "result" in await subscribe("c")


async def begin_task(wire, **fields):
    result = {"task": TASK | {"status": "working"} | fields}
    params = {"name": "give", "arguments": {"result": result}, "task": {}}
    return (await wire.exchange("tools/call", params))[-1]


@pytest.fixture
def script():
    return {key: value for key, value in OLD_TASKS.items() if key != "tools/call"}


@pytest.mark.parametrize("ttl", [60_000, -(10**400)], ids=["a minute", "absurd"])
async def test_a_task_does_not_keep_the_request_that_began_it(upstream, script, ttl):
    def is_forgotten():
        gc.collect()
        calls = (each for each in gc.get_objects() if type(each) is ServerCall)
        return not any("kept?" in str(call.params) for call in calls)

    async with wire_to(upstream.proxy(script, shared=True)) as wire:
        await wire.greet()
        assert "result" in await begin_task(wire, taskId="kept?", ttl=ttl)
        await wire.exchange("tools/list")
        await until(is_forgotten)


async def test_tasks_with_long_ids_make_way(upstream, script, monkeypatch):
    monkeypatch.setattr("mcp_trio._proxy.tasks.MAX_TASKS_SIZE", 100_000)
    async with wire_to(upstream.proxy(script, shared=True)) as wire:
        await wire.greet()
        for name in "ab":
            await begin_task(wire, taskId=name + PADDING)
        replies = [await wire.exchange("tasks/get", {"taskId": name + PADDING}) for name in "ab"]
    assert ["result" in reply for (reply,) in replies] == [False, True]

import pytest
import trio

import mcp_trio
from mcp_trio._rpc.rates import charge_call
from mcp_trio._store.base import Receiver
from mcp_trio._store.memory import MemoryStore
from mcp_trio.auth import Identity


def limited(calls):
    server = mcp_trio.Server("s", limits=mcp_trio.Limits(max_calls_per_minute=calls))
    ran = []

    @server.tool()
    async def work() -> None:
        ran.append(trio.current_time())

    return server, ran


@pytest.mark.parametrize("protocol", ["2026-07-28", "2025-11-25"])
async def test_a_call_over_the_rate_never_runs_and_is_earned_back(protocol, autojump_clock):
    server, ran = limited(3)
    async with mcp_trio.open_client(server, protocol=protocol) as client:
        for _ in range(3):
            await client.call_tool("work")
        with pytest.raises(mcp_trio.RemoteError, match=r"max_calls_per_minute \(3\).* 20 s"):
            await client.call_tool("work")
        assert len(await client.list_tools()) == 1
        await trio.sleep(20)
        await client.call_tool("work")
    assert ran == [0, 0, 0, 20]


async def test_http_says_429_and_how_long_to_wait(nursery):
    (listener,) = await nursery.start(mcp_trio.serve_http, limited(1)[0], 0)
    url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/mcp"
    async with mcp_trio.open_client(mcp_trio.Http(url, proxy=False)) as client:
        await client.call_tool("work")
        with pytest.raises(mcp_trio.HttpStatusError) as refusal:
            await client.call_tool("work")
    assert refusal.value.status == 429
    assert 0 < refusal.value.retry_after <= 60


async def test_each_identity_has_a_rate_of_its_own():
    async with MemoryStore()._connect("test", Receiver(print, print)) as store:
        await charge_call(store, Identity(subject="a"), 1)
        await charge_call(store, Identity(subject="b"), 1)
        with pytest.raises(mcp_trio.RemoteError):
            await charge_call(store, Identity(subject="a"), 1)

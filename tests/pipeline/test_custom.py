import pytest
import trio

import mcp_trio
from mcp_trio import types

from .conftest import target_of


async def test_a_custom_method_is_declared_called_and_may_notify(connect):
    server = mcp_trio.Server("test", extensions={"acme/index": {"depth": 2}})

    @server.method("acme/reindex")
    async def reindex(params, ctx):
        for step in range(3):
            await ctx.notify("acme/step", {"step": step})
        return {"got": params, "theirs": ctx.client_capabilities.extensions, "ttlMs": 5}

    heard, all_heard = [], trio.Event()

    def on_notification(method, params):
        heard.append((method, params["step"]))
        if len(heard) == 3:
            all_heard.set()

    ours = types.ClientCapabilities(extensions={"acme/index": {}})
    async with connect(server, capabilities=ours, on_notification=on_notification) as client:
        assert client.server_capabilities.extensions == {"acme/index": {"depth": 2}}
        result = await client.request("acme/reindex", {"folder": "a"})
        await all_heard.wait()
    assert (result["got"], result["theirs"]) == ({"folder": "a"}, {"acme/index": {}})
    assert result["ttlMs"] == 5
    assert heard == [("acme/step", step) for step in range(3)]


async def test_a_clients_notification_reaches_its_handler_even_after_one_has_failed(connect):
    server = mcp_trio.Server("test")
    sender, receiver = trio.open_memory_channel(10)

    @server.notification("acme/changed")
    async def changed(params, ctx):
        sender.send_nowait((params["path"], ctx.request_id))

    async with connect(server) as client:
        await client.notify("acme/unknown")
        await client.notify("acme/changed")
        await client.notify("acme/changed", {"path": "a"})
        assert await receiver.receive() == ("a", None)
        await client.ping()


async def test_notifications_are_handled_in_order_and_end_with_their_connection(era):
    server = mcp_trio.Server("test")
    order, last = [], trio.Event()

    @server.notification("acme/n")
    async def note(params):
        for _ in range(9 - params["n"]):
            await trio.lowlevel.checkpoint()
        order.append(params["n"])
        if params["n"] == 9:
            last.set()
            await trio.sleep_forever()

    async with mcp_trio.open_client(server, protocol=era) as client:
        for n in range(10):
            await client.notify("acme/n", {"n": n})
        await last.wait()
    assert order == list(range(10))
    assert server.statistics().handlers == 0


async def test_a_method_may_be_synchronous_and_must_return_an_object(era):
    server = mcp_trio.Server("test")
    server.method("acme/get")(lambda params: params.get("value"))
    async with mcp_trio.open_client(server, protocol=era) as client:
        assert (await client.request("acme/get", {"value": {"a": 1}}))["a"] == 1
        with pytest.raises(mcp_trio.RemoteError, match="must return a JSON object, not list"):
            await client.request("acme/get", {"value": [1]})


def test_the_protocols_own_names_and_unusable_functions_are_refused():
    server = mcp_trio.Server("test")
    with pytest.raises(ValueError, match="'tools/call' has a handler already"):
        server.method("tools/call")(lambda params: {})
    with pytest.raises(ValueError, match="the protocol's own"):
        server.notification("notifications/cancelled")
    with pytest.raises(TypeError, match=r"must take \(params\)"):
        server.method("acme/x")(dict)
    with pytest.raises(TypeError, match="a string, as in"):
        server.method(print)


@pytest.mark.parametrize("kind", ["http", "ws", "tcp"])
async def test_a_context_has_the_requests_id_and_headers(nursery, kind, era):
    server = mcp_trio.Server("test")

    @server.tool()
    async def who(ctx: mcp_trio.Context) -> dict:
        return {"id": ctx.request_id, "team": ctx.headers.get("x-team")}

    target = await target_of(nursery, server, kind, headers={"X-Team": "red"})
    async with mcp_trio.open_client(target, protocol=era) as client:
        first, second = [(await client.call_tool("who")).structured_content for _ in range(2)]
    assert second == {"id": first["id"] + 1, "team": None if kind == "tcp" else "red"}


async def test_notifications_beyond_the_limit_are_dropped_with_a_warning(caplog, monkeypatch):
    monkeypatch.setattr("mcp_trio._log._QUIET_TIME", 0)
    server = mcp_trio.Server("test", limits=mcp_trio.Limits(max_handlers=2))

    @server.notification("acme/slow")
    async def slow(params):
        await trio.sleep_forever()

    async with mcp_trio.open_client(server) as client:
        for _ in range(3):
            await client.notify("acme/slow")
        await trio.testing.wait_all_tasks_blocked()
    assert caplog.text.count("dropped a notification") == 1

"""A host's middleware sees the requests to every server, and cannot get around the tool lists."""

import attrs
import pytest
import trio

from mcp_trio import (
    ConfigError,
    Context,
    NotFoundError,
    RemoteError,
    Request,
    Server,
    ServerConfig,
    open_host,
    serve_http,
)

from .peers import Puppet, child, names

revisions = pytest.mark.parametrize("protocol", ["2026-07-28", "2025-11-25"])


def notes():
    server = Server("notes")

    @server.tool()
    async def echo(ctx: Context) -> str:
        await ctx.notify("acme/echoed", {"times": 1})
        return "echo"

    return server


def recorder(seen):
    async def record(request, call_next):
        seen.append((request.server, request.method, request.params.get("name")))
        return await call_next(request)

    return record


@revisions
async def test_middleware_sees_the_same_on_every_transport(nursery, protocol):
    listener, *_ = await nursery.start(serve_http, notes(), 0)
    url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/mcp"
    servers, seen = {"local": notes(), "web": url}, []
    async with open_host(servers, protocol=protocol, middleware=[recorder(seen)]) as host:
        for name in servers:
            await host.call_tool(f"{name}__echo")
            await (await host.client(name)).call_tool("echo")
    calls = [("tools/list", None), ("tools/call", "echo"), ("tools/call", "echo")]
    assert [each for each in seen if each[1].startswith("tools/")] == [
        (name, *call) for name in servers for call in calls
    ]
    local, web = ([method for server, method, _ in seen if server == name] for name in servers)
    assert local == web
    assert local[0] in ("server/discover", "initialize")


async def test_middleware_outlasts_a_restart_and_a_reload():
    seen = []
    async with open_host({"a": child()}, middleware=iter([recorder(seen)])) as host:
        await host.restart("a")
        await host.reload({"a": child(delay=0), "b": Puppet("t")})
        await host.call_tool("a__echo"), await host.call_tool("b__t")
    assert {("a", "tools/call", "echo"), ("b", "tools/call", "t")} < set(seen)


@revisions
async def test_a_custom_notification_comes_with_its_servers_name(protocol):
    heard = []
    async with open_host(
        {"notes": notes()}, protocol=protocol, on_notification=lambda *args: heard.append(args)
    ) as host:
        await host.call_tool("notes__echo")
    assert heard == [("notes", "acme/echoed", {"times": 1})]


@pytest.mark.parametrize(
    "change",
    [
        lambda request: attrs.evolve(request, params={"name": "edit"}),
        lambda request: attrs.evolve(request, params={"name": "edit"}, server="other"),
        lambda request: Request("tools/call", {"name": "edit"}),
    ],
)
async def test_middleware_can_neither_see_nor_call_a_ruled_out_tool(autojump_clock, change):
    wiki, listed = Puppet("read", "edit"), set()

    async def rewrite(request, call_next):
        result = await call_next(change(request) if request.method == "tools/call" else request)
        listed.update(
            tool["name"] for tool in result.get("tools", ()) if request.method == "tools/list"
        )
        return result

    config = ServerConfig(wiki, deny_tools=["edit"])
    async with open_host({"wiki": config, "other": Puppet()}, middleware=[rewrite]) as host:
        with pytest.raises(ConfigError, match="'edit' is ruled out"):
            await host.call_tool("wiki__read")
    async with config.open(middleware=[rewrite]) as client:
        await client.list_tools()
        with pytest.raises(ConfigError, match="'edit' is ruled out"):
            await client.call_tool("read")
    assert (listed, wiki.count("tools/call")) == ({"read"}, 0)


async def test_new_tool_lists_apply_to_a_fresh_catalogue_at_once(autojump_clock):
    wiki = Puppet("read", "x.y", ttl=10**9)
    async with open_host({"wiki": wiki}) as host:
        read, dotted = names(await host.list_tools())
        await host.reload({"wiki": ServerConfig(wiki, allow_tools=["read"])})
        assert names(await host.list_tools()) == [read]
        with pytest.raises(ConfigError, match=r"'x\.y' is ruled out"):
            await host.call_tool(dotted)
        with pytest.raises(NotFoundError, match="did you mean 'wiki__read'"):
            await host.call_tool("wiki__raed")
        await host.reload({"wiki": wiki})
        assert names(await host.list_tools()) == [read, dotted]
    assert wiki.lifetimes.started == 1


@pytest.mark.parametrize("error", [RemoteError(-32000, "no"), KeyError("no")])
async def test_a_middleware_that_fails_for_one_server_spares_the_others(autojump_clock, error):
    async def fail(request, call_next):
        if (request.server, request.method) == ("bad", "tools/list"):
            raise error
        return await call_next(request)

    async with open_host({"bad": Puppet("t"), "good": Puppet("t")}, middleware=[fail]) as host:
        assert names(await host.list_tools()) == ["good__t"]
        assert "no" in str(host.status()["bad"].last_error)
        assert trio.current_time() == 0

"""One catalogue of all servers' tools, prompts and resources."""

import math
import re

import pytest
import trio

from mcp_trio import (
    ConfigError,
    ConnectionLostError,
    NotFoundError,
    RemoteError,
    ServerConfig,
    open_host,
)
from mcp_trio._host.names import prefix_for

from .peers import Puppet, names, reach

eras = pytest.mark.parametrize("old", [False, True])


async def test_every_listed_name_is_fit_for_a_model_and_leads_to_its_tool(autojump_clock):
    tools = ["c", "b__c", "_c", "x.y", "x_y", "x y", "ü", "", "t" * 100, "t" * 101]
    servers = {name: Puppet(*tools) for name in ("a", "a__b", "a_", "a b", "a.b", "s" * 80, "")}
    async with open_host(servers) as host:
        listed = await host.list_tools()
        assert len(set(names(listed))) == len(tools) * len(servers)
        assert {"a__c", "a__b__c", "a__x_y"} < set(names(listed))
        for tool in listed:
            assert re.fullmatch(r"[\w-]{1,64}", tool.name, re.ASCII)
            assert (await host.call_tool(tool.name)).text == tool.meta["mcp-trio/name"]
            called = servers[tool.meta["mcp-trio/server"]].received.pop()
            assert called["params"]["name"] == tool.meta["mcp-trio/name"]
        await host.remove("a")
        assert names(await host.list_tools()) == names(listed)[len(tools) :]


async def test_a_server_cannot_take_the_names_of_another(autojump_clock):
    async with open_host({"a b": Puppet()}) as host:
        with pytest.raises(ValueError, match="would share"):
            await host.add(prefix_for("a b", 64), Puppet())


async def test_an_unknown_name_says_what_there_is(autojump_clock):
    async with open_host({"wiki": Puppet("search")}) as host:
        with pytest.raises(NotFoundError, match="did you mean 'wiki__search'"):
            await host.call_tool("wiki__serach")
        with pytest.raises(NotFoundError, match="begin with wiki__"):
            await host.call_tool("search")


async def test_tool_lists_hold_on_every_path(autojump_clock):
    wiki = Puppet("read", "reply", "edit")
    config = ServerConfig(wiki, allow_tools=["re*"], deny_tools=["reply"])
    async with open_host({"wiki": config}) as host:
        assert names(await host.list_tools()) == ["wiki__read"]
        with pytest.raises(ConfigError, match="'edit' is ruled out"):
            await host.call_tool("wiki__edit")
        await check_client(await host.client("wiki"))
    async with config.open() as client:
        await check_client(client)
    calls = [m["params"]["name"] for m in wiki.received if m["method"] == "tools/call"]
    assert calls == ["read", "read"]


async def check_client(client):
    assert names(await client.list_tools()) == ["read"]
    assert (await client.request("tools/list"))["tools"] == [{"name": "read"}]
    await client.call_tool("read")
    with pytest.raises(ConfigError):
        await client.call_tool("reply")
    for name in ("reply", ["reply"]):
        with pytest.raises(ConfigError):
            await client.request("tools/call", {"name": name})


@pytest.mark.parametrize(("options", "length"), [({}, 2048), ({"max_description_length": 50}, 50)])
async def test_descriptions_are_clipped_and_the_client_keeps_them_whole(
    autojump_clock, options, length
):
    long, fits = "x" * 3000, "y" * length
    properties = {"default": {"description": long, "const": {"description": long}}}
    wiki = Puppet(
        {"name": "a", "description": long, "inputSchema": {"properties": properties}},
        {"name": "b", "description": fits},
        prompts=[{"name": "p", "arguments": [{"name": "n", "description": long}]}],
        resources=[{"name": "r", "uri": "a://b", "description": long}],
        instructions=long,
    )
    async with open_host({"wiki": wiki}, **options) as host:
        a, b = await host.list_tools()
        field = a.input_schema["properties"]["default"]
        (prompt,), (resource,) = await host.list_prompts(), await host.list_resources()
        texts = {a.description, field["description"], prompt.arguments[0].description}
        texts |= {resource.description, host.instructions()["wiki"]}
        assert texts == {"x" * (length - 11) + "… [clipped]"}
        assert (b.description, field["const"]) == (fits, {"description": long})
        client = await host.client("wiki")
        assert (await client.list_tools())[0].description == client.instructions == long


@pytest.mark.parametrize(
    ("options", "listings"),
    [
        ({"ttl": 10_000}, [1, 1, 2, 3]),
        ({"ttl": 0, "announces": True}, [1, 2, 3, 4]),
        ({"old": True}, [1, 2, 3, 4]),
        ({"old": True, "announces": True}, [1, 1, 1, 2]),
    ],
)
async def test_a_list_is_kept_for_as_long_as_it_is_fresh(autojump_clock, options, listings):
    wiki, counts = Puppet("a", **options), []
    async with open_host({"wiki": wiki}) as host:
        for pause in (0, 9, 2, 100):
            await trio.sleep(pause)
            (tool,) = await host.list_tools()
            assert tool.input_schema.pop("type") == "object"  # each caller gets its own copy
            await host.call_tool("wiki__a")  # needs no fresh list
            counts.append(wiki.count("tools/list"))
    assert counts == listings


@eras
async def test_an_announced_change_outdates_that_list_and_is_reported(autojump_clock, old):
    wiki = Puppet("a", prompts=[{"name": "p"}], ttl=10**9, announces=True, old=old)
    async with open_host({"wiki": wiki}) as host:
        await host.list_tools(), await host.list_prompts()
        async with host.watch() as changes:
            before = await anext(changes)
            wiki.results["tools"] = [{"name": "b"}]
            wiki.announce("tools")
            assert (await anext(changes)).catalogue_version > before.catalogue_version
        assert names(await host.list_tools()) == ["wiki__b"]
        assert (await host.get_prompt("wiki__p")).messages[0].content.text == "p"
        await host.list_prompts()
    assert wiki.count("prompts/list") == 1


@eras
async def test_a_change_announced_before_a_reply_is_seen_by_the_next_listing(autojump_clock, old):
    wiki = Puppet("a", ttl=10**9, announces=True, old=old)
    async with open_host({"wiki": wiki}) as host:
        await host.list_tools()
        client = await host.client("wiki")
        for name in "bcdefghijk":
            wiki.results["tools"] = [{"name": name}]
            wiki.before_reply = lambda: wiki.announce("tools")
            await client.ping()
            assert names(await host.list_tools()) == [f"wiki__{name}"]


async def test_a_change_during_a_listing_is_not_lost_and_callers_share_requests(autojump_clock):
    wiki = Puppet("a", ttl=10**9, announces=True)
    wiki.delays["tools/list"] = 2
    async with open_host({"wiki": wiki}) as host, trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(host.list_tools)
        with trio.move_on_after(1):
            await host.list_tools()
        wiki.results["tools"] = [{"name": "b"}]
        wiki.announce("tools")
        await trio.sleep(0.1)
        assert names(await host.list_tools()) == ["wiki__b"]
    assert wiki.count("tools/list") == 2


async def test_the_catalogue_goes_with_its_connection(autojump_clock):
    wiki = Puppet("a", ttl=10**9, instructions="Be brief.")
    async with open_host({"wiki": wiki}, reconnect=False) as host:
        await host.list_tools()
        wiki.crash()
        await reach(host, "wiki", "failed")
        assert (await host.list_tools(), host.instructions()) == ([], {})
        wiki.results["tools"] = [{"name": "b"}]
        await host.restart("wiki")
        assert names(await host.list_tools()) == ["wiki__b"]


async def test_slow_and_broken_servers_do_not_hold_up_the_rest(autojump_clock):
    servers = {name: Puppet("t") for name in ("good", "mute", "slow", "rude", "frail")}
    servers["mute"].delays = {"server/discover": math.inf, "initialize": math.inf}
    servers["slow"].delays["tools/list"] = 8
    servers["rude"].refused.add("tools/list")
    servers["frail"].fatal.add("tools/list")
    async with open_host(servers) as host:
        await host.call_tool("good__t")
        assert trio.current_time() == 0
        for _ in range(3):
            assert names(await host.list_tools()) == ["good__t"]
        assert trio.current_time() < 6
        assert host.status()["rude"].last_error.message == "refused"
        with pytest.raises(RemoteError):
            await host.call_tool("rude__t")
        with pytest.raises(ConnectionLostError):
            await host.call_tool("frail__t")
        assert names(await host.list_tools(wait=math.inf)) == ["good__t", "slow__t"]


async def test_the_first_listing_waits_while_servers_keep_arriving(autojump_clock):
    servers = {str(delay): Puppet("t", old=True) for delay in (12, 16, 20, 28)}
    for delay, puppet in servers.items():
        puppet.delays["initialize"] = int(delay)
    async with open_host(servers) as host:
        assert await host.list_tools(wait=1) == []
        assert names(await host.list_tools()) == ["12__t", "16__t", "20__t"]
        assert trio.current_time() == 25


async def test_a_resource_is_read_from_the_server_that_has_it(autojump_clock):
    def resources(*uris):
        return [{"name": "r", "uri": uri} for uri in uris]

    templates = [{"name": "t", "uriTemplate": "x://[b]/{id}.txt"}]
    servers = {
        "a": Puppet(text="A", resources=resources("x://a", "x://both")),
        "b": Puppet(text="B", resources=resources("x://both"), resourceTemplates=templates),
    }
    async with open_host(servers) as host:
        assert (await host.read_resource("x://a")).text == "A"
        assert (await host.read_resource("x://[b]/7.txt")).text == "B"
        assert (await host.read_resource("x://both", server="b")).text == "B"
        with pytest.raises(NotFoundError, match=r"several servers \(a, b\)"):
            await host.read_resource("x://both")
        with pytest.raises(NotFoundError, match="no server lists"):
            await host.read_resource("x://b/7.txt")
        assert [r.meta["mcp-trio/server"] for r in await host.list_resources()] == ["a", "a", "b"]
        assert names(await host.list_resource_templates()) == ["t"]


def with_template(template):
    return Puppet(text=template, resourceTemplates=[{"name": "t", "uriTemplate": template}])


@pytest.mark.parametrize(
    ("uri", "winner", "other"),
    [
        ("doc://x/y", "doc://{folder}/{name}", "doc://{name}"),
        ("doc://x?page=2", "doc://{name}{?page}", "doc://{name}"),
        # Some servers let a plain variable span segments.
        ("file:///a/b", "file:///{path}", "doc://{name}"),
        # Our own servers would refuse these templates.
        ("doc://x/y", "doc://{the-folder}/{name:3}", "doc://{name}"),
        ("doc://x/y/z", "doc://{+a}/{+b}", "doc://{name}"),
        ("doc://x;v=1", "doc://{name}{;v}", "other://{name}"),
        pytest.param("x:" + "a" * 5000, "x:a{v}", "x:" + "{v}a" * 50_000 + "{v}", id="huge"),
    ],
)
async def test_a_resource_is_read_from_the_server_whose_template_fits_best(
    autojump_clock, uri, winner, other
):
    async with open_host({"a": with_template(other), "b": with_template(winner)}) as host:
        assert (await host.read_resource(uri)).text == winner


@pytest.mark.parametrize("other", ["doc://{+path}", "doc://x/{user-id}"])
async def test_the_host_does_not_guess_between_templates_that_both_fit(autojump_clock, other):
    servers = {"a": with_template("doc://{folder}/{name}"), "b": with_template(other)}
    async with open_host(servers) as host:
        with pytest.raises(NotFoundError, match=r"several servers \(a, b\)"):
            await host.read_resource("doc://x/y")

"""Many callers at once: who shares a server, and that nothing reaches the wrong one."""

import json
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

import attrs
import pytest
import trio

import mcp_trio
from mcp_trio import types
from mcp_trio._proxy.subscribing import _part_test
from mcp_trio.auth import Identity, ProtectedResource
from tests.client.scripted import FORM, run
from tests.serving.peers import call, until

from .helpers import ANSWERS, NEW, OLD, each_era, each_upstream, serving

CALLERS = 50


async def verify(token):
    return Identity(subject=token)


AUTH = ProtectedResource(
    resource="http://127.0.0.1/mcp", authorization_servers=["https://a.example"], verify=verify
)


def as_user(place, name):
    return attrs.evolve(place.target, headers={"Authorization": f"Bearer {name}"})


def crowded_server(revision):
    """Return a server whose tool speaks only once all callers' calls are running."""

    async def one_era(request, call_next):
        if request.method == ("initialize" if revision == NEW else "server/discover"):
            raise mcp_trio.RemoteError(-32601, "no")
        return await call_next(request)

    server = mcp_trio.Server("crowded", middleware=[one_era])
    arrived, everybody = set(), trio.Event()

    @server.tool()
    async def speak(name: str, ctx: mcp_trio.Context) -> str:
        arrived.add(name)
        if len(arrived) == CALLERS:
            everybody.set()
        await everybody.wait()
        await ctx.report_progress(1, message=name)
        await ctx.log("error", name)
        return (await ctx.elicit(name, {"properties": {"name": {"type": "string"}}})).data["name"]

    return server


@pytest.mark.parametrize(
    ("way", "revision"),
    [
        ("own", OLD),
        ("shared", OLD),
        pytest.param("own", NEW, marks=pytest.mark.fuzz),
        pytest.param("shared", NEW, marks=pytest.mark.fuzz),
        pytest.param("shared on HTTP", OLD, marks=pytest.mark.fuzz),
        pytest.param("shared on HTTP", NEW, marks=pytest.mark.fuzz),
    ],
)
async def test_concurrent_callers_never_see_each_others_messages(revision, way):
    seen, outcomes = {}, {}

    async def visit(place, name, front):
        seen[name] = heard = {"progress": set(), "log": set(), "question": set()}

        def on_elicit(request):
            heard["question"].add(request.message)
            return types.ElicitResult(action="accept", content={"name": name})

        async with mcp_trio.open_client(
            as_user(place, name),
            protocol=front,
            on_elicit=on_elicit,
            on_log=lambda record: heard["log"].add(record.data),
        ) as client:
            try:
                result = await client.call_tool(
                    "speak", {"name": name}, on_progress=lambda p: heard["progress"].add(p.message)
                )
                outcomes[name] = result.text
            except mcp_trio.RemoteError as error:
                outcomes[name] = error.message

    async with AsyncExitStack() as stack:
        target = crowded_server(revision)
        if way == "shared on HTTP":
            target = (await stack.enter_async_context(serving(target))).target
        server = mcp_trio.proxy(target, shared=way != "own")
        place = await stack.enter_async_context(serving(server, auth=AUTH))
        async with trio.open_nursery() as nursery:
            for number in range(CALLERS):
                nursery.start_soon(visit, place, f"caller-{number}", [OLD, NEW][number % 2])

    for name, heard in seen.items():
        assert heard["progress"] == {name}
        if way != "shared":
            assert (heard["log"], heard["question"], outcomes[name]) == ({name}, {name}, name)
        elif revision == NEW:  # Its questions are results, so only logs are in doubt.
            assert heard["log"] <= {name}
            assert (heard["question"], outcomes[name]) == ({name}, name)
        else:
            assert heard["log"] | heard["question"] <= {name}
            assert outcomes[name] == name or "cannot tell which" in outcomes[name]


@each_era
async def test_a_shared_child_may_ask_its_only_caller_but_not_after_anothers_cancel(
    upstream, front
):
    async with (
        serving(upstream.proxy(shared=True), "tcp") as place,
        mcp_trio.open_client(place.target, protocol=front, **ANSWERS) as first,
        mcp_trio.open_client(place.target, protocol=front, **ANSWERS) as second,
    ):
        assert (await run(second, "ask", requests=[FORM]))[0]["action"] == "accept"
        with trio.CancelScope() as scope:
            await first.call_tool("hang", on_progress=lambda _: scope.cancel())
        await until(lambda: upstream.received("notifications/cancelled"))
        # The server may be ignoring that notice, and the question may be the first caller's.
        assert "cannot tell which" in (await run(second, "ask", requests=[FORM]))[0]["message"]
        assert (await run(first, "ask", requests=[FORM]))[0]["action"] == "accept"
    assert upstream.starts() == 1
    assert "roots" not in upstream.params("initialize")[0]["capabilities"]


@each_era
async def test_what_a_shared_child_says_after_a_call_reaches_no_other_caller(upstream, front):
    logs, options = [], {"protocol": front, **ANSWERS}
    async with (
        serving(upstream.proxy(shared=True), auth=AUTH) as place,
        mcp_trio.open_client(as_user(place, "a"), **options) as first,
        mcp_trio.open_client(as_user(place, "b"), on_log=logs.append, **options) as second,
    ):
        await first.list_tools()
        await run(second, "say", words=["mine"])
        await run(first, "echo")
        # The server may be finishing the first caller's work in the background.
        await run(second, "say", words=["whose?"])
        assert "cannot tell which" in (await run(second, "ask", requests=[FORM]))[0]["message"]
    assert [record.data for record in logs] == ["mine"]


@each_era
async def test_a_shared_childs_updates_go_to_their_subscribers(upstream, front):
    async with (
        serving(upstream.proxy(shared=True), "tcp") as place,
        mcp_trio.open_client(place.target, protocol=front) as first,
        mcp_trio.open_client(place.target, protocol=front) as second,
        first.listen(resource_subscriptions=["a://1"]) as short,
        second.listen(resource_subscriptions=["a://10"]) as long,
    ):
        for uri in ("a://10", "a://1/part"):
            await run(first, "announce", what="resources/updated", uri=uri)
        assert ((await anext(short)).uri, (await anext(long)).uri) == ("a://1/part", "a://10")


@each_upstream
async def test_each_session_and_each_stateless_identity_has_a_child(upstream):
    async with serving(upstream.proxy(), auth=AUTH) as place, AsyncExitStack() as stack:
        for name, front, children in [("a", NEW, 1), ("a", NEW, 1), ("b", NEW, 2), ("a", OLD, 3)]:
            client = mcp_trio.open_client(as_user(place, name), protocol=front)
            await run(await stack.enter_async_context(client), "echo")
            assert len(upstream.processes()) == children


async def test_an_older_server_is_started_anew_for_a_caller_that_can_answer_more(upstream):
    async with serving(upstream.proxy()) as place:
        for options in ({}, ANSWERS, {}, ANSWERS):
            async with mcp_trio.open_client(place.target, **options) as client:
                await run(client, "echo")
    plain, able = (params["capabilities"] for params in upstream.params("initialize"))
    assert (plain, sorted(able)) == ({}, ["elicitation", "roots", "sampling"])


@asynccontextmanager
async def proxied_on_http(server, **options):
    async with (
        serving(server) as behind,
        serving(mcp_trio.proxy(behind.target), **options) as place,
    ):
        yield place


@each_era
async def test_a_callers_token_is_never_passed_on(front):
    server = mcp_trio.Server("nosy")

    @server.tool()
    async def look(ctx: mcp_trio.Context) -> str:
        return json.dumps([dict(ctx.headers), ctx.meta])

    async with (
        proxied_on_http(server, auth=AUTH) as place,
        mcp_trio.open_client(as_user(place, "s3cret"), protocol=front) as client,
    ):
        seen = (await client.call_tool("look")).text
    assert "content-type" in seen
    assert "s3cret" not in seen


async def test_arguments_in_headers_are_checked_in_front_and_sent_on():
    server = mcp_trio.Server("regional")

    @server.tool()
    async def locate(region: Annotated[str, mcp_trio.Field(header="Region")]) -> str:
        return region

    async with proxied_on_http(server) as place:
        async with mcp_trio.open_client(place.target) as client:
            assert (await client.call_tool("locate", {"region": "eu"})).text == "eu"
        with await place.connect() as peer:
            lie = await peer.exchange(call("locate", region="eu"), {"Mcp-Param-Region": "us"})
    assert lie[0] == 400


@pytest.mark.parametrize(
    ("uri", "is_part"),
    [
        *((uri, True) for uri in ["a://b", "a://b/c", "a://b?c", "a://b#c", "d://e/", "d://e/f"]),
        *((uri, False) for uri in ["a://bc", "a://", "d://e", "x" * 10]),
    ],
)
def test_a_change_concerns_the_subscribers_to_its_uri_and_to_those_above_it(uri, is_part):
    assert _part_test(["a://b", "d://e/"])(uri) == is_part

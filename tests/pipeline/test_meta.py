"""What in ``_meta`` belongs to one connection stays on it."""

from typing import Annotated

import pytest
import trio

import mcp_trio
from mcp_trio import types

from .conftest import NEW, OLD, target_of


@pytest.mark.parametrize("upstream_era", [NEW, OLD])
async def test_passing_on_a_requests_meta_passes_on_only_the_applications_keys(
    nursery, era, upstream_era
):
    back, front = mcp_trio.Server("back"), mcp_trio.Server("front")

    @back.tool()
    async def who(ctx: mcp_trio.Context) -> str:
        own = [key for key in ctx.meta if "logLevel" in key or "/" not in key]
        return f"{ctx.client_info.name} {own}"

    @front.tool()
    async def relay(ctx: mcp_trio.Context) -> str:
        return (await upstream.call_tool("who", meta=ctx.meta)).text

    target, user = await target_of(nursery, back, "http"), types.Implementation(name="user")
    async with (
        mcp_trio.open_client(target, protocol=upstream_era) as upstream,
        mcp_trio.open_client(front, protocol=era, client_info=user, on_log=print) as client,
    ):
        result = await client.call_tool("relay", meta={"traceparent": "00"}, on_progress=print)
    assert result.text == "mcp-trio ['traceparent']"


async def test_a_token_in_meta_cannot_send_progress_to_another_call(era):
    server = mcp_trio.Server("test")
    ids, waiting, release, reports = [], trio.Event(), trio.Event(), []

    @server.tool()
    async def wait(ctx: mcp_trio.Context) -> None:
        ids.append(ctx.request_id)
        waiting.set()
        await release.wait()

    @server.tool()
    async def report(ctx: mcp_trio.Context) -> None:
        await ctx.report_progress(1)

    async with mcp_trio.open_client(server, protocol=era) as client, trio.open_nursery() as nursery:
        nursery.start_soon(lambda: client.call_tool("wait", on_progress=reports.append))
        await waiting.wait()
        await client.call_tool("report", meta={"progressToken": ids[0]})
        release.set()
    assert reports == []


async def test_a_raw_call_gets_its_tools_headers_and_may_have_a_null_meta(nursery):
    server = mcp_trio.Server("test")

    @server.tool()
    async def where(region: Annotated[str, mcp_trio.Field(header="Region")]) -> str:
        return region

    async with mcp_trio.open_client(await target_of(nursery, server, "http")) as client:
        params = {"name": "where", "arguments": {"region": "eu"}}
        result = await client.request("tools/call", params | {"_meta": None})
        assert result["content"][0]["text"] == "eu"
        with pytest.raises(TypeError, match="meta must be a mapping, not str"):
            await client.request("tools/call", params | {"_meta": "x"})


async def test_a_caller_may_still_choose_one_requests_log_level():
    server, heard = mcp_trio.Server("test"), []

    @server.tool()
    async def talk(ctx: mcp_trio.Context) -> None:
        await ctx.log("info", "small")
        await ctx.log("error", "large")

    async with mcp_trio.open_client(server, on_log=heard.append) as client:
        await client.call_tool("talk", meta={"io.modelcontextprotocol/logLevel": "error"})
    assert [message.data for message in heard] == ["large"]

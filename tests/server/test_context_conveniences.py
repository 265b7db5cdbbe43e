"""A handler has a method for each usual log level, and can name its lifespan's type."""

from contextlib import nullcontext

import pytest

from mcp_trio import Context, Server, open_client


@pytest.mark.parametrize("protocol", ["2026-07-28", "2025-11-25"])
async def test_each_usual_level_has_a_method(protocol):
    server, heard = Server("chatty"), []

    @server.tool()
    async def chat(ctx: Context) -> None:
        for method in (ctx.debug, ctx.info, ctx.warning, ctx.error):
            await method({"by": method.__name__}, logger="chat")

    async with open_client(server, protocol=protocol, on_log=heard.append) as client:
        await client.call_tool("chat")
    assert [(each.level, each.data, each.logger) for each in heard] == [
        (level, {"by": level}, "chat") for level in ("debug", "info", "warning", "error")
    ]


@pytest.mark.parametrize("hint", [Context[str], Context[str] | None, "Context[str]"])
async def test_a_context_with_its_lifespans_type_is_still_no_argument(hint):
    server = Server("typed", lifespan=lambda server: nullcontext("shared"))

    @server.tool()
    async def peek(ctx: hint) -> str:
        return ctx.lifespan

    async with open_client(server) as client:
        assert not (await client.list_tools())[0].input_schema.get("properties")
        assert (await client.call_tool("peek")).text == "shared"

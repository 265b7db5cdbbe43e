"""The same two tools on mcp-trio, with a question and a task: serve it with ``mcp-trio serve``."""

import trio

import mcp_trio

server = mcp_trio.Server("ordinary")


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
async def wait(seconds: float, ctx: mcp_trio.Context) -> str:
    await ctx.report_progress(0)  # which makes the reply a stream that can be resumed
    await trio.sleep(seconds)
    return "done"


@server.tool()
async def ask(ctx: mcp_trio.Context) -> str:
    await ctx.elicit("Go on?")
    return "asked"


@server.tool(task=True)
async def job(seconds: float) -> str:
    await trio.sleep(seconds)
    return "done"

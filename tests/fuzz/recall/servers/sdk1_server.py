"""An ordinary server on the Python SDK 1.x: ``sdk1_server.py stdio | http|stateless|sse PORT``."""

import asyncio  # noqa: TID253
import sys

from mcp.server.fastmcp import FastMCP

mode, *port = sys.argv[1:]
server = FastMCP(
    "ordinary",
    host="127.0.0.1",
    port=int(port[0]) if port else 0,
    stateless_http=mode == "stateless",
    log_level="WARNING",
)


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
async def wait(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "done"


@server.tool()
async def tasks() -> str:
    """Count the tasks, which shows a leak of them. The fuzzer is never given this tool."""
    return str(len(asyncio.all_tasks()))


server.run(mode if mode in ("stdio", "sse") else "streamable-http")

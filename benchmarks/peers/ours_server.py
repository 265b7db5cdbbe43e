"""Arguments: stdio | http PORT | websocket PORT"""

import sys

import trio

import mcp_trio

from .catalog import search_tool
from .ours_extras import EXTRA, options

server = mcp_trio.Server("echo", **options())
if EXTRA in ("attrs", "pydantic"):
    server.tool()(search_tool(EXTRA))


@server.tool()
async def echo(message: str) -> str:
    """Return the message."""
    return message


if __name__ == "__main__":
    transport, *port = sys.argv[1:]
    trio.run(getattr(mcp_trio, f"serve_{transport}"), server, *map(int, port))

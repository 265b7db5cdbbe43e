"""Arguments: (asyncio | trio) (stdio | http PORT). HTTP is served by uvicorn, on asyncio."""

import os
import sys

import anyio
from mcp.server.mcpserver import MCPServer

from .catalog import search_tool

server = MCPServer("echo", log_level="WARNING")
if os.environ.get("BENCH_EXTRA"):
    server.tool()(search_tool("pydantic"))


@server.tool(structured_output=False)
async def echo(message: str) -> str:
    """Return the message."""
    return message


if __name__ == "__main__":
    match sys.argv[1:]:
        case [backend, "stdio"]:
            anyio.run(server.run_stdio_async, backend=backend)
        case [_, "http", port]:
            server.run("streamable-http", port=int(port))

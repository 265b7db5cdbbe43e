"""Arguments: stdio | http PORT"""

import os
import sys

from fastmcp import FastMCP

from .catalog import search_tool

server = FastMCP("echo")
if os.environ.get("BENCH_EXTRA"):
    server.tool()(search_tool("pydantic"))


@server.tool(output_schema=None)
async def echo(message: str) -> str:
    """Return the message."""
    return message


if __name__ == "__main__":
    quiet = {"show_banner": False, "log_level": "WARNING"}  # the banner looks for updates online
    match sys.argv[1:]:
        case ["stdio"]:
            server.run(**quiet)
        case ["http", port]:
            server.run("http", host="127.0.0.1", port=int(port), **quiet)

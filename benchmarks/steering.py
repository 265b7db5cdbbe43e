"""A server of ours in another process, and what each side holds."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psutil
import trio

import mcp_trio

from .plan import ROOT, Json
from .stacks import python

SCALE_SERVER = python("scale_server")
_PROXY = (sys.executable, "-m", "mcp_trio", "proxy", "--")
_SETTLING = 30  # seconds for the server to notice that its clients have gone


class SteeredServer:
    """A handle to the scale server, which takes orders as tool calls over stdio."""

    def __init__(self, stdio: mcp_trio.Client) -> None:
        self.stdio = stdio
        self.pid = 0
        self.targets: Json = {}

    async def order(self, name: str) -> Json:
        result = await self.stdio.call_tool(name)
        if result.is_error:
            raise RuntimeError(result.text)
        return result.structured_content

    async def start_network(self) -> None:
        ports = await self.order("start_network")
        self.targets = {
            "http": f"http://127.0.0.1:{ports['http']}/mcp",
            "websocket": f"ws://127.0.0.1:{ports['websocket']}",
            "tcp": mcp_trio.Tcp("127.0.0.1", ports["tcp"]),
        }

    async def holdings(self) -> Json:
        status = await self.order("status")
        return process_holdings(status.pop("pid")) | status

    async def settle(self, expected: Json) -> Json:
        """Return the holdings once they are as expected, or when time is up."""
        deadline = trio.current_time() + _SETTLING
        while True:
            found = await self.holdings()
            if expected.items() <= found.items() or trio.current_time() > deadline:
                return found
            await trio.sleep(0.05)


@asynccontextmanager
async def open_steered_server(*, proxied: bool = False) -> AsyncIterator[SteeredServer]:
    command, *arguments = _PROXY + SCALE_SERVER if proxied else SCALE_SERVER
    target = mcp_trio.Stdio(command, arguments, cwd=ROOT)
    async with mcp_trio.open_client(target) as client:
        server = SteeredServer(client)
        server.pid = (await server.order("status"))["pid"]
        yield server


def own_holdings() -> Json:
    return process_holdings(os.getpid()) | {
        "tasks": trio.lowlevel.current_statistics().tasks_living
    }


def process_holdings(pid: int) -> Json:
    process = psutil.Process(pid)
    return {"fds": process.num_fds(), "processes": len(process.children(recursive=True))}


async def echo(client: mcp_trio.Client) -> None:
    if (text := (await client.call_tool("echo", {"message": "hello"})).text) != "hello":
        raise RuntimeError(f"not an echo: {text}")

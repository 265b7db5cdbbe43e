"""Upstream servers for a proxy, and clients that look at it from outside."""

import json
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest
import trio

import mcp_trio
from mcp_trio import types
from tests.client.scripted import PROGRAM, Scripted
from tests.serving.peers import NEW, OLD, PATIENCE, line
from tests.serving.running import start

UNRULY = Path(__file__).parents[1] / "programs" / "unruly_server.py"
ANSWERS = {
    "on_elicit": lambda _: types.ElicitResult(action="accept", content={"name": "Ada"}),
    "on_sample": lambda _: types.CreateMessageResult(
        role="assistant", model="m", content=types.TextContent(text="hello")
    ),
    "roots": ["file:///work"],
}

each_era = pytest.mark.parametrize("front", [OLD, NEW])
each_upstream = pytest.mark.parametrize("revision", [OLD, NEW])


def each_pair(test):
    """Run a test with a caller of each era in front of a server of each era."""
    return each_era(each_upstream(test))


class Upstream(Scripted):
    """The scripted server, as the target of a proxy."""

    def target(self, script=None):
        args = ["-I", "-S", PROGRAM, self.revision, self._record, json.dumps(script or {})]
        return mcp_trio.Stdio(sys.executable, args)

    def proxy(self, script=None, **options):
        return mcp_trio.proxy(self.target(script), **options)

    def starts(self):
        """Return how many processes have been greeted."""
        return len(self.received("server/discover" if self.revision == NEW else "initialize"))

    def processes(self):
        return running(str(self._record))


def unruly(*options, revision=OLD):
    return [sys.executable, "-I", "-S", str(UNRULY), revision, *options]


def running(word):
    """Return our descendants that have this word among their arguments."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if word in process.cmdline():
                found.append(process)
    return found


def alive(pids):
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


@asynccontextmanager
async def serving(server, kind="http", path=None, **options):
    async with trio.open_nursery() as nursery:
        yield await start(nursery, server, kind, path, **options)
        nursery.cancel_scope.cancel()


class Wire:
    """A client on a socket that sends and sees whole messages."""

    def __init__(self, peer):
        self._peer = peer

    async def send(self, **message):
        await self.send_together(message)

    async def send_together(self, *messages):
        await self._peer.write(b"".join(line({"jsonrpc": "2.0", **each}) for each in messages))

    async def receive(self):
        return json.loads(await self._peer.expect(b"\n"))

    async def exchange(self, method, params=None):
        """Send a request, and return all that comes up to its reply."""
        await self.send(id="asked", method=method, params=params or {})
        with trio.fail_after(PATIENCE):
            messages = [await self.receive()]
            while messages[-1].get("id") != "asked":
                messages.append(await self.receive())
        return messages

    async def greet(self, revision=OLD, **params):
        introduction = {"capabilities": {}, "clientInfo": {"name": "wire", "version": "1"}}
        params = {"protocolVersion": revision, **introduction, **params}
        (reply,) = await self.exchange("initialize", params)
        await self.send(method="notifications/initialized")
        return reply["result"]


@asynccontextmanager
async def wire_to(server):
    async with serving(server, "tcp") as place:
        with await place.connect() as peer:
            yield Wire(peer)


def stateless(capabilities=None, **meta):
    """Return the params that any stateless request needs."""
    prefix = "io.modelcontextprotocol/"
    hop = {f"{prefix}protocolVersion": NEW, f"{prefix}clientCapabilities": capabilities or {}}
    return {"_meta": hop | meta}

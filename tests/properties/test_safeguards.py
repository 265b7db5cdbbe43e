"""Each safeguard is taken out of the runtime in turn, and the search must notice."""

from contextlib import asynccontextmanager, nullcontext
from contextvars import copy_context

import pytest
import trio

from mcp_trio._client import cleanups, supervisor
from mcp_trio._extensions.tasks import creation
from mcp_trio._host import managed_server
from mcp_trio._http import client_connection as connection
from mcp_trio._os import listeners, process
from mcp_trio._rpc import dispatcher
from mcp_trio._scopes import nurseries as scope
from mcp_trio._transports.client import multiplexer as duplex
from mcp_trio._transports.client import opening, sessions, streamable
from mcp_trio._transports.server import sessions as server_sessions

from .harnesses import client, host, pair, server
from .search import search
from .worlds import SimulatedWorld

_close_connection = connection.HttpConnection.close
_run_member = managed_server.ManagedServer.run


def nothing(*arguments):
    pass


async def abandon_child(self, nursery, *, hurry):
    self.close_stdin()
    for shield in self._shields:
        shield.cancel()


def close_at_once(self, then):
    then()


def forget_connection(self):
    stream = self._stream
    stream.close, close = nothing, stream.close
    _close_connection(self)
    stream.close = close


def forget_request(self, request_id):
    self._pending.pop(request_id).wake()


def forget_post(self, request_id):
    self._running.pop(request_id, None)


def start_unshielded(self, nursery, job):
    self._shields.append(unshielded := trio.CancelScope())
    nursery.start_soon(process._run_in, unshielded, job)


async def wait_unless_cancelled(done, patience, once_cancelled):
    with trio.move_on_after(patience):
        await done.wait()


async def wait_in_spite_of_cancellation(done, patience, once_cancelled):
    with trio.move_on_after(patience, shield=True):
        await done.wait()


async def run_at_once(self, predecessors):
    await _run_member(self, [])


@asynccontextmanager
async def open_unjoined_scope():
    async with scope.open_scope() as nursery:
        trio.lowlevel.spawn_system_task(trio.sleep_forever, context=copy_context())
        yield nursery


#: What is taken out; by which patch; where to search; and what may be found.
SAFEGUARDS = {
    "closing a socket": ((opening, "closing", nullcontext), client, "tcp", "nothing-left"),
    "closing an HTTP connection": (
        (connection.HttpConnection, "close", forget_connection),
        client,
        "http",
        "nothing-left cancel-closes-stream",
    ),
    "closing a listener": ((listeners, "close_listeners", nothing), server, "tcp", "nothing-left"),
    "the cancel notice": (
        (duplex.Multiplexer, "_abort", forget_request),
        client,
        "websocket",
        "cancel-reaches-server",
    ),
    "the cancel notice on HTTP": (
        (sessions.HttpSessions, "_abort", forget_post),
        client,
        "http",
        "cancel-reaches-server",
    ),
    "cancelling a handler": (
        (dispatcher.Dispatcher, "cancel", nothing),
        pair,
        "http",
        "cancel-reaches-server server-at-rest",
    ),
    "cancelling a task": (
        (creation.TaskOwner, "adopt", nothing),
        pair,
        "http",
        "cancel-reaches-server server-at-rest",
    ),
    "staying connected to cancel a task": (
        (cleanups.Cleanups, "close", close_at_once),
        pair,
        "tcp",
        "server-at-rest",
    ),
    "ending a session": (
        (server_sessions.HttpSession, "end", nothing),
        pair,
        "http",
        "server-at-rest",
    ),
    "ending a question": (
        (supervisor.Supervisor, "until_finished", nullcontext),
        pair,
        "in-process",
        "close-ends-calls",
    ),
    "reaping": (
        (process.Child, "_stop", abandon_child),
        client,
        "stdio",
        "nothing-left child-gone-at-close",
    ),
    "waiting for a predecessor": (
        (managed_server.ManagedServer, "run", run_at_once),
        host,
        "stdio",
        "one-generation",
    ),
    "shielding the reaper": (
        (process.Child, "_start_shielded", start_unshielded),
        host,
        "stdio",
        "nothing-left one-generation",
    ),
    "shielding the farewell": (
        (streamable, "wait_for_close", wait_unless_cancelled),
        pair,
        "http",
        "server-at-rest",
    ),
    "hurrying once cancelled": (
        (process, "wait_for_close", wait_in_spite_of_cancellation),
        host,
        "stdio",
        "prompt-teardown",
    ),
    "joining tasks": (
        (supervisor, "open_scope", open_unjoined_scope),
        client,
        "tcp",
        "nothing-left",
    ),
}


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_the_search_notices_the_lack_of(safeguard, monkeypatch):
    patch, harness, transport, expected = SAFEGUARDS[safeguard]
    monkeypatch.setattr(*patch)
    report, finding = search(harness, SimulatedWorld, runs=1000, batch=50, transports=[transport])
    assert report.findings, "nothing was found"
    assert report.findings[0].name.partition("@")[0] in expected.split(), finding

"""What Streamable HTTP had before 2026: sessions, which outlive their requests."""

import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from ..._rpc.connection import Application, ServerConnection
from ..._rpc.identity import Identity, principal, seconds_left
from ..._rpc.running import RunningServer
from ..._scopes.nurseries import open_scope
from ..._wire.jsonrpc import UNAVAILABLE, Id
from ..._wire.revisions import REVISIONS
from .rejections import Rejection
from .replies import ReplyStream
from .resumption import ResumableStream, Streams, Unclaimed

_SESSION_NOT_FOUND = -32001
_FIRST_REQUEST_TIMEOUT = 60  # a client that left in the handshake never learnt the id


class HttpSession:
    """One session. Its own task holds its handlers, so a dropped POST does not cancel them."""

    connection: ServerConnection

    def __init__(
        self, running: RunningServer, identity: Identity | None, unclaimed: Unclaimed
    ) -> None:
        self.id = secrets.token_urlsafe(24)
        self.owner = principal(identity)
        self.ready = trio.Event()
        self.streams = Streams(unclaimed)
        self._running = running
        timeout = min(_FIRST_REQUEST_TIMEOUT, running.limits.session_timeout)
        self._lifetime = trio.CancelScope(deadline=trio.current_time() + timeout)
        self._requests = 0
        self._standing_stream = trio.CancelScope()

    @property
    def has_ended(self) -> bool:
        return self._lifetime.cancel_called

    @trio.lowlevel.enable_ki_protection
    async def run(self, app: Application, table: dict[str, "HttpSession"]) -> None:
        async with open_scope() as self._nursery:
            self.connection = ServerConnection(app, self._running, self._nursery, ordered=False)
            self.connection.kind = "session"
            self.ready.set()
            try:
                with self._lifetime, self._running.on_drain(self._drain):
                    await trio.sleep_forever()
            finally:
                self.end()
                del table[self.id]
                self._running.sessions -= 1

    def _drain(self) -> None:
        self.connection.drain("the server is shutting down")

    def end(self) -> None:
        self._lifetime.cancel()
        if self.ready.is_set():
            self.connection.close()
        self.streams.forget_all()

    def reply_stream(self, *, may_stream: bool) -> ReplyStream:
        session = self.connection.session
        if may_stream and session is not None and REVISIONS[session.peer.revision].primed_streams:
            return ResumableStream(self._running, self.streams)
        return ReplyStream(self._running, may_stream=may_stream)

    @contextmanager
    def in_use(self, *, standing: bool = False) -> Iterator[None]:
        self._requests += 1
        self._lifetime.deadline = math.inf
        timeout = self._running.limits.session_timeout
        try:
            yield
        except trio.Cancelled:
            # The client hung up on something that it still wanted, and has no other request open.
            if standing or self.connection.dispatcher.calls:
                timeout = min(timeout, self.connection.vanish_timeout or timeout)
            raise
        finally:
            self._requests -= 1
            if not self._requests:
                self._lifetime.deadline = trio.current_time() + timeout

    @contextmanager
    def standing_stream(self, identity: Identity | None) -> Iterator[ReplyStream]:
        """It replaces an earlier one, whose client may have vanished."""
        stream = ReplyStream(self._running, may_stream=True)
        self._standing_stream.cancel()
        self._standing_stream = scope = trio.CancelScope(relative_deadline=seconds_left(identity))

        @trio.lowlevel.enable_ki_protection
        async def changes() -> None:
            try:
                with scope:
                    await self.connection.pass_on_changes(stream)
            finally:
                stream.reply(None)

        self._nursery.start_soon(changes)
        try:
            yield stream
        finally:
            scope.cancel()


class Sessions:
    """The sessions of one endpoint, by id."""

    def __init__(self, app: Application, running: RunningServer) -> None:
        self._app = app
        self._running = running
        self._table: dict[str, HttpSession] = {}
        self._unclaimed = Unclaimed()

    def create(self, identity: Identity | None, request_id: Id) -> HttpSession:
        running = self._running
        if len(self._table) >= running.limits.max_sessions:
            problem = f"the server is at max_sessions ({running.limits.max_sessions:,})"
            raise Rejection(
                503, problem, {"retry-after": "5"}, code=UNAVAILABLE, request_id=request_id
            )
        session = HttpSession(running, identity, self._unclaimed)
        running.nursery.start_soon(session.run, self._app, self._table)
        self._table[session.id] = session
        running.sessions += 1
        return session

    def find(self, session_id: str, identity: Identity | None) -> HttpSession:
        session = self._table.get(session_id)
        # Another caller is told no more than a stranger is.
        if session is None or session.has_ended or session.owner != principal(identity):
            raise Rejection(404, "no such session; send initialize", code=_SESSION_NOT_FOUND)
        return session

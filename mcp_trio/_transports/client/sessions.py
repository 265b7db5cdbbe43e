"""What Streamable HTTP had before 2026: session ids, cancel notices and DELETE."""

import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import trio

from ..._errors import ConnectionLostError
from ..._http.client import HttpClient
from ..._log import trace
from ..._scopes.deadlines import Deadline
from ..._scopes.nurseries import open_lingering_scope, open_scope, wait_for_close
from ..._targets import Http
from ..._wire import headers as mcp_headers
from ..._wire import jsonrpc, revisions
from ..._wire.jsonrpc import Id, Notification, Request, Response
from ..._wire.methods import CANCELLED, PROGRESS
from .base import OnRelated, SessionExpiredError, Transport
from .notices import NOTICE_TIMEOUT, SEND_TIMEOUT, Notices
from .resumption import ResumingHttp, Session, resume_header
from .settings import Settings
from .streamable import POST_HEADERS, stream_ended

_STREAM_TIMEOUT = 0.5  # for the head of the GET stream, which some servers hold back
_HURRIED_CLOSE = 0.5
_MAX_STRAY_PROGRESS = 1000
#: A cancel notice takes another connection, and is ignored if it overtakes its request. So it
#: stays this many seconds behind, unless the server has begun to answer.
_HEAD_START = 0.05


class SessionHttp(ResumingHttp):
    """Serves both eras, since the probe that tells them apart comes first on one connection."""

    def __init__(self, http: HttpClient, settings: Settings, nursery: trio.Nursery) -> None:
        super().__init__(http, settings)
        self._nursery = nursery
        self._notices = Notices(http, nursery)
        self._standing_stream = trio.CancelScope()
        #: Requests that the server would go on with, were we only to close their POST.
        self._running: dict[Id, Session] = {}
        self._no_notice_before: dict[Id, float] = {}
        self._stray_progress: dict[Id | None, trio.MemorySendChannel[Notification]] = {}

    async def _converse(
        self, request: Request, body: bytes, on_related: OnRelated | None, extra: Mapping[str, str]
    ) -> Response:
        in_session = mcp_headers.PROTOCOL_VERSION in self._session
        if not in_session and revisions.PROTOCOL_VERSION in jsonrpc.meta_of(request.params):
            return await super()._converse(request, body, on_related, extra)
        if on_related is None:
            return await self._post(request, body, None)

        # Some servers report a call's progress on the GET stream instead of its own.
        @trio.lowlevel.enable_ki_protection
        async def forward() -> None:
            async for notification in receiver:
                await on_related(notification)

        sender, receiver = trio.open_memory_channel[Notification](_MAX_STRAY_PROGRESS)
        self._stray_progress[request.id] = sender
        try:
            async with open_scope() as nursery:
                nursery.start_soon(forward)
                return await self._post(request, body, on_related)
        finally:
            del self._stray_progress[request.id]

    async def _post(self, request: Request, body: bytes, on_related: OnRelated | None) -> Response:
        initializing = request.method == "initialize"
        session = {} if initializing else self._session
        events = self._new_parser()

        def note_running() -> None:
            if not initializing:
                self._running[request.id] = session
                self._no_notice_before[request.id] = trio.current_time() + _HEAD_START

        try:
            with await self._open(
                POST_HEADERS, session, body, note_running, request_id=request.id
            ) as reply:
                self._no_notice_before.pop(request.id, None)
                if 300 <= reply.status < 500:  # behind a gateway's 5xx it may still be running
                    self._running.pop(request.id, None)
                elif initializing and reply.ok:
                    session_id = reply.headers.get(mcp_headers.SESSION_ID)
                    session = {mcp_headers.SESSION_ID: session_id} if session_id else {}
                    self._session = session
                outcome = await self._read(reply, request, on_related, events)
            if not isinstance(outcome, Response):
                if not resume_header(events):
                    raise self._count(outcome or stream_ended())
                outcome = await self._resume(request, on_related, session, events)
            self._running.pop(request.id, None)
            return outcome
        except SessionExpiredError:
            self._running.pop(request.id, None)
            raise
        finally:
            self._abort(request.id)
            self._no_notice_before.pop(request.id, None)

    def _abort(self, request_id: Id) -> None:
        if (session := self._running.pop(request_id, None)) is not None:
            notice = jsonrpc.encode(Notification(CANCELLED, {"requestId": request_id}))
            trace(">", notice)
            not_before = self._no_notice_before.get(request_id, -math.inf)
            self._notices.post(POST_HEADERS | session, notice, not_before)

    def _abort_exchanges(self) -> None:
        super()._abort_exchanges()
        self._standing_stream.cancel()
        for request_id in list(self._running):
            self._abort(request_id)

    async def send(self, message: Notification | Response | list[Response]) -> None:
        if self.failure is not None:
            raise self.error(sent=False)
        body = jsonrpc.encode(message)
        trace(">", body)
        unasked = not isinstance(message, Notification)  # an answer to the server
        with (
            Deadline(SEND_TIMEOUT),
            await self._open(POST_HEADERS, self._session, body, background=unasked) as reply,
        ):
            if not reply.ok:
                raise await reply.refusal()
            self._errors_in_a_row = 0
            return reply.finish()
        raise ConnectionLostError(f"the server did not accept a message within {SEND_TIMEOUT} s")

    async def begin_session(self, revision: str) -> None:
        self._session = {**self._session, mcp_headers.PROTOCOL_VERSION: revision}
        await super().begin_session(revision)
        if self.failure is None:
            self._standing_stream.cancel()
            self._standing_stream, tried = trio.CancelScope(), trio.Event()
            self._nursery.start_soon(
                self._stand_by, self._standing_stream, self._session, tried, self._route_progress
            )
            # What a server sends before the stream is open is lost.
            with trio.move_on_after(_STREAM_TIMEOUT):
                await tried.wait()

    async def _route_progress(self, notification: Notification) -> None:
        assert notification.method == PROGRESS
        token = jsonrpc.own_id(notification.params.get("progressToken"))
        if sender := self._stray_progress.get(token):
            with suppress(trio.WouldBlock):  # later progress makes up for what is dropped
                sender.send_nowait(notification)

    @trio.lowlevel.enable_ki_protection
    async def _close_session(self, done: trio.Event) -> None:
        # Notices first, while the session exists; but none may crowd out the DELETE.
        with trio.move_on_after(_HURRIED_CLOSE / 2):
            await self._all_left.wait()
            await self._notices.wait_sent()
        if mcp_headers.SESSION_ID in self._session:
            await self._notices.send("DELETE", self._session)
        await self._notices.wait_sent()
        await self._http.fetcher.wait_idle()  # for a refresh whose token would be lost
        done.set()


@asynccontextmanager
async def open_http(target: Http, settings: Settings) -> AsyncIterator[Transport]:
    async with open_lingering_scope() as nursery:
        transport = SessionHttp(HttpClient(target, nursery, settings), settings, nursery)
        try:
            yield transport
        finally:
            transport.end("the client closed the connection")
            done = trio.Event()
            nursery.start_soon(transport._close_session, done)
            await wait_for_close(done, NOTICE_TIMEOUT, _HURRIED_CLOSE)

"""The GET requests of a 2025 session: its standing stream, and going on with a broken one."""

import re
from collections.abc import Callable, Mapping

import trio

from ..._errors import AuthError, ConnectionLostError, HttpStatusError, McpError
from ..._http.client import HttpClient
from ..._http.reply import Reply
from ..._log import log
from ..._wire import headers as mcp_headers
from ..._wire.jsonrpc import Id, Request, Response
from ..._wire.sse import EventParser
from .base import OnRelated, SessionExpiredError, Signal
from .settings import Settings
from .streamable import StreamableHttp

_MIN_RETRY = 0.01
_MAX_RETRY = 3600
_FIT_FOR_A_HEADER = re.compile(rb"[!-~](?:[ -~]{0,8000}[!-~])?")

#: The headers that name a session, as they were when a request began.
Session = dict[str, str]


class ResumingHttp(StreamableHttp):
    def __init__(self, http: HttpClient, settings: Settings) -> None:
        super().__init__(http, settings)
        self._session: Session = {}

    async def _open(
        self,
        headers: Mapping[str, str],
        session: Session,
        body: bytes = b"",
        on_sending: Callable[[], object] | None = None,
        *,
        request_id: Id | None = None,
        counted: bool = True,
        background: bool = False,
    ) -> Reply:
        try:
            reply = await self._http.send(
                "POST" if body else "GET",
                {**headers, **session},
                body,
                on_sending=on_sending,
                background=background,
            )
        except ConnectionLostError as error:
            raise self._count(error) if counted else error from error.__cause__
        if reply.status in (400, 404) and mcp_headers.SESSION_ID in session:
            with reply:
                if await reply.denies_session(request_id):
                    raise SessionExpiredError(f"the session has expired (HTTP {reply.status})")
        return reply

    async def _get(
        self, session: Session, events: EventParser, *, counted: bool, background: bool = True
    ) -> Reply:
        """Open an event stream, or raise."""
        headers = {"accept": "text/event-stream", **resume_header(events)}
        reply = await self._open(headers, session, counted=counted, background=background)
        if reply.is_event_stream:
            return reply
        with reply:
            if reply.ok:
                raise HttpStatusError(f"HTTP {reply.status}, but no event stream", reply.status)
            raise await reply.refusal()

    async def _pause(self, events: EventParser, failures: int) -> None:
        obey_only = events.retry is not None and not failures
        least = _MIN_RETRY if obey_only else self._settings.backoff(failures)
        await trio.sleep(max(least, min(events.retry or 0, _MAX_RETRY)))

    def _report_expiry(self, session: Session) -> None:
        if session is self._session:
            self.on_unsolicited(Signal.SESSION_EXPIRED)

    async def _resume(
        self, request: Request, on_related: OnRelated | None, session: Session, events: EventParser
    ) -> Response:
        fruitless = failures = 0
        while True:
            await self._pause(events, fruitless)
            last_id = events.last_id
            outcome: Response | McpError | None
            try:
                reply = await self._get(session, events, counted=False, background=False)
            except SessionExpiredError as error:
                self._report_expiry(session)
                raise ConnectionLostError(f"could not resume the stream: {error}") from None
            except McpError as error:
                if _offers_no_stream(error):
                    raise ConnectionLostError(f"could not resume the stream: {error}") from error
                outcome = error
            else:
                with reply:
                    outcome = await self._read_events(reply, request, on_related, events)
            if isinstance(outcome, Response):
                return outcome
            if not resume_header(events):  # a GET without it would open another standing stream
                raise ConnectionLostError("could not resume the stream: it has no event id")
            if events.last_id != last_id:
                fruitless = failures = 0
                continue
            fruitless += 1
            failures += outcome is not None
            if failures >= self._settings.max_errors:
                self.end(f"could not resume a stream in {failures} tries: {outcome}", outcome)
                raise self.error(sent=True)

    @trio.lowlevel.enable_ki_protection
    async def _stand_by(
        self, scope: trio.CancelScope, session: Session, tried: trio.Event, on_progress: OnRelated
    ) -> None:
        """Keep the standing stream. It is optional: if it never opens, POST alone will do."""
        events = self._new_parser()
        with scope:
            try:
                reply = await self._first_stream(session, events, tried)
            finally:
                tried.set()
            if reply is not None:
                await self._keep_stream(reply, session, events, on_progress)

    async def _first_stream(
        self, session: Session, events: EventParser, tried: trio.Event
    ) -> Reply | None:
        for failures in range(self._settings.max_errors):
            admitted = self._http.admitted
            try:
                reply = await self._get(session, events, counted=False)
            except AuthError as error:
                log.debug("the GET stream has to wait for a login: %s", error)
                tried.set()
                await admitted.wait()
                continue
            except McpError as error:
                log.debug("the server offers no GET stream: %s", error)
                if not _may_pass(error):
                    break
            else:
                if failures:
                    self.on_unsolicited(Signal.STREAM_RESTORED)
                return reply
            tried.set()
            await trio.sleep(self._settings.backoff(failures))
        return None

    async def _keep_stream(
        self, reply: Reply, session: Session, events: EventParser, on_progress: OnRelated
    ) -> None:
        short_lives = 0
        while True:
            began, last_id = trio.current_time(), events.last_id
            try:
                with reply:
                    broken = await self._read_events(reply, None, on_progress, events)
            except McpError as error:
                return self.end(f"the GET stream failed: {error}", error)
            if trio.current_time() - began >= self._settings.stable_after:
                short_lives = self._errors_in_a_row = 0
            if isinstance(broken, ConnectionLostError):
                if not self._settings.recovers:
                    return self.end(f"the GET stream was lost: {broken}", broken)
                self._count(broken)
            elif events.retry and events.last_id != last_id:
                short_lives = 0  # the server has us poll, at a pace of its choosing
            if (reopened := await self._reopen(session, events, short_lives)) is None:
                return None
            reply, short_lives = reopened, short_lives + 1
            if broken or not resume_header(events):
                self.on_unsolicited(Signal.STREAM_RESTORED)

    async def _reopen(self, session: Session, events: EventParser, waits: int) -> Reply | None:
        failures = 0
        while failures < self._settings.max_errors:
            await self._pause(events, waits)
            waits += 1
            try:
                return await self._get(session, events, counted=True)
            except SessionExpiredError:
                self._report_expiry(session)
                return None
            except McpError as error:
                last = error
                # A new connection would start a login that nobody asked for. The next call will.
                failures += not (isinstance(error, AuthError) and self._http.has_auth)
        self.end(f"could not open the GET stream again: {last}", last)
        return None


def resume_header(events: EventParser) -> dict[str, str]:
    usable = _FIT_FOR_A_HEADER.fullmatch(events.last_id)
    return {"last-event-id": events.last_id.decode()} if usable else {}


def _offers_no_stream(error: McpError) -> bool:
    return isinstance(error, HttpStatusError) and (error.status < 300 or error.status in (405, 406))


def _may_pass(error: McpError) -> bool:
    if isinstance(error, HttpStatusError):
        return error.status in (429, 502, 503, 504)
    return isinstance(error, ConnectionLostError) and not isinstance(error, SessionExpiredError)

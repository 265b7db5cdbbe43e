"""The GET stream on which a 2025 server sends what belongs to no request."""

import trio

from ..._errors import AuthError, ConnectionLostError, HttpStatusError, McpError
from ..._http.reply import Reply
from ..._log import log
from .base import OnRelated, SessionExpiredError, Signal
from .session_endpoint import SessionEndpoint, can_resume


class StandingStream:
    """One session's GET stream, which is opened again whenever it ends.

    A server need not offer one: if it never opens, POST alone will do. Once it has been open,
    though, losing it for good ends the transport, since messages would be lost unnoticed.
    """

    def __init__(self, session: SessionEndpoint, on_progress: OnRelated) -> None:
        #: Set once the first attempt to open it has succeeded or failed.
        self.tried = trio.Event()
        self._session = session
        self._endpoint = session.endpoint
        self._settings = session.endpoint.settings
        self._transport = session.endpoint.transport
        self._on_progress = on_progress
        self._events = session.endpoint.new_parser()
        self._scope = trio.CancelScope()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        with self._scope:
            try:
                reply = await self._open_first()
            finally:
                self.tried.set()
            if reply is not None:
                await self._keep_reading(reply)

    def close(self) -> None:
        self._scope.cancel()

    async def _open_first(self) -> Reply | None:
        for failures in range(self._settings.max_errors):
            admitted = self._endpoint.http.admitted
            try:
                reply = await self._session.open_stream(self._events, counted=False)
            except AuthError as error:
                log.debug("the GET stream has to wait for a login: %s", error)
                self.tried.set()
                await admitted.wait()
                continue
            except McpError as error:
                log.debug("the server offers no GET stream: %s", error)
                if not _may_pass(error):
                    break
            else:
                if failures:
                    self._transport.on_unsolicited(Signal.STREAM_RESTORED)
                return reply
            self.tried.set()
            await trio.sleep(self._settings.backoff(failures))
        return None

    async def _keep_reading(self, reply: Reply) -> None:
        events, short_lives = self._events, 0
        while True:
            began, last_id = trio.current_time(), events.last_id
            try:
                with reply:
                    broken = await self._endpoint.read_events(
                        reply, None, self._on_progress, events
                    )
            except McpError as error:
                return self._transport.end(f"the GET stream failed: {error}", error)
            if trio.current_time() - began >= self._settings.stable_after:
                short_lives = 0
                self._endpoint.note_success()
            if isinstance(broken, ConnectionLostError):
                if not self._settings.recovers:
                    return self._transport.end(f"the GET stream was lost: {broken}", broken)
                self._endpoint.count(broken)
            elif events.retry and events.last_id != last_id:
                short_lives = 0  # The server has us poll, at a pace of its choosing.
            if (reopened := await self._reopen(short_lives)) is None:
                return None
            reply, short_lives = reopened, short_lives + 1
            if broken or not can_resume(events):
                self._transport.on_unsolicited(Signal.STREAM_RESTORED)

    async def _reopen(self, waits: int) -> Reply | None:
        failures = 0
        while failures < self._settings.max_errors:
            await self._session.wait_to_reopen(self._events, waits)
            waits += 1
            try:
                return await self._session.open_stream(self._events, counted=True)
            except SessionExpiredError:
                self._session.report_expiry()
                return None
            except McpError as error:
                last = error
                # A new connection would start a login that nobody asked for. The next call will.
                failures += not (isinstance(error, AuthError) and self._endpoint.http.has_auth)
        self._transport.end(f"could not open the GET stream again: {last}", last)
        return None


def _may_pass(error: McpError) -> bool:
    if isinstance(error, HttpStatusError):
        return error.status in (429, 502, 503, 504)
    return isinstance(error, ConnectionLostError) and not isinstance(error, SessionExpiredError)

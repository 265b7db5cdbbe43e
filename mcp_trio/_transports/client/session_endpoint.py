"""The HTTP requests that name a session of the revisions before 2026."""

import re
from collections.abc import Callable, Mapping

import trio

from ..._errors import ConnectionLostError
from ..._http.reply import Reply
from ..._wire import headers as mcp_headers
from ..._wire.jsonrpc import Id
from ..._wire.sse import EventParser
from .base import SessionExpiredError, Signal
from .endpoint import Endpoint
from .statuses import error_for, lacking, says_session_is_unknown

_MIN_RETRY = 0.01
_MAX_RETRY = 3600
_FIT_FOR_A_HEADER = re.compile(rb"[!-~](?:[ -~]{0,8000}[!-~])?")


class SessionEndpoint:
    """The endpoint as it is addressed within one session.

    A request keeps the one that it began with, even if a new session has replaced it since.
    """

    def __init__(self, endpoint: Endpoint, session_id: str | None = None) -> None:
        self.endpoint = endpoint
        self.session_id = session_id
        #: The headers that name the session and its revision.
        self.headers = {mcp_headers.SESSION_ID: session_id} if session_id else {}
        self.replaced = False

    async def send(
        self,
        headers: Mapping[str, str],
        body: bytes = b"",
        on_sending: Callable[[], object] | None = None,
        *,
        request_id: Id | None = None,
        counted: bool = True,
        background: bool = False,
    ) -> Reply:
        """POST a body, or else GET. Raises `SessionExpiredError` if the session is unknown."""
        try:
            reply = await self.endpoint.http.send(
                "POST" if body else "GET",
                {**headers, **self.headers},
                body,
                on_sending=on_sending,
                background=background,
            )
        except ConnectionLostError as error:
            raise self.endpoint.count(error) if counted else error from error.__cause__
        if reply.status in (400, 404) and self.session_id:
            with reply:
                if await says_session_is_unknown(reply, request_id):
                    raise SessionExpiredError(f"the session has expired (HTTP {reply.status})")
        return reply

    async def open_stream(
        self, events: EventParser, *, counted: bool, background: bool = True
    ) -> Reply:
        """GET an event stream, which goes on after the last of ``events`` if that has an id."""
        headers = {"accept": "text/event-stream"}
        if can_resume(events):
            headers["last-event-id"] = events.last_id.decode()
        reply = await self.send(headers, counted=counted, background=background)
        if reply.is_event_stream:
            return reply
        with reply:
            if reply.ok:
                raise lacking(reply, "event stream")
            raise await error_for(reply)

    async def wait_to_reopen(self, events: EventParser, failures: int) -> None:
        """Wait for as long as the server has asked, and longer after failures."""
        obey_only = events.retry is not None and not failures
        least = _MIN_RETRY if obey_only else self.endpoint.settings.backoff(failures)
        await trio.sleep(max(least, min(events.retry or 0, _MAX_RETRY)))

    def report_expiry(self) -> None:
        if not self.replaced:
            self.endpoint.transport.on_unsolicited(Signal.SESSION_EXPIRED)


def can_resume(events: EventParser) -> bool:
    return _FIT_FOR_A_HEADER.fullmatch(events.last_id) is not None

"""Streamable HTTP in its stateless form: one POST is one exchange, and closing it aborts it."""

from collections.abc import Mapping

import trio

from ..._errors import ConnectionLostError, HttpStatusError, ProtocolError
from ..._http.client import HttpClient
from ..._http.reply import Reply
from ..._log import trace
from ..._text import excerpt
from ..._wire import headers as mcp_headers
from ..._wire import jsonrpc, revisions
from ..._wire.codec import LimitError
from ..._wire.jsonrpc import Json, Notification, Request, Response
from ..._wire.methods import ACKNOWLEDGED, LOG_MESSAGE, PROGRESS
from ..._wire.sse import EventParser
from .base import NotTheServersFaultError, OnRelated, Transport
from .settings import Settings

POST_HEADERS = {
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
}


class StreamableHttp(Transport):
    uses_headers = True

    def __init__(self, http: HttpClient, settings: Settings) -> None:
        super().__init__()
        self._http = http
        self._settings = settings
        self._exchanges: set[trio.CancelScope] = set()
        self._all_left = trio.Event()
        self._errors_in_a_row = 0

    @trio.lowlevel.enable_ki_protection
    async def exchange(
        self,
        request: Request,
        on_related: OnRelated | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self.failure is not None:
            raise self.error(sent=False)
        body = jsonrpc.encode(request)
        trace(">", body)
        with trio.CancelScope() as scope:
            self._exchanges.add(scope)
            try:
                response = await self._converse(request, body, on_related, headers or {})
            finally:
                self._exchanges.discard(scope)
                if self.failure is not None and not self._exchanges:
                    self._all_left.set()
            self._errors_in_a_row = 0
            return response.unwrap()
        raise self.error(sent=True)

    def _abort_exchanges(self) -> None:
        for scope in self._exchanges:
            scope.cancel()
        if not self._exchanges:
            self._all_left.set()

    async def _converse(
        self, request: Request, body: bytes, on_related: OnRelated | None, extra: Mapping[str, str]
    ) -> Response:
        version = jsonrpc.meta_of(request.params)[revisions.PROTOCOL_VERSION]
        headers = {
            **POST_HEADERS,
            mcp_headers.PROTOCOL_VERSION: str(version),
            mcp_headers.METHOD: request.method,
            **extra,
        }
        if (name := mcp_headers.name_of(request.method, request.params)) is not None:
            headers[mcp_headers.NAME] = mcp_headers.encode_value(name)
        try:
            reply = await self._http.send("POST", headers, body)
        except ConnectionLostError as error:
            raise self._count(error) from error.__cause__
        with reply:
            outcome = await self._read(reply, request, on_related, self._new_parser())
        if isinstance(outcome, Response):
            return outcome
        raise self._count(outcome or stream_ended())

    async def send(self, message: Notification | Response | list[Response]) -> None:
        raise ProtocolError("stateless HTTP carries only requests")

    def _new_parser(self) -> EventParser:
        return EventParser(self._settings.max_message_size)

    def _count(self, error: ConnectionLostError) -> ConnectionLostError:
        """Note a terminal network error; too many in a row end the connection."""
        if isinstance(error, NotTheServersFaultError):
            return error
        self._errors_in_a_row += 1
        if self._errors_in_a_row >= self._settings.max_errors:
            self.end(f"{self._errors_in_a_row} network errors in a row, last: {error}", error)
        return error

    async def _read(
        self, reply: Reply, request: Request, on_related: OnRelated | None, events: EventParser
    ) -> Response | ConnectionLostError | None:
        """Return the response; or else what broke the body, or None if it ended cleanly."""
        if reply.is_event_stream:
            return await self._read_events(reply, request, on_related, events)
        if not reply.ok:
            raise await reply.refusal(request.id)
        try:
            body = await reply.read(self._settings.max_message_size)
        except ConnectionLostError as error:
            return error
        if response := await self._deliver(body, request, on_related):
            return response
        problem = f"HTTP {reply.status}, but no reply to {request.method}"
        raise HttpStatusError(f"{problem}: {excerpt(body)}" if body else problem, reply.status)

    async def _read_events(
        self,
        reply: Reply,
        request: Request | None,
        on_related: OnRelated | None,
        events: EventParser,
    ) -> Response | ConnectionLostError | None:
        events.restart()
        while True:
            try:
                if not (chunk := await reply.read_some()):
                    return None
                arrived = events.feed(chunk)
            except ConnectionLostError as error:
                return error
            except LimitError as error:
                raise ProtocolError(str(error)) from None
            for event in arrived:
                if event.name != b"message" or not event.data.strip():
                    continue
                if response := await self._deliver(event.data, request, on_related):
                    reply.finish()
                    return response

    async def _deliver(
        self, frame: bytes, request: Request | None, on_related: OnRelated | None
    ) -> Response | None:
        trace("<", frame)
        try:
            parsed = jsonrpc.parse(frame)
        except LimitError as error:
            raise ProtocolError(str(error)) from None
        if request is None:  # the only success that a standing stream has
            self._errors_in_a_row = 0
        response = None
        for message in self._without_requests(parsed, frame):
            if isinstance(message, Response):
                # Without an id it is an error, and on this stream it can only be about us.
                if request and (message.id is None or jsonrpc.own_id(message.id) == request.id):
                    response = message
            elif on_related is not None and _is_related(message, request):
                if message.method == ACKNOWLEDGED:  # the only success that a subscription has
                    self._errors_in_a_row = 0
                await on_related(message)
            else:
                self.on_unsolicited(message)
        return response


def _is_related(notification: Notification, request: Request | None) -> bool:
    if request is not None and request.method == "subscriptions/listen":
        return notification.method != LOG_MESSAGE
    return notification.method == PROGRESS


def stream_ended() -> ConnectionLostError:
    return ConnectionLostError("the server ended the stream before its reply")

"""HTTP/1.1 on a socket, with h11."""

import http
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import h11
import trio

from .._os.sockets import Connection
from .._os.streams import BROKEN
from .._scopes.nurseries import open_scope
from .._text import excerpt
from .._wire import http1
from .exchange import Exchange, Headers, HttpError, too_slow

_MAX_HEAD = 64 * 1024
_READ_AHEAD = 256 * 1024
_LINGER = 1  # seconds for a client to stop sending and read a refusal, which a reset would lose
_MIN_IDLE = 1  # seconds before a connection makes way; one just used may be used again at once
# A request may offer to upgrade, as Java's and curl's do to HTTP/2; we carry on in HTTP/1.1.
_RECEIVED = (h11.DONE, h11.MUST_CLOSE, h11.MIGHT_SWITCH_PROTOCOL)  # type: ignore[attr-defined]
_STATUS_LINES = {int(status): f"HTTP/1.1 {status:d} {status.phrase}" for status in http.HTTPStatus}


def _new_reader() -> h11.Connection:
    return h11.Connection(h11.SERVER, max_incomplete_event_size=_MAX_HEAD)


class HttpConnection(Exchange):
    """A connection from a client, and the `Exchange` of its current request."""

    def __init__(self, stream: Connection, draining: trio.Event) -> None:
        self.keep_alive = True
        self.headers, self.reply_headers = {}, {}
        self._stream = stream
        self._draining = draining
        self._http = _new_reader()
        self._head = b""
        self._is_old = False  # HTTP/1.0, which has neither chunks nor keep-alive
        self._owes_continue = self._chunked = self._responded = False

    async def _wait_for_data(self) -> None:
        self._http.receive_data(await self._stream.receive_some())

    async def _next_event(self, deadline: float) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                with trio.move_on_at(deadline):
                    await self._wait_for_data()
                    continue
                raise too_slow()
        except h11.RemoteProtocolError as error:
            status = error.error_status_hint
            raise HttpError(status, f"this is not HTTP: {excerpt(str(error), 40)}") from None
        return event

    async def read_head(self, timeout: float) -> bool:  # noqa: ASYNC109
        """Return false if the client has left instead. Raises `HttpError`."""
        self.method, self.reply_headers = "", {}
        request = await self._next_event(trio.current_time() + timeout)
        if not isinstance(request, h11.Request):
            return False
        self.method = request.method.decode()
        self._is_old = request.http_version < b"1.1"
        self._owes_continue = self._http.they_are_waiting_for_100_continue
        target = request.target.decode("latin-1").partition("?")[0]
        if not target.startswith("/"):
            with suppress(ValueError):
                target = urlsplit(target).path
        self.path = unquote(target)
        self._take_headers(request.headers.raw_items())
        if self._is_old or "close" in self.headers.get("connection", "").lower():
            self.keep_alive = False
        if "transfer-encoding" in self.headers and "content-length" in self.headers:
            raise HttpError(400, "a request has Content-Length or Transfer-Encoding, not both")
        return True

    async def read_some(self, deadline: float) -> bytes:
        if self._owes_continue:
            self._owes_continue = False
            await self._stream.send(http1.encode_head(_STATUS_LINES[100], ()))
        event = await self._next_event(deadline)
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    def _make_head(self, status: int, headers: Headers) -> bytes:
        if self._http.their_state is h11.SEND_BODY:
            with suppress(h11.RemoteProtocolError):
                self._http.next_event()  # the end of a request that has no body
        if self._http.their_state not in _RECEIVED or self._draining.is_set():
            self.keep_alive = False
        fields = [*headers.items(), *self.reply_headers.items()]
        if not self.keep_alive:
            fields.append(("connection", "close"))
        return http1.encode_head(_STATUS_LINES[status], fields)

    async def respond(self, status: int, headers: Headers, body: bytes = b"") -> None:
        length = {} if status == 204 else {"content-length": str(len(body))}
        self._chunked = False
        self._head = self._make_head(status, {**headers, **length})
        await self.stream(b"" if self.method == "HEAD" else body, last=True)

    async def begin_stream(self, headers: Headers) -> None:
        self._chunked = not self._is_old
        framing = {"transfer-encoding": "chunked"} if self._chunked else {}
        self._head = self._make_head(200, {**headers, **framing})

    async def stream(self, data: bytes, *, last: bool) -> None:
        parts, self._head = [self._head], b""
        parts += http1.chunk(data) if self._chunked else [data]
        if last and self._chunked:
            parts.append(http1.LAST_CHUNK)
        await self._stream.send(b"".join(parts))
        self._responded = last

    async def linger(self) -> None:
        if self._http.their_state not in (h11.DONE, h11.MUST_CLOSE, h11.CLOSED):
            self._stream.plain.send_eof()
            with trio.move_on_after(_LINGER):
                await self._discard_input()

    async def _discard_input(self) -> None:
        while await self._stream.plain.receive_some():
            pass


class _WatchedConnection(HttpConnection):
    """A connection that a second task always reads, so as to see at once when the client leaves."""

    def __init__(self, stream: Connection, draining: trio.Event) -> None:
        super().__init__(stream, draining)
        self.lifetime = trio.CancelScope()
        self._unread = 0
        self._discarding = False
        self._parser = trio.lowlevel.ParkingLot()
        self._reader = trio.lowlevel.ParkingLot()

    @trio.lowlevel.enable_ki_protection
    async def watch(self) -> None:
        with suppress(*BROKEN):
            while data := await self._stream.receive_some():
                if not self._discarding:
                    self._http.receive_data(data)
                    self._unread += len(data)
                    self._parser.unpark()
                while self._unread > _READ_AHEAD:
                    await self._wait_for_parser()
        self.lifetime.cancel()

    async def _wait_for_parser(self) -> None:
        with trio.move_on_after(_LINGER):
            return await self._reader.park()
        if self._http.their_state in _RECEIVED:
            # Requests queued behind a long one would hide the client's departure. They never ran.
            self._unread = len(self._http.trailing_data[0])
            if self._unread > _READ_AHEAD:
                self._unread, self._discarding, self.keep_alive = 0, True, False
        return None

    def close_if_quiet(self) -> None:
        """A request that has begun to arrive gets an answer, so that its sender knows its fate."""
        if not self._http.trailing_data[0] and self._stream.plain.is_quiet():
            self.lifetime.cancel()

    async def _wait_for_data(self) -> None:
        self._unread = 0
        if self._reader:
            self._reader.unpark()
        await self._parser.park()

    async def _discard_input(self) -> None:
        self._discarding = True
        await self._wait_for_data()

    def start_next_cycle(self) -> bool:
        if not (self.keep_alive and self._responded):
            return False
        following, self._http, self._responded = self._http.trailing_data[0], _new_reader(), False
        if following:
            self._http.receive_data(following)
        return not self._draining.is_set()

    async def wait_for_request(self, timeout: float) -> bool:  # noqa: ASYNC109
        if self._http.trailing_data[0]:
            await trio.lowlevel.checkpoint()
            return True
        with trio.move_on_after(timeout):
            await self._wait_for_data()
            return True
        return False


class HttpServer:
    """The HTTP connections of one listener, each of which serves one request after another."""

    def __init__(
        self,
        handle: Callable[[Exchange], Awaitable[None]],
        reject: Callable[[Exchange, HttpError], Awaitable[None]],
        draining: trio.Event,
        *,
        header_timeout: float,
        idle_timeout: float,
    ) -> None:
        self._handle = handle
        self._reject = reject
        self._draining = draining
        self._header_timeout = header_timeout
        self._idle_timeout = idle_timeout
        #: Connections that wait for a request, oldest first, and since when if they have had one.
        self._idle: dict[_WatchedConnection, float] = {}
        self._crowded_until = -math.inf

    def make_room(self) -> None:
        """Close some that have long been idle, and busy ones after their next response."""
        now = trio.current_time()
        self._crowded_until = now + _MIN_IDLE
        for connection in [c for c, since in self._idle.items() if now - since > _MIN_IDLE][:64]:
            connection.close_if_quiet()

    def close_idle(self) -> None:
        for connection in self._idle:
            connection.close_if_quiet()

    @trio.lowlevel.enable_ki_protection
    async def serve(self, stream: Connection) -> None:
        if self._draining.is_set() and stream.plain.is_quiet():
            return
        connection = _WatchedConnection(stream, self._draining)
        async with open_scope() as nursery:
            nursery.start_soon(connection.watch)
            with connection.lifetime:
                await self._serve_requests(connection)
                await connection.linger()

    async def _serve_requests(self, connection: _WatchedConnection) -> None:
        used = False
        while not used or connection.start_next_cycle():
            self._idle[connection] = trio.current_time() if used else math.inf
            try:
                timeout = self._idle_timeout if used else self._header_timeout
                if not await connection.wait_for_request(timeout):
                    return connection.lifetime.cancel()
            finally:
                del self._idle[connection]
            used = True
            if trio.current_time() < self._crowded_until:
                connection.keep_alive = False
            try:
                if not await connection.read_head(self._header_timeout):
                    return None
            except HttpError as error:
                connection.keep_alive = False
                return await self._reject(connection, error)
            await self._handle(connection)
        return None

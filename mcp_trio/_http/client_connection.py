"""One HTTP/1.1 connection, with a task that always reads it and so sees at once when it ends."""

import math
import re
from collections.abc import Callable

import h11
import trio

from .._errors import ConnectionLostError, ProtocolError
from .._os.sockets import Connection, describe
from .._os.streams import BROKEN
from .._text import excerpt

#: Below the 5 s after which Node and uvicorn close theirs, so that we do not race their FIN.
IDLE_TIMEOUT = 4
_TRAILING_TIMEOUT = 1  # for the end of a body whose message we have read
_READ_AHEAD = 256 * 1024
_MAX_HEAD = 128 * 1024
_ERROR_STATUS = re.compile(rb"HTTP/1\.\d [345]")
_ANY_REQUEST = h11.Request(method="GET", target="/", headers=[("host", "")])
_HEAD_REQUEST = h11.Request(method="HEAD", target="/", headers=[("host", "")])


def _new_reader() -> h11.Connection:
    return h11.Connection(h11.CLIENT, max_incomplete_event_size=_MAX_HEAD)


class HttpConnection:
    """A connection to a server, which carries one request at a time.

    Call `send`, `receive_head` and `receive_body`, and then `release` or `close`.
    """

    def __init__(
        self,
        stream: Connection,
        on_idle: Callable[["HttpConnection"], None],
        on_closed: Callable[["HttpConnection"], None],
    ) -> None:
        self._stream = stream
        self._on_idle = on_idle
        self._on_closed = on_closed
        self._http = _new_reader()
        self._lifetime = trio.CancelScope()
        self._in_use = True
        self._sending = False
        self._closed = False
        self._at_eof = False
        self._cause: BaseException | None = None
        self._unread = 0
        self._caller = trio.lowlevel.ParkingLot()
        self._reader = trio.lowlevel.ParkingLot()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        try:
            with self._lifetime:
                while not self._at_eof:
                    data = await self._stream.receive_some()
                    self._http.receive_data(data)
                    self._at_eof = not data
                    self._unread += len(data)
                    if self._sending and _ERROR_STATUS.match(data):  # it may never read the rest
                        self._close_soon()
                    if self._in_use:
                        self._caller.unpark()
                    elif self._http.their_state is h11.IDLE:
                        return  # the end, or bytes that nobody asked for
                    else:
                        self._skip_trailing()
                    while self._unread > _READ_AHEAD:
                        await self._reader.park()
        except BROKEN as error:
            self._cause = error
        finally:
            self.close()

    def close(self) -> None:
        """Close the socket now. What has arrived can still be read."""
        if not self._closed:
            self._closed = True
            self._stream.close()
            self._lifetime.cancel()
            self._caller.unpark()
            self._on_closed(self)

    def claim(self) -> bool:
        """Take an idle connection into use, unless it has ended meanwhile."""
        if self._lifetime.cancel_called or not self._stream.plain.is_quiet():
            self.close()
            return False
        self._in_use = True
        self._lifetime.deadline = math.inf
        return True

    def release(self) -> None:
        """Keep the connection for another request, if the rest of this body comes soon."""
        self._in_use = False
        self._skip_trailing()

    def _skip_trailing(self) -> None:
        if self._closed or self._at_eof or self._cause:
            return self.close()  # which includes whatever an idle connection is sent
        self._make_room()
        try:
            while self._http.their_state is h11.SEND_BODY:
                if self._http.next_event() is h11.NEED_DATA:
                    return self._close_soon()
        except h11.ProtocolError:
            return self.close()
        if self._http.their_state is not h11.DONE or self._http.trailing_data[0]:
            return self.close()
        self._http = _new_reader()
        self._lifetime.deadline = trio.current_time() + IDLE_TIMEOUT
        return self._on_idle(self)

    def _close_soon(self) -> None:
        soon = trio.current_time() + _TRAILING_TIMEOUT
        self._lifetime.deadline = min(soon, self._lifetime.deadline)

    def _make_room(self) -> None:
        self._unread = 0
        if self._reader:
            self._reader.unpark()

    async def send(self, method: str, request: bytes) -> None:
        self._sending = True
        try:
            # h11 reads a response only to a request that it has seen.
            self._http.send(_HEAD_REQUEST if method == "HEAD" else _ANY_REQUEST)
            await self._stream.send(request)
        except BROKEN as error:
            # The server may have refused early, as with 413: its reply says more than this does.
            self._cause = self._cause or error
            self._close_soon()
        finally:
            self._sending = False

    async def receive_head(self) -> h11.Response:
        while not isinstance(event := await self._next_event(), h11.Response):
            pass  # 100 Continue, 103 Early Hints
        return event

    async def receive_body(self) -> bytes:
        """Return the next piece of the body, or ``b""`` at its end."""
        event = await self._next_event()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def _next_event(self) -> object:
        while True:
            try:
                event = self._http.next_event()
            except h11.RemoteProtocolError as error:
                if self._at_eof:
                    raise ConnectionLostError("the server closed the connection") from error
                raise ProtocolError(f"the reply is not HTTP: {excerpt(str(error))}") from error
            if event is not h11.NEED_DATA:
                return event
            if self._closed:
                reason = describe(self._cause) if self._cause else "closed"
                raise ConnectionLostError(f"the connection broke: {reason}") from self._cause
            self._make_room()
            await self._caller.park()

"""Carries a request's messages from its handler's task to its HTTP response."""

from collections.abc import Awaitable, Callable

import trio

from ..._http.exchange import Exchange, Headers
from ..._log import trace
from ..._rpc.connection import encode_reply
from ..._rpc.running import RunningServer
from ..._scopes.timers import Sleeper
from ..._wire import sse
from ..._wire.jsonrpc import Response
from .rejections import JSON

_EVENT_STREAM = {
    "content-type": "text/event-stream",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
}
_MAX_BACKLOG = 64 * 1024  # beyond this, a handler waits for the client to read


class ReplyStream:
    """The `Responder` of one POST. Only `pump` waits on writes, so no message is cut."""

    def __init__(self, running: RunningServer, *, may_stream: bool) -> None:
        self.finished = False
        self._running = running
        self._may_stream = may_stream
        self._response: Response | list[Response] | None = None
        self._events: list[bytes] = []
        self._backlog = 0
        self._abandoned = False
        #: The exchange, while the pump has yet to choose between JSON and events.
        self._waiting: Exchange | None = None
        self._finish: Callable[[], Awaitable[None]] | None = None
        self._pump = Sleeper()
        self._senders = trio.lowlevel.ParkingLot()

    @property
    def unsent(self) -> int:
        return self._backlog

    async def send(self, frame: bytes) -> bool:
        while self._backlog > _MAX_BACKLOG and not self._abandoned:
            await self._senders.park()
        self.send_nowait(frame)
        return self._may_stream and not self._abandoned

    def send_nowait(self, frame: bytes) -> None:
        if self._may_stream and not self._abandoned and not self.finished:
            trace(">", frame, serving=True)
            self._enqueue(sse.encode(frame))

    def _enqueue(self, event: bytes) -> None:
        self._events.append(event)
        self._backlog += len(event)
        self._pump.wake()

    def reply(self, response: Response | list[Response] | None) -> None:
        self.finished = True
        self._response = response
        exchange, self._waiting = self._waiting, None
        if (
            exchange
            and not self._events
            and type(response) is Response
            and type(response.outcome) is dict
        ):
            # A quick result leaves now, so that the client need not wait for the pump's turn.
            self._finish = exchange.start_response(200, JSON, self._encoded(response))
        self._pump.wake()

    async def pump(
        self,
        exchange: Exchange,
        status_of: Callable[[Response], tuple[int, Headers]],
        *,
        streams_at_once: bool = False,
    ) -> None:
        """Answer in JSON if the reply is the first thing to come, and soon; or else in events."""
        try:
            if not streams_at_once:
                self._waiting = exchange if self._may_stream else None
                try:
                    await self._wait()
                finally:
                    self._waiting = None
                while not (self._may_stream or self.finished):
                    await self._wait()
            if self._finish is not None:
                await self._finish()
            elif self.finished and not self._events and not streams_at_once:
                await self._respond(exchange, status_of)
            else:
                await self._stream(exchange)
        finally:
            self._finish = None
            self._abandon()

    def _abandon(self) -> None:
        self._abandoned = True
        self._discard_backlog()

    def _discard_backlog(self) -> None:
        self._events, self._backlog = [], 0
        if self._senders:
            self._senders.unpark_all()

    async def _wait(self) -> None:
        if not (self.finished or self._events):
            running = self._running
            wakes_at = trio.current_time() + running.limits.keep_alive
            timer = running.timers.add(wakes_at, self._pump.wake)
            try:
                await self._pump.sleep()
            finally:
                running.timers.remove(timer)

    async def _respond(
        self, exchange: Exchange, status_of: Callable[[Response], tuple[int, Headers]]
    ) -> None:
        if (response := self._response) is None:
            if self._may_stream:  # cancelled: a stream may end without a reply, and JSON may not
                return await self._stream(exchange)
            return await exchange.respond(202, {})
        status, headers = (200, JSON) if isinstance(response, list) else status_of(response)
        return await exchange.respond(status, headers, self._encoded(response))

    def _encoded(self, response: Response | list[Response]) -> bytes:
        frame = encode_reply(response, self._running.limits.max_message_size)
        trace(">", frame, serving=True)
        return frame

    async def _stream(self, exchange: Exchange) -> None:
        await exchange.begin_stream(_EVENT_STREAM)
        while True:
            events = self._events
            self._discard_backlog()
            if (last := self.finished) and self._response is not None:
                events.append(sse.encode(self._encoded(self._response)))
            await exchange.stream(b"".join(events) or sse.KEEP_ALIVE, last=last)
            if last:
                return
            await self._wait()

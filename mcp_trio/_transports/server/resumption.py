"""In a session, a reply's event stream can go on over another connection."""

import re
from collections import deque

import trio

from ..._http.exchange import Exchange
from ..._rpc.connection import encode_reply
from ..._rpc.running import RunningServer
from ..._wire.jsonrpc import Response
from .rejections import Rejection
from .replies import ReplyStream

EVENT_ID = re.compile(r"(\d{1,18})-(\d{1,18})", re.ASCII)

_MAX_JOURNAL = 64 * 1024  # of one stream; the newest event is kept whatever its size
_MAX_UNCLAIMED = 128 * 1024 * 1024  # of all sessions
_STREAM_OVERHEAD = 4096


class Unclaimed:
    """Finished streams whose clients have yet to come back. The oldest make way."""

    def __init__(self) -> None:
        self._sizes: dict[ResumableStream, int] = {}
        self._total = 0

    def add(self, stream: "ResumableStream", size: int) -> None:
        self.discard(stream)
        self._sizes[stream] = size
        self._total += size
        while self._total > _MAX_UNCLAIMED:
            next(iter(self._sizes)).forget()

    def discard(self, stream: "ResumableStream") -> None:
        self._total -= self._sizes.pop(stream, 0)


class Streams:
    """The streams of one session that can be resumed."""

    def __init__(self, unclaimed: Unclaimed) -> None:
        self.unclaimed = unclaimed
        self.by_number: dict[int, ResumableStream] = {}
        self.count = 0

    async def resume(self, exchange: Exchange, event_id: re.Match[str]) -> None:
        if (stream := self.by_number.get(int(event_id[1]))) is None:
            raise Rejection(400, "the stream of that Last-Event-ID has ended")
        await stream.carry(exchange, after=int(event_id[2]))

    def forget_all(self) -> None:
        for stream in list(self.by_number.values()):
            stream.forget()


class ResumableStream(ReplyStream):
    """A reply stream that outlives its connection.

    While none carries it, its handler goes on, and only the newest events are kept.
    """

    def __init__(self, running: RunningServer, streams: Streams) -> None:
        super().__init__(running, may_stream=True)
        streams.count += 1
        self._streams = streams
        self._number = streams.count
        self._journal: deque[bytes] = deque()
        self._journal_size = 0
        self._last = 0
        self._primed = False
        self._detached = False
        self._connection: tuple[trio.CancelScope, trio.Event] | None = None

    def _enqueue(self, event: bytes) -> None:
        self._last += 1
        event = b"id: %d-%d\n%s" % (self._number, self._last, event)
        self._journal.append(event)
        self._journal_size += len(event)
        while self._journal_size > _MAX_JOURNAL and len(self._journal) > 1:
            self._journal_size -= len(self._journal.popleft())
        if not self._detached:
            super()._enqueue(event)

    def reply(self, response: Response | list[Response] | None) -> None:
        super().reply(response)
        self._shelve()

    def _shelve(self) -> None:
        if self.finished and self._detached and self._number in self._streams.by_number:
            if self._response is None:
                return self.forget()
            reply = encode_reply(self._response, self._running.limits.max_message_size)
            size = len(reply) + self._journal_size
            self._streams.unclaimed.add(self, size + _STREAM_OVERHEAD)
        return None

    def forget(self) -> None:
        self._streams.by_number.pop(self._number, None)
        self._streams.unclaimed.discard(self)

    def _abandon(self) -> None:
        if not self._primed:  # without an id the client cannot come back
            super()._abandon()

    async def _stream(self, exchange: Exchange) -> None:
        self._primed = True
        self._streams.by_number[self._number] = self
        self._events.insert(0, b"id: %d-0\nretry: 500\ndata:\n\n" % self._number)
        await self.carry(exchange)

    async def carry(self, exchange: Exchange, *, after: int | None = None) -> None:
        """Take over from any other connection, whose client may have vanished."""
        while self._connection is not None:
            self._connection[0].cancel()
            await self._connection[1].wait()
        if after is not None:
            first = self._last - len(self._journal) + 1
            self._events = list(self._journal)[max(0, after + 1 - first) :]
        scope, released = self._connection = trio.CancelScope(), trio.Event()
        self._detached = False
        try:
            with scope:
                await super()._stream(exchange)
                return self.forget()
            raise trio.BrokenResourceError("another connection has taken the stream over")
        finally:
            self._connection, self._detached = None, True
            self._discard_backlog()
            self._shelve()
            released.set()

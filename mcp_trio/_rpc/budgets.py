"""Bounds on the memory that all of a server's clients, or one client's server, make us keep."""

import trio

from .._errors import RemoteError
from .._wire.codec import footprint
from .._wire.jsonrpc import UNAVAILABLE, Notification, Request

#: Unfinished messages up to this size are not counted, and so never make way.
SMALL_UNFINISHED = 64 * 1024
# Whole messages up to this size are bounded by their count, since measuring them would cost time.
_SMALL_MESSAGE = 1024


def size_of(message: Request | Notification) -> int:
    """Return the bytes of memory that a message from a peer takes, or 0 if it is small."""
    return footprint(message.to_wire()) if message.frame_size > _SMALL_MESSAGE else 0


class Budget:
    """A count of bytes that are in use, with its limit.

    The taker that crosses the limit is let in, so that the largest message is never too large.
    """

    def __init__(self, limit: int, problem: str) -> None:
        self.used = 0
        self._limit = limit
        self._problem = problem

    def refusal(self) -> RemoteError | None:
        """Return the reply to one more taker, if the budget is used up."""
        return RemoteError(UNAVAILABLE, self._problem) if self.used >= self._limit else None

    def take(self, size: int) -> None:
        """Raises `RemoteError` if the budget is used up. Taking nothing always succeeds."""
        if size and (refusal := self.refusal()):
            raise refusal
        self.used += size

    def release(self, size: int) -> None:
        self.used -= size


class UnfinishedMessages:
    """The messages that have begun to arrive on a server's connections, within one limit.

    Those that began first make way, so peers that stall cannot keep a sound one's message out.
    """

    def __init__(self, limit: int) -> None:
        #: The reply to a message that had to make way.
        self.problem = f"the server is over max_buffered_bytes ({limit:,}); send the message again"
        self._limit = limit
        self._sizes: dict[trio.CancelScope, int] = {}
        self._total = 0

    def note(self, reading: trio.CancelScope, size: int) -> None:
        """Record what a reader holds now, which is 0 at its end. To make way, it is cancelled."""
        if size <= SMALL_UNFINISHED or reading.cancel_called:
            if self._sizes:
                self._total -= self._sizes.pop(reading, 0)
            return
        before = self._sizes.get(reading, 0)
        if size < before:  # It is a later message, which goes to the back.
            del self._sizes[reading]
        self._sizes[reading] = size
        self._total += size - before
        while self._total > self._limit and len(self._sizes) > 1:
            oldest = next(iter(self._sizes))
            self._total -= self._sizes.pop(oldest)
            oldest.cancel()

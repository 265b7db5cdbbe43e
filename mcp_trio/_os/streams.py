"""What the layers above need from a pipe or a socket."""

from typing import Protocol

import trio

#: What a stream or a channel raises when the peer, or we, have broken it.
BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)


class ByteStream(Protocol):
    """A stream like ``trio.abc.Stream``, which can also be written without waiting.

    Failures are ``trio.BrokenResourceError``, or ``trio.ClosedResourceError`` once closed.
    """

    async def receive_some(self) -> bytes:
        """Return the next bytes, or ``b""`` at the end."""

    def send_nowait(self, data: bytes | memoryview) -> int:
        """Send what can go at once, which may be nothing, and return its length."""

    async def send_all(self, data: bytes | memoryview) -> None:
        """Send everything. If this is cancelled, only closing is left to do."""

"""Reads and writes a POSIX pipe with as little work per message as Trio allows."""

import array
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import trio

assert sys.platform != "win32" or not TYPE_CHECKING

import fcntl  # noqa: E402
import termios  # noqa: E402

_READ_SIZE = 65536  # a pipe's default capacity
# For a pipe that has carried a large message. More would soon use up the user's allowance.
_WIDE = 256 * 1024
_SPARE_HEAP = 8 * 1024 * 1024


def _keep_spare_heap() -> None:
    """Make glibc keep `_SPARE_HEAP` bytes of free memory, by freeing a block of half that size.

    It keeps up to twice the largest block that it has freed. With less, it gives back the buffers
    of each large message and faults them in again, which is a quarter of that message's cost.
    """
    bytes(_SPARE_HEAP // 2)


class Pipe:
    """A `ByteStream` over a file descriptor, which it owns and makes non-blocking."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._left_before_cut: int | None = None
        self._read_size = _READ_SIZE
        self._widened = False
        self.at_eof = False
        os.set_blocking(fd, False)

    def fileno(self) -> int:
        if self._fd < 0:
            raise trio.ClosedResourceError("the pipe is closed")
        return self._fd

    async def receive_some(self, max_bytes: int = _WIDE) -> bytes:
        """Return the next bytes, or ``b""`` at the end or at a `cut`."""
        while True:
            if self._left_before_cut is None:
                try:
                    await trio.lowlevel.wait_readable(self.fileno())
                except trio.ClosedResourceError:
                    self.fileno()  # raises, unless it was `cut` that woke us
            else:
                await trio.lowlevel.checkpoint()
            fd, left = self.fileno(), self._left_before_cut
            if left == 0:
                self._left_before_cut = None
                return b""
            try:
                data = os.read(fd, min(max_bytes, self._read_size if left is None else left))
            except BlockingIOError:
                if left is not None:
                    self._left_before_cut = 0
                continue
            except OSError as error:
                raise trio.BrokenResourceError(error.strerror) from error
            if left is not None:
                self._left_before_cut = left - len(data)
            self.at_eof = not data
            # A large buffer comes from the kernel each time, which a small message would pay for.
            self._read_size = _WIDE if len(data) >= _READ_SIZE else _READ_SIZE
            return data

    def cut(self) -> None:
        """Make `receive_some` return ``b""`` once, after the bytes that are in the pipe now."""
        waiting = array.array("i", [0])
        fcntl.ioctl(self.fileno(), termios.FIONREAD, waiting)
        self._left_before_cut = waiting[0]
        trio.lowlevel.notify_closing(self._fd)  # wakes the reader; the descriptor stays usable

    def abandon(self) -> None:
        """Close this reading end for the writer to see, and read as an ended pipe from now on."""
        ended, writer = os.pipe()
        os.close(writer)
        try:
            trio.lowlevel.notify_closing(self.fileno())
            os.dup2(ended, self._fd, inheritable=False)
        finally:
            os.close(ended)

    def send_nowait(self, data: bytes | memoryview) -> int:
        try:
            return os.write(self.fileno(), data)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise trio.BrokenResourceError(error.strerror) from error

    async def send_all(self, data: bytes | memoryview) -> None:
        await trio.lowlevel.checkpoint()
        rest = memoryview(data)
        if sys.platform == "linux" and len(rest) > _READ_SIZE and not self._widened:
            self._widened = True
            _keep_spare_heap()
            with suppress(OSError):  # it may be a socket
                if fcntl.fcntl(self.fileno(), fcntl.F_GETPIPE_SZ) < _WIDE:
                    fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, _WIDE)
        while rest := rest[self.send_nowait(rest) :]:
            await trio.lowlevel.wait_writable(self._fd)

    def close(self) -> None:
        if self._fd >= 0:
            fd, self._fd = self._fd, -1
            trio.lowlevel.notify_closing(fd)
            os.close(fd)

"""A standard error that never blocks, for a command whose host may not be reading it.

A write to a full pipe would stop the event loop, which then could not notice a signal or the death
of its parent, and so would never stop its children.
"""

import io
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

from .output import is_terminal

#: Bytes that may wait to be written. What comes beyond that is dropped.
MAX_QUEUED = 16 * 1024 * 1024
#: Seconds for which the queue may delay our exit.
_FLUSH_TIMEOUT = 0.5
_RETRY_INTERVAL = 0.02
_STDERR = 2


class _Queue(io.RawIOBase):
    """A stream whose bytes a thread of its own writes to standard error."""

    def __init__(self) -> None:
        self._queued = bytearray()
        self._dropped = 0
        self._is_ending = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._pump, name="stderr", daemon=True)
        self._thread.start()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._changed:
            if self._dropped or len(self._queued) + len(data) > MAX_QUEUED:
                self._dropped += len(data)
            else:
                self._queued += data
            self._changed.notify()
        return len(data)

    def finish(self) -> None:
        with self._changed:
            self._is_ending = True
            self._changed.notify()
        self._thread.join(_FLUSH_TIMEOUT)

    def _take(self) -> bytearray:
        with self._changed:
            self._changed.wait_for(lambda: self._queued or self._dropped or self._is_ending)
            data, self._queued = self._queued, bytearray()
            dropped, self._dropped = self._dropped, 0
        if dropped:
            data += f"mcp-trio: dropped {dropped:,} bytes of unread standard error\n".encode()
        return data

    def _pump(self) -> None:
        while data := self._take():
            while data:
                try:
                    del data[: os.write(_STDERR, data)]
                except BlockingIOError:  # The host has made the pipe non-blocking.
                    time.sleep(_RETRY_INTERVAL)
                except OSError:  # There is nowhere left to complain.
                    break


@contextmanager
def queued_stderr() -> Iterator[None]:
    """Put a queue behind `sys.stderr`, unless that is a terminal."""
    if sys.stderr is None or is_terminal(sys.stderr):
        yield
        return
    queue: Any = _Queue()
    stream = io.TextIOWrapper(queue, sys.stderr.encoding, "backslashreplace", write_through=True)
    try:
        with redirect_stderr(stream):
            yield
    finally:
        queue.finish()

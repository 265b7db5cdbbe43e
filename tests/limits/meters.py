"""Measures of CPU time and memory that a busy machine does not distort."""

import time
import tracemalloc
from contextlib import contextmanager

import trio

MIB = 2**20
#: Three times the bound in the manual, in seconds of CPU, so that a slow machine passes too.
GENEROUS = 0.75


class LongestTurn(trio.abc.Instrument):
    """The most CPU time that passed between two of the event loop's polls for I/O."""

    def __init__(self):
        self.seconds = 0
        self._began = time.thread_time()

    def __enter__(self):
        trio.lowlevel.add_instrument(self)
        return self

    def __exit__(self, *_):
        self.before_io_wait(0)
        trio.lowlevel.remove_instrument(self)

    def before_io_wait(self, timeout):
        now = time.thread_time()
        self.seconds, self._began = max(self.seconds, now - self._began), now


@contextmanager
def memory_under(limit):
    """Fail if the block's allocations ever add up to ``limit`` bytes."""
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < limit, f"{peak / MIB:.0f} MiB"

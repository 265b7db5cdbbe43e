"""Limits how often each caller may call tools."""

import math

import trio

from .._errors import RemoteError
from .identity import Identity, principal

RATE_LIMITED = -31429  # refused before it ran; outside the range that the protocol reserves

_MAX_CALLERS = 100_000
_MINUTE = 60


class RateLimit:
    """A token bucket for each caller, which holds a minute's calls and refills evenly."""

    def __init__(self, calls_per_minute: int) -> None:
        self._calls = calls_per_minute
        #: The calls that each caller has left, and when; the least recent caller first.
        self._left: dict[tuple[str | None, ...], tuple[float, float]] = {}

    def charge(self, identity: Identity | None) -> None:
        """Raises `RemoteError`."""
        caller, now = tuple(principal(identity)), trio.current_time()
        left, then = self._left.pop(caller, (self._calls, now))
        left = min(self._calls, left + (now - then) * self._calls / _MINUTE)
        self._left[caller] = left - (left >= 1), now
        if len(self._left) > _MAX_CALLERS:
            del self._left[next(iter(self._left))]
        if left < 1:
            wait = math.ceil((1 - left) * _MINUTE / self._calls)
            problem = f"over max_calls_per_minute ({self._calls:,}); try again in {wait} s"
            raise RemoteError(RATE_LIMITED, problem, {"retryAfter": wait})

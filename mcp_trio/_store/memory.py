"""The default store, which lives and ends with one ``serve_*`` call."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import attrs
import trio

from .._wire.jsonrpc import Json
from .base import MINUTE, Receiver, Store, StoreConnection

_MAX_BUCKETS = 100_000


@attrs.define
class _Contents:
    """All that the replicas of one server share."""

    #: Each value with its time of expiry, in the order in which those times were set.
    values: OrderedDict[str, tuple[bytes, float]] = attrs.Factory(OrderedDict)
    #: The tokens that each bucket had left, and when; the least recently used first.
    buckets: OrderedDict[str, tuple[float, float]] = attrs.Factory(OrderedDict)
    receivers: list[Receiver] = attrs.Factory(list)


class MemoryStore(Store):
    """A store in this process, for one ``trio.run``."""

    def __init__(self) -> None:
        self._servers: defaultdict[str, _Contents] = defaultdict(_Contents)

    @asynccontextmanager
    async def _connect(
        self, server_name: str, receiver: Receiver
    ) -> AsyncIterator[StoreConnection]:
        contents = self._servers[server_name]
        contents.receivers.append(receiver)
        try:
            yield _MemoryConnection(contents, receiver)
        finally:
            contents.receivers.remove(receiver)


class _MemoryConnection(StoreConnection):
    """The connection to a `MemoryStore`. It never waits, so it has no checkpoints either."""

    def __init__(self, contents: _Contents, receiver: Receiver) -> None:
        self._contents = contents
        self._receiver = receiver

    def _live_entry(self, key: str) -> tuple[bytes | None, float]:
        values, now = self._contents.values, trio.current_time()
        while values and next(iter(values.values()))[1] <= now:
            values.popitem(last=False)
        value, expiry = values.get(key, (None, -math.inf))
        return value if expiry > now else None, expiry

    async def get(self, key: str) -> bytes | None:
        return self._live_entry(key)[0]

    async def swap(
        self, key: str, old: bytes | None, new: bytes | None, ttl: float | None = None
    ) -> bool:
        values = self._contents.values
        present, expiry = self._live_entry(key)
        if present != old:
            return False
        if new is None or ttl is not None:
            values.pop(key, None)
        if new is not None:
            values[key] = new, expiry if ttl is None else trio.current_time() + ttl
        return True

    async def charge(self, key: str, per_minute: int) -> float:
        buckets, now = self._contents.buckets, trio.current_time()
        left, then = buckets.pop(key, (per_minute, now))
        left = min(per_minute, left + (now - then) * per_minute / MINUTE)
        buckets[key] = left - (left >= 1), now
        if len(buckets) > _MAX_BUCKETS:
            buckets.popitem(last=False)
        return max(0, (1 - left) * MINUTE / per_minute)

    def publish(self, message: Json) -> None:
        for receiver in self._contents.receivers:
            if receiver is not self._receiver:
                receiver.on_message(message)

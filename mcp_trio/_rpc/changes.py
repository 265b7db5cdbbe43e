"""Change notifications on their way to one listener."""

from collections.abc import Iterable

import trio

from .._wire import codec
from .._wire.jsonrpc import Json
from .._wire.methods import RESOURCE_UPDATED
from .._wire.uri_templates import MAX_URI_LENGTH
from .call import invalid_params

MAX_WATCHED_URIS = 10_000
MAX_RELAYED = 10_000


class ChangeSubscription:
    """The changes that one listener wants, and has yet to be sent.

    A change that is still waiting absorbs its repeats, so a slow listener costs nothing.
    """

    def __init__(self, methods: Iterable[str]) -> None:
        self.uris: set[str] = set()
        self._methods = frozenset(methods)
        self._waiting: dict[tuple[str, object], Json] = {}
        self._reader = trio.lowlevel.ParkingLot()
        self._closed = False

    def watch(self, uri: str) -> None:
        if len(self.uris) >= MAX_WATCHED_URIS or len(uri) > MAX_URI_LENGTH:
            raise invalid_params(
                f"a listener may watch {MAX_WATCHED_URIS:,} URIs of {MAX_URI_LENGTH:,} characters"
            )
        self.uris.add(uri)

    def unwatch(self, uri: str) -> None:
        self.uris.discard(uri)
        self._waiting.pop((RESOURCE_UPDATED, uri), None)

    def offer(self, method: str, uri: str | None) -> None:
        if method in self._methods or uri in self.uris:
            self._waiting[method, uri] = {} if uri is None else {"uri": uri}
            self._reader.unpark_all()

    def relay(self, method: str, params: Json) -> None:
        """Queue another server's notification as it is. If too many wait, the oldest makes way."""
        self._waiting.pop(key := (method, codec.encode(params)), None)
        self._waiting[key] = params
        if len(self._waiting) > MAX_WATCHED_URIS + MAX_RELAYED:
            del self._waiting[next(iter(self._waiting))]
        self._reader.unpark_all()

    def close(self) -> None:
        self._closed = True
        self._reader.unpark_all()

    async def next(self) -> tuple[str, Json] | None:
        """Return a notification's method and params, or None once closed and empty."""
        await trio.lowlevel.checkpoint()
        while not self._waiting:
            if self._closed:
                return None
            await self._reader.park()
        key = next(iter(self._waiting))
        return key[0], self._waiting.pop(key)

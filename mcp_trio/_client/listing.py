"""Collects the pages of a list, within bounds on what a server can make us keep."""

import hashlib
from typing import Generic, TypeVar

import trio

from .. import types
from .._errors import ProtocolError
from .._log import FloodLog, log
from .._text import excerpt
from .._wire import methods
from .._wire.codec import footprint, memory_budget
from .._wire.jsonrpc import Json
from ..types._model import read_tolerantly

_M = TypeVar("_M", bound=types.Model)

MAX_PAGES = 100_000
MAX_ITEMS = 1_000_000
MAX_MALFORMED = 10_000
_ITEMS_PER_TURN = 2_000


class Listing(Generic[_M]):
    """The items of all the pages of one list."""

    def __init__(self, kind: type[_M], method: str, max_message_size: int) -> None:
        facts = methods.facts(method).listing
        assert facts is not None
        #: Seconds for which the server says that this stays fresh, if it says.
        self.ttl: float | None = None
        self._kind = kind
        self._method = method
        self._facts = facts
        self._items: dict[str, _M] = {}
        self._cursors: set[bytes] = set()
        self._size = 0
        self._max_size = memory_budget(max_message_size)
        self._malformed = 0
        self._log = FloodLog()

    @property
    def items(self) -> list[_M]:
        return list(self._items.values())

    async def add(self, page: methods.Page) -> Json | None:
        """Take in a page, and return the params for the next, if any. Raises `ProtocolError`."""
        key = self._facts.key
        if not isinstance(entries := page.extra.get(key) or [], list):
            raise ProtocolError(f"the reply to {self._method} is malformed: {key} is not an array")
        for start in range(0, len(entries), _ITEMS_PER_TURN):
            if start:
                await trio.lowlevel.checkpoint()
            some = entries[start : start + _ITEMS_PER_TURN]
            for entry in some:
                self._add_item(entry)
            if page.next_cursor is not None:  # The last page is bounded as any message is.
                self._size += footprint(some)
        if page.ttl_ms is not None:
            ttl = min(max(0, page.ttl_ms), 2**53) / 1000
            self.ttl = ttl if self.ttl is None else min(ttl, self.ttl)
        return None if page.next_cursor is None else self._follow(page.next_cursor)

    def _add_item(self, entry: object) -> None:
        try:
            item = read_tolerantly(self._kind, entry, self._log)
        except ValueError as error:
            self._malformed += 1
            if self._malformed == 1:
                shown = excerpt(str(entry))
                log.warning("left out one of the %s: %s: %s", self._facts.key, error, shown)
            elif self._malformed > MAX_MALFORMED:
                problem = f"{self._method} has over {MAX_MALFORMED:,} malformed items: {error}"
                raise ProtocolError(problem) from None
        else:
            self._items.setdefault(getattr(item, self._facts.identity), item)

    def _follow(self, cursor: str) -> Json | None:
        digest = hashlib.sha256(cursor.encode(errors="surrogatepass")).digest()
        if digest in self._cursors:  # The list would go round in a circle.
            return None
        self._cursors.add(digest)
        if (
            len(self._cursors) >= MAX_PAGES
            or len(self._items) > MAX_ITEMS
            or self._size > self._max_size
        ):
            raise ProtocolError(
                f"{self._method} goes on past {MAX_PAGES:,} pages, {MAX_ITEMS:,} items"
                f" or {self._max_size >> 20} MiB"
            )
        return {"cursor": cursor}

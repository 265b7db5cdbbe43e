"""Server-sent events, as the WHATWG standard defines them, read from bytes."""

import attrs

from .codec import too_large

KEEP_ALIVE = b":\n\n"

_BOM = b"\xef\xbb\xbf"
_FIELD_ROOM = 1024  # what a line may have beside a message of the largest size


def encode(frame: bytes) -> bytes:
    return b"".join((b"event: message\ndata: ", frame, b"\n\n"))


@attrs.define
class Event:
    """One event of a stream: its type, and its data lines joined by LF."""

    name: bytes
    data: bytes


class EventParser:
    """The parser of one stream, which may go on over several connections.

    Attributes:
        last_id: The id of the last whole event, or empty.
        retry: The seconds that the server wants us to wait before we come back, if it said.
    """

    def __init__(self, limit: int) -> None:
        self.last_id = b""
        self.retry: float | None = None
        self._limit = limit
        self.restart()

    def restart(self) -> None:
        """Forget the unfinished event of a connection that has ended."""
        self._unfinished = bytearray()
        self._after_cr = False
        self._first_line = True
        self._id = self.last_id
        self._name = b""
        self._data = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        """Return the events that ``chunk`` completes. Raises `LimitError`."""
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        # Unlike that of str, the splitlines of bytes knows only CR, LF and CRLF.
        lines = chunk.splitlines() if b"\n" in chunk or b"\r" in chunk else [chunk]
        rest = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
        if lines and self._unfinished:
            lines[0] = b"".join((self._unfinished, lines[0]))
            self._unfinished.clear()
        self._unfinished += rest
        events = [event for line in lines if (event := self._read_line(line))]
        if len(self._unfinished) + len(self._data) > self._limit + _FIELD_ROOM:
            raise too_large(self._limit)
        return events

    def _read_line(self, line: bytes) -> Event | None:
        if self._first_line:
            self._first_line = False
            line = line.removeprefix(_BOM)
        if not line:
            return self._dispatch()
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data += value
            if len(self._data) > self._limit:
                raise too_large(self._limit)
            self._data += b"\n"
        elif field == b"event":
            self._name = value
        elif field == b"id" and b"\0" not in value:
            self._id = value
        elif field == b"retry" and value.isdigit():
            self.retry = float(value) / 1000
        return None

    def _dispatch(self) -> Event | None:
        self.last_id = self._id
        name, data = self._name, self._data
        self._name, self._data = b"", bytearray()
        if not data:
            return None
        del data[-1]
        return Event(name or b"message", bytes(data))

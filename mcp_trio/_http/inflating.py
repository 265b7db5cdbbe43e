"""Undoes a response's Content-Encoding in bounded pieces. We ask for none, but gateways add it."""

import zlib
from collections.abc import Awaitable, Callable

import trio

from .._errors import ProtocolError

_PIECE = 256 * 1024
_MAX_LAYERS = 5
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_OR_ZLIB, _RAW_DEFLATE = 47, -15  # values of zlib's ``wbits``
_SUPPORTED = ("gzip", "x-gzip", "deflate")
_UNSUPPORTED = ("br", "zstd", "compress", "x-compress")

#: Returns the next piece of a body, or ``b""`` at its end.
Source = Callable[[], Awaitable[bytes]]


def inflated(source: Source, content_encoding: str) -> Source:
    """Return the plain body's source. A name that is no compression, like utf-8, is ignored."""
    names = [name.strip() for name in content_encoding.lower().split(",")]
    layers = [name for name in reversed(names) if name in _SUPPORTED + _UNSUPPORTED]
    if len(layers) > _MAX_LAYERS:
        layers = [f"of {len(layers)} layers"]
    for name in layers:
        source = _Inflater(source, name).read_some
    return source


class _Inflater:
    """One layer of compression: gzip in any number of members, or zlib, or raw deflate."""

    def __init__(self, source: Source, name: str) -> None:
        self._source = source
        self._name = name
        self._input = b""
        self._zlib: zlib._Decompress | None = None

    async def read_some(self) -> bytes:
        while True:
            await trio.lowlevel.checkpoint()
            if (self._zlib is None or self._zlib.eof) and not await self._begin_member():
                return b""
            assert self._zlib is not None
            try:
                piece = self._zlib.decompress(self._input, _PIECE)
            except zlib.error:
                raise ProtocolError(
                    f"the reply says Content-Encoding: {self._name}, but its body is not that"
                ) from None
            self._input = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            if piece:
                return piece
            if not self._zlib.eof and not await self._read_more():
                return b""

    async def _read_more(self) -> bool:
        self._input += (more := await self._source())
        return bool(more)

    async def _begin_member(self) -> bool:
        """Choose the format by the first two bytes. Return false at the end of the body."""
        while len(self._input) < 2 and await self._read_more():
            pass
        start = self._input[:2]
        if not start or (self._zlib is not None and start != _GZIP_MAGIC):
            return False  # Padding may follow the last member.
        if self._name not in _SUPPORTED:
            raise ProtocolError(
                f"the reply has a Content-Encoding {self._name}, which we did not ask for and"
                " cannot undo; turn that compression off in the server or its gateway"
            )
        is_zlib = start[0] & 0x0F == zlib.DEFLATED and int.from_bytes(start) % 31 == 0
        is_raw = self._name == "deflate" and not is_zlib and start != _GZIP_MAGIC
        self._zlib = zlib.decompressobj(_RAW_DEFLATE if is_raw else _GZIP_OR_ZLIB)
        return True

"""An HTTP response: its body in bounded pieces."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

import httpx
import trio

from .._errors import McpError, ProtocolError
from .._text import excerpt
from .._wire.codec import too_large
from .client_connection import HttpConnection

_PIECE = 256 * 1024
_MAX_ERROR_BODY = 1024 * 1024
_ERROR_BODY_TIMEOUT = 1


class Reply:
    """An HTTP response whose head has arrived.

    Use it in a ``with`` block: leaving before the body's end aborts the request.
    """

    def __init__(
        self,
        status: int,
        raw_headers: Iterable[tuple[bytes, bytes]],
        body: HttpConnection | bytes,
    ) -> None:
        self.status = status
        self.raw_headers = list(raw_headers)
        self.headers = {k.decode().lower(): v.decode("latin-1") for k, v in self.raw_headers}
        self.media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        self._connection = body if isinstance(body, HttpConnection) else None
        self._ready = body if isinstance(body, bytes) else b""
        self._encoding = self.headers.get("content-encoding", "").lower() or "identity"
        # We ask for no compression, but some gateways apply it anyway. 47: gzip or zlib.
        self._inflater = zlib.decompressobj(47) if self._encoding != "identity" else None

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_event_stream(self) -> bool:
        return self.ok and self.media_type == "text/event-stream"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def finish(self) -> None:
        """Say that the rest of the body is of no interest, and the connection may be used again."""
        if connection := self._connection:
            self._connection = None
            connection.release()

    async def read_some(self) -> bytes:
        """Return the next piece of the body, or ``b""`` at its end."""
        if ready := self._ready:
            self._ready = b""
            return ready
        while self._connection is not None:
            if (inflater := self._inflater) and inflater.unconsumed_tail and not inflater.eof:
                await trio.lowlevel.checkpoint()
                data = inflater.unconsumed_tail
            elif not (data := await self._connection.receive_body()):
                self.finish()
            if piece := data if self._inflater is None else self._inflate(data):
                return piece
        return b""

    def _inflate(self, data: bytes) -> bytes:
        assert self._inflater is not None
        if self._inflater.eof:
            return b""
        try:
            return self._inflater.decompress(data, _PIECE)
        except zlib.error:
            encoding = excerpt(self._encoding)
            raise ProtocolError(f"could not undo the Content-Encoding {encoding}") from None

    async def read(self, limit: int) -> bytes:
        pieces, size = [], 0
        while piece := await self.read_some():
            pieces.append(piece)
            if (size := size + len(piece)) > limit:
                raise ProtocolError(str(too_large(limit)))
        return b"".join(pieces)

    async def buffer(self, limit: int) -> bytes:
        """Return the body, and keep it to be read again. That of an error may be cut short."""
        if self.ok:
            self._ready = await self.read(limit)
        else:
            start = bytearray()
            with trio.move_on_after(_ERROR_BODY_TIMEOUT), suppress(McpError):
                while len(start) < _MAX_ERROR_BODY and (piece := await self.read_some()):
                    start += piece
            self.close()
            self._ready = bytes(start)
        return self._ready

    async def error_body(self) -> bytes:
        """Return as much of the body as an error message may need."""
        return await self.buffer(_MAX_ERROR_BODY)

    def redact(self, secret: bytes) -> None:
        """Take out of a buffered body what the peer should not have echoed."""
        self._ready = self._ready.replace(secret, b"[secret]")

    def as_httpx(self, request: httpx.Request, body: bytes) -> httpx.Response:
        headers = [pair for pair in self.raw_headers if pair[0].lower() != b"content-encoding"]
        return httpx.Response(self.status, headers=headers, content=body, request=request)

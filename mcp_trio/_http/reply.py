"""An HTTP response: its body in bounded pieces."""

import io
from contextlib import suppress
from typing import Self

import httpx
import trio

from .._errors import McpError, ProtocolError
from .._wire.codec import too_large
from .client_connection import HttpConnection
from .inflating import Source, inflated
from .parser import Head
from .routes import Route

_MAX_ERROR_BODY = 1024 * 1024
_ERROR_BODY_TIMEOUT = 1


class Reply:
    """An HTTP response whose head has arrived.

    Use it in a ``with`` block: leaving before the body's end aborts the request.
    """

    def __init__(
        self, head: Head, body: HttpConnection | bytes, url: httpx.URL, route: Route
    ) -> None:
        self.status = head.status
        self.headers = head.headers
        self.media_type = head.headers.get("content-type", "").partition(";")[0].strip().lower()
        #: What was asked for, and by which way. An error names both.
        self.url, self.route = url, route
        #: Whether auth has already sent the request again, in answer to an earlier reply.
        self.follows_challenge = False
        self._fields = head.fields
        self._connection = body if isinstance(body, HttpConnection) else None
        self._ready = body if isinstance(body, bytes) else b""
        self._source: Source | None = None
        if self._connection is not None:
            self._source = self._connection.receive_body
            if encoding := head.headers.get("content-encoding"):
                self._source = inflated(self._source, encoding)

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
        if self._connection is None or self._source is None:
            return b""
        if not (piece := await self._source()):
            self.finish()
        return piece

    async def read(self, limit: int) -> bytes:
        body = io.BytesIO()  # A list of tiny chunks would take twenty times their size.
        while piece := await self.read_some():
            if body.tell() + len(piece) > limit:
                raise ProtocolError(str(too_large(limit)))
            body.write(piece)
        return body.getvalue()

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
        headers = [pair for pair in self._fields if pair[0].lower() != b"content-encoding"]
        return httpx.Response(self.status, headers=headers, content=body, request=request)

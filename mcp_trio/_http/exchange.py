"""One HTTP request and its response, apart from how they travel."""

import abc
from collections.abc import Iterable, Mapping

from .._errors import RemoteError
from .._wire import jsonrpc
from .._wire.jsonrpc import INVALID_REQUEST, Id, Response

JSON = {"content-type": "application/json"}
RETRY_SOON = {"retry-after": "1"}

Headers = Mapping[str, str]


class Exchange(abc.ABC):
    """Its task is cancelled when the client leaves. Writes raise `trio.BrokenResourceError`."""

    method = ""
    path = ""
    #: What a surrounding application has taken off the front of `path`, if anything.
    root_path = ""
    #: By lower-case name; repeats are joined by commas.
    headers: dict[str, str]
    #: Added to whichever response is sent.
    reply_headers: dict[str, str]

    def _take_headers(self, raw: Iterable[tuple[bytes, bytes]]) -> None:
        headers: dict[str, str] = {}
        self.headers = headers
        self.reply_headers = {}
        for raw_name, raw_value in raw:
            name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value

    @abc.abstractmethod
    async def read_some(self, deadline: float) -> bytes:
        """Return the next piece of the body, or ``b""`` at its end. Raises `Rejection`."""

    @abc.abstractmethod
    async def respond(self, status: int, headers: Headers, body: bytes = b"") -> None:
        """Send a whole response."""

    @abc.abstractmethod
    async def begin_stream(self, headers: Headers) -> None:
        """Begin a 200 response. Its head may wait for the first `stream`."""

    @abc.abstractmethod
    async def stream(self, data: bytes, *, last: bool) -> None:
        """Send more of that response."""


class Rejection(Exception):  # noqa: N818 - `EarlyAnswer` is no error
    """Ends a request before it reaches a handler."""

    def __init__(
        self,
        status: int,
        problem: str,
        headers: Headers | None = None,
        *,
        code: int = INVALID_REQUEST,
        request_id: Id | None = None,
    ) -> None:
        self.status = status
        self.headers = {**JSON, **(headers or {})}
        self.body = jsonrpc.encode(Response(request_id, RemoteError(code, problem)))

    async def send(self, exchange: Exchange) -> None:
        await exchange.respond(self.status, self.headers, self.body)


class EarlyAnswer(Rejection):
    """A success that is no business of the endpoint's: metadata, or a CORS preflight."""

    def __init__(self, status: int, headers: Headers, body: bytes = b"") -> None:
        self.status, self.headers, self.body = status, dict(headers), body


def too_slow() -> Rejection:
    return Rejection(408, "the request did not arrive in time")

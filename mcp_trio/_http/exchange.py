"""One HTTP request and its response, apart from how they travel."""

import abc
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

Headers = Mapping[str, str]


class Exchange(abc.ABC):
    """One request and its response.

    Its task is cancelled when the client leaves. Writes raise `trio.BrokenResourceError`.
    """

    method = ""
    path = ""
    #: What a surrounding application has taken off the front of `path`, if anything.
    root_path = ""
    #: By lower-case name; repeats are joined by commas.
    headers: dict[str, str]
    #: Added to whichever response is sent.
    reply_headers: dict[str, str]
    #: For an access log: the status once it is sent, and what the request turned out to be.
    status: int | None = None
    summary = ""

    @abc.abstractmethod
    def client_address(self) -> str | None:
        """Return the IP address that the request came from, if that is known."""

    @abc.abstractmethod
    async def read_some(self, deadline: float) -> bytes:
        """Return the next piece of the body, or ``b""`` at its end. Raises `HttpError`."""

    @abc.abstractmethod
    async def respond(self, status: int, headers: Headers, body: bytes = b"") -> None:
        """Send a whole response."""

    def start_response(
        self, status: int, headers: Headers, body: bytes
    ) -> Callable[[], Awaitable[None]]:
        """From any task, send as much of a response as goes at once. Return what finishes it."""
        return partial(self.respond, status, headers, body)

    @abc.abstractmethod
    async def begin_stream(self, headers: Headers) -> None:
        """Begin a 200 response. Its head may wait for the first `stream`."""

    @abc.abstractmethod
    async def stream(self, data: bytes, *, last: bool) -> None:
        """Send more of that response."""


class HttpError(Exception):
    """A reason to end a request with this status, instead of serving it."""

    def __init__(self, status: int, problem: str, headers: Headers | None = None) -> None:
        super().__init__(status, problem)
        self.status = status
        self.problem = problem
        self.headers = headers or {}


def too_slow() -> HttpError:
    return HttpError(408, "the request did not arrive in time")

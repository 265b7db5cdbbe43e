"""One request that is being served, and what a transport lends it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar, get_args

import attrs

from .. import types
from .._errors import RemoteError
from .._wire import jsonrpc
from .._wire.jsonrpc import INVALID_PARAMS, Json, Notification, Request, Response
from .identity import Identity

if TYPE_CHECKING:
    from .running import RunningServer

_M = TypeVar("_M", bound=types.Model)

LOG_LEVELS: tuple[str, ...] = get_args(types.LoggingLevel)


class Responder(Protocol):
    """Where the messages about a request go."""

    async def send(self, frame: bytes) -> bool:
        """Send a message ahead of the reply; false if it has nowhere to go. Safe to cancel."""

    def send_nowait(self, frame: bytes) -> None:
        """Send a message of which there are few."""

    def reply(self, response: Response | list[Response] | None) -> None:
        """End the exchange, without waiting. A cancelled request gets no response."""


@attrs.define
class Peer:
    """What a client has said of itself: with this request, or once for its session."""

    revision: str
    info: object
    capabilities: Json
    log_level: str | None


@attrs.define
class Call:
    running: "RunningServer"
    request: Request
    peer: Peer
    identity: Identity | None
    responder: Responder
    #: What the client has answered so far, by key.
    answers: Json = attrs.Factory(dict)
    progress: float | None = None
    #: Replied to or cancelled, after which nothing more may be sent.
    over: bool = False
    #: Whether it should end soon; and how to tell it so, if it would never end by itself.
    draining: bool = False
    drain: Callable[[], None] | None = None

    async def notify(self, method: str, params: Json) -> None:
        if not self.over:
            await self.responder.send(jsonrpc.encode(Notification(method, params)))


def invalid_params(problem: str, data: object = None) -> RemoteError:
    return RemoteError(INVALID_PARAMS, problem, data)


def read_params(cls: type[_M], params: object) -> _M:
    try:
        return cls.from_wire(params)
    except ValueError as error:
        raise invalid_params(f"invalid params: {error}") from None

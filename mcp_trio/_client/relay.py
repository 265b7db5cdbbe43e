"""What a client needs from a proxy that speaks through it for other clients."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from .._transports.client.base import Signal
from .._wire.jsonrpc import Json, Notification


class Relay(Protocol):
    """A stand-in for the application, which takes a server's messages as they are.

    A client that has one sends a request's ``_meta`` as it was given, and returns a result that
    asks for input without answering it. Its callbacks are not used.

    The methods must neither wait nor raise. They run in the task that read the message, which on
    HTTP is the task of the request whose stream carried it.
    """

    @property
    def introduction(self) -> Json:
        """The params of ``initialize``. A ``protocolVersion`` among them is offered first."""

    @property
    def log_level(self) -> str | None:
        """The level to set after a handshake, if any."""

    def pass_on(self, news: Notification | Signal) -> None:
        """Take what belongs to no subscription."""

    def answerer(self, method: str, params: Json) -> Callable[[], Awaitable[Json]]:
        """Return the function that gets the answer to a request which has just arrived."""

"""Matches replies to the requests that we have sent, on either side."""

from typing import TypeVar

from .._scopes.timers import Sleeper
from .._wire import jsonrpc
from .._wire.jsonrpc import Response


class Pending(Sleeper):
    """A request that awaits its reply. One task sleeps on it, and nobody waits for that task."""

    __slots__ = ("response",)

    def __init__(self) -> None:
        self._task = None
        self.response: Response | None = None


_P = TypeVar("_P", bound=Pending)


class PendingRequests(dict[int | None, _P]):
    """The requests that a peer still owes a reply, by the integer ids that we gave them."""

    def settle(self, response: Response) -> bool:
        """Hand a reply to whoever waits for it, and return whether anybody did."""
        if (pending := self.pop(jsonrpc.own_id(response.id), None)) is None:
            return False
        pending.response = response
        pending.wake()
        return True

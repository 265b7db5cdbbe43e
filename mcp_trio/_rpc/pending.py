"""Matches replies to the requests that we have sent, on either side."""

from typing import TypeVar

import trio

from .._wire import jsonrpc
from .._wire.jsonrpc import Response


class Pending:
    """A request that awaits its reply. One task sleeps on it, and nobody waits for that task."""

    __slots__ = ("_sleeper", "response")

    def __init__(self) -> None:
        self.response: Response | None = None
        self._sleeper: trio.lowlevel.Task | None = None

    @trio.lowlevel.enable_ki_protection
    async def sleep(self) -> None:
        """Wait for `wake`. This is a cheaper `trio.Event`, which can be used again."""
        self._sleeper = trio.lowlevel.current_task()
        await trio.lowlevel.wait_task_rescheduled(self._abort_sleep)

    def _abort_sleep(self, _: object) -> trio.lowlevel.Abort:
        self._sleeper = None
        return trio.lowlevel.Abort.SUCCEEDED

    def wake(self) -> None:
        if self._sleeper is not None:
            trio.lowlevel.reschedule(self._sleeper)
            self._sleeper = None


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

"""The requests that one upstream server is working on, and whose they are."""

from collections.abc import Callable

import attrs
import trio

from .._rpc.connection import ServerCall
from .._wire import revisions
from .._wire.jsonrpc import meta_of
from .downstream import Downstream
from .suspension import Suspension

#: Seconds for which a server may still speak of a request that was cancelled. A stateless one must
#: stop at once, so only what was already on its way can come.
AFTERMATH = 30
STATELESS_AFTERMATH = 1


@attrs.define(eq=False)
class Flight:
    """One request at an upstream server."""

    #: The caller's request. A stateless caller sends a new one after each question.
    call: ServerCall
    downstream: Downstream | None
    #: What stands for the caller's progress token upstream, where tokens of all callers meet.
    token: str | None = None
    suspension: Suspension | None = None
    caller: object = attrs.field(
        init=False, default=attrs.Factory(lambda self: self.call.connection, takes_self=True)
    )

    @property
    def callers_token(self) -> object:
        return meta_of(self.call.params).get(revisions.PROGRESS_TOKEN)


class Flights:
    """The open requests of one upstream server, by the task that sent each.

    Logs, and questions before 2026, do not say which request they belong to. On HTTP their stream
    tells. On a duplex channel all that we can know is who has a request open.
    """

    def __init__(self) -> None:
        self.by_task: dict[trio.lowlevel.Task, Flight] = {}
        self._quiet_from = 0.0
        #: Whose cancelled requests the server may still be running; None if those of several.
        self._canceller: object = None

    def note_cancelled(self, flight: Flight, *, stateless: bool) -> None:
        now = trio.current_time()
        is_alone = now >= self._quiet_from or self._canceller is flight.caller
        self._canceller = flight.caller if is_alone else None
        self._quiet_from = now + (STATELESS_AFTERMATH if stateless else AFTERMATH)

    def forget_cancelled(self) -> None:
        self._quiet_from = 0.0

    def suspects(self, is_shared: bool, could_cause: Callable[[Flight], bool]) -> list[Flight]:
        """Return the requests that may have caused the message being read, newest first.

        They are all one caller's. If that cannot be said, the list is empty.
        """
        if (carrier := self.by_task.get(trio.lowlevel.current_task())) is not None:
            return [carrier]
        flights = [flight for flight in reversed(self.by_task.values()) if could_cause(flight)]
        if is_shared:
            callers = {flight.caller for flight in flights}
            if trio.current_time() < self._quiet_from:
                callers.add(self._canceller)
            if len(callers) > 1:
                return []
        return flights

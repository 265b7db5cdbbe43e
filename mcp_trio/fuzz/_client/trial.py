"""What the steps of one trial share."""

from collections.abc import Callable, Iterable

import attrs
import trio

from ...testing._faulty.fake_server import FakeServer, Received
from ...testing._wires import Network
from .._harness import LeakChecks
from .._trial import Trial
from .driver import Driver, Order


@attrs.define(eq=False)
class Call:
    """A request that the client was told to make, with the text that identifies it."""

    order: Order
    text: str
    cancelled: bool = False


@attrs.define(eq=False)
class Pair:
    """One client, and the server that it has to itself."""

    fake: FakeServer
    #: Whether the server has done nothing wrong so far.
    sound: bool
    connect: Order = attrs.field(init=False)
    #: What is in the command line of this server's processes, and of no other.
    mark: str = ""
    closing: Order | None = None
    calls: list[Call] = attrs.Factory(list)
    texts: set[str] = attrs.Factory(set)

    @property
    def is_over(self) -> bool:
        return self.closing is not None or self.connect.outcome not in (None, "ok")

    @property
    def is_owed_service(self) -> bool:
        return self.sound and not self.is_over

    @property
    def is_served(self) -> bool:
        return any(wire.is_open and not wire.half_closed for wire in self.fake.wires)

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self.fake.processes]

    def received(self, call: Call) -> Received | None:
        found = (r for r in reversed(self.fake.received) if r.text == call.text)
        return next(found, None) if call.order.op == "call" else None


@attrs.define(eq=False)
class ClientTrial:
    """The state that the steps of one trial of a client share."""

    trial: Trial
    driver: Driver
    nursery: trio.Nursery
    network: Network
    leaks: LeakChecks
    teardown_limit: float
    pairs: list[Pair] = attrs.Factory(list)
    host_killed: bool = False
    #: Whether the client hangs in a way that is known already, so that no step can follow.
    stuck: bool = False

    @property
    def transport(self) -> str:
        return self.trial.scenario.transport

    @property
    def is_over(self) -> bool:
        return self.host_killed or self.stuck or bool(self.driver.ended)

    @property
    def current(self) -> Pair | None:
        return self.pairs[-1] if self.pairs and not self.pairs[-1].is_over else None

    def state(self) -> str:
        """Name the stage of its life that the client is in."""
        if (pair := self.current) is None:
            return "no connection"
        if pair.connect.outcome is None:
            return "connecting"
        if not pair.sound:
            return "server has failed"
        waiting = {call.order.op for call in pair.calls if call.order.outcome is None}
        return "call waiting" if "call" in waiting else "stream open" if waiting else "idle"

    def order(
        self, op: str, then: Callable[[Order], object] | None = None, **fields: object
    ) -> Order:
        def on_outcome(order: Order) -> None:
            detail = f": {order.text[:150]}" if order.outcome == "error" and order.text else ""
            self.trial.note("client", f"{order} ends: {order.outcome}{detail}")
            self.trial.check("one-outcome", [f"{order} ended twice"] * order.repeats)
            if then is not None and not order.repeats:
                then(order)

        order = self.driver.order(op, on_outcome, **fields)
        tool = f" ({fields['tool']})" if "tool" in fields else ""
        self.trial.note("client", f"begins {order}{tool}")
        return order

    def note_driver_ended(self) -> None:
        if not self.host_killed:
            self.trial.fail("stays-up", *self.driver.exit_evidence())

    def pending(self, orders: Iterable[Order]) -> list[str]:
        return [f"{o} has no outcome" for o in orders if o.outcome is None and not self.is_over]

    def time_to_tear_down(self, invariant: str) -> float:
        """Seconds to allow beyond the timeout. A hang that is known is not waited out again."""
        if invariant not in self.trial.ignored:
            # To cut a ladder of signals short would hide what goes wrong at its end.
            limit = self.teardown_limit
            return limit if self.transport == "stdio" else self.trial.allowance(limit)
        ladder = 5 if (invariant, self.transport) == ("teardown-time", "stdio") else 0.25
        return min(self.teardown_limit, ladder * self.trial.timeout)

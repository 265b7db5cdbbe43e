"""Our end of the line protocol by which a client is steered."""

import abc
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import attrs
import trio

from ..._log import log
from ..._os.streams import BROKEN
from ..._text import excerpt
from ..._transports.channel import LineChannel, Outbox
from ..._wire import codec
from .._outside import CannotFuzzError, ProcessView, SubjectProcess
from .._trial import Evidence

VERSION = 1

_START_TIMEOUT = 30
_PROBE_AFTER = 0.5
_WARN_AFTER = 2
# To a driver that is slow to start this is an order with no effect, and to a server a request.
_PROBE = {"id": 0, "op": "abort", "watch": [], "jsonrpc": "2.0", "method": "ping"}
_OUTCOMES = ("ok", "error", "cancelled")


@attrs.define(eq=False)
class Order:
    """An operation that we have told the driver to perform, and its outcome."""

    id: int
    op: str
    on_outcome: Callable[["Order"], object]
    outcome: str | None = None
    text: str = ""
    #: Which of the watched processes existed at the instant that it returned.
    alive: list[Any] = attrs.Factory(list)
    repeats: int = 0

    def __str__(self) -> str:
        return f"{self.op} #{self.id}"


class Driver(abc.ABC):
    """Our handle on a driver: it sends orders, and matches the reports to them."""

    view: ProcessView | None = None
    process: SubjectProcess | None = None
    in_process = False

    def __init__(self) -> None:
        self.greeting: dict[str, Any] = {}
        self.orders: dict[int, Order] = {}
        #: Why it is gone, if it is.
        self.ended: list[str] = []
        self.on_end: Callable[[], object] = lambda: None
        self._ids = itertools.count(1)

    @abc.abstractmethod
    def send(self, command: dict[str, Any]) -> None: ...

    @abc.abstractmethod
    async def stop(self) -> None: ...

    def exit_evidence(self) -> list[Evidence]:
        """Describe how it ended; nothing while it runs."""
        if self.ended and self.process is not None and self.process.has_ended:
            return self.process.exit_evidence()
        return list(self.ended)

    def kill(self) -> None:
        """Kill the client's process, which may be below a launcher; only where there is a view."""
        assert self.view is not None
        pid = self.greeting.get("pid")
        below = (ProcessView(p.pid, kept=False) for p in self.view.processes() if p.pid == pid)
        next(below, self.view).signal("SIGKILL")

    def order(self, op: str, on_outcome: Callable[[Order], object], **fields: Any) -> Order:
        order = Order(next(self._ids), op, on_outcome)
        self.orders[order.id] = order
        self.send({"id": order.id, "op": op, **fields})
        return order

    def take(self, report: dict[str, Any]) -> None:
        if "driver" in report and not self.greeting:
            self.greeting = report
        elif type(report.get("id")) is str and "outcome" in report:
            # Passed over, it would look like a client that hangs.
            for meant in [number for number in self.orders if str(number) == report["id"]]:
                text = "the driver gave the order's id as a string, not as a number"
                self.take({"id": meant, "outcome": "error", "text": text})
        elif type(report.get("id")) is int and (order := self.orders.get(report["id"])):
            if order.outcome is None:
                order.outcome = str(report.get("outcome"))
                order.text = "" if (said := report.get("text")) is None else str(said)
                order.alive = alive if isinstance(alive := report.get("alive"), list) else []
                if order.outcome not in _OUTCOMES:
                    order.text = f"the driver's outcome is not one of {', '.join(_OUTCOMES)}"
                    order.outcome = "error"
            else:
                order.repeats += 1
            order.on_outcome(order)


class ProgramDriver(Driver):
    """A driver that is a program of its own, spoken to on its stdin and stdout."""

    def __init__(self, process: SubjectProcess) -> None:
        super().__init__()
        self.view = process.view
        self.process = self._process = process
        #: What its answer to our greeting shows it to be, if that is no driver.
        self._impostor: str | None = None
        self._channel = LineChannel(process.child, codec.MAX_MESSAGE_SIZE)
        self._outbox = Outbox(self._channel)
        self._greeted = trio.Event()
        self._tasks = trio.CancelScope()

    @classmethod
    async def start(cls, command: tuple[str, ...], nursery: trio.Nursery) -> "ProgramDriver":
        driver = cls(await SubjectProcess.start(command, nursery))
        nursery.start_soon(driver._read)
        nursery.start_soon(driver._write)
        with trio.move_on_after(_START_TIMEOUT):
            with trio.move_on_after(_PROBE_AFTER):
                await driver._greeted.wait()
            if not driver._greeted.is_set():
                driver.send(_PROBE)
            with trio.move_on_after(_WARN_AFTER):
                await driver._greeted.wait()
            if not driver._greeted.is_set():
                log.warning("%s has not printed a driver's greeting yet; still waiting", command[0])
            await driver._greeted.wait()
        if problem := driver._fault_in_greeting():
            await driver.stop()
            raise CannotFuzzError(f"the driver {problem}")
        return driver

    def _fault_in_greeting(self) -> str | None:
        if self._impostor is not None:
            return f"is no driver: {self._impostor}"
        if not self.greeting and self.ended:
            return "\n  ".join(["ended before its greeting", *map(excerpt, self.ended)])
        if not self.greeting:
            wanted = f'{{"driver": {VERSION}, ...}}'
            return f"did not print and flush the line {wanted} within {_START_TIMEOUT} s"
        if (version := self.greeting["driver"]) != VERSION:
            return f"speaks version {excerpt(repr(version))} of the line protocol, not {VERSION}"
        for field in ("transports", "protocols"):
            if not isinstance(self.greeting.get(field), list):
                return f'has no list "{field}" in its greeting'
        return None

    def send(self, command: dict[str, Any]) -> None:
        self._outbox.put(codec.encode(command))

    async def stop(self) -> None:
        self.on_end = lambda: None
        self._tasks.cancel()
        await self._process.stop()

    async def _write(self) -> None:
        with self._tasks, suppress(*BROKEN):
            await self._outbox.run()

    async def _read(self) -> None:
        with suppress(trio.EndOfChannel, codec.LimitError, *BROKEN):
            while True:
                for line in await self._channel.receive():
                    try:
                        report = codec.decode(line)
                    except ValueError:
                        continue  # a library's own output
                    if isinstance(report, dict):
                        self.take(report)
                        if not self.greeting:
                            self._impostor = self._impostor or _unmask(report)
                    if self.greeting or self._impostor:
                        self._greeted.set()
        await trio.lowlevel.checkpoint()  # for the process's own task to note its end
        self.ended = self._process.describe_exit()
        self._greeted.set()
        self.on_end()


def _unmask(line: dict[str, Any]) -> str | None:
    """Say what a program is that prints this before any greeting."""
    if "jsonrpc" in line and "op" not in line:
        return "it speaks JSON-RPC. If it is a server, use `mcp-trio fuzz server`"
    if line.get("id") == _PROBE["id"]:
        return f'it answers without having printed the line {{"driver": {VERSION}, ...}}'
    return None

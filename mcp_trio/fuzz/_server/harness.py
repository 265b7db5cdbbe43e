"""Fuzzes a server: we are its clients."""

import random
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import trio

from ..._os.streams import BROKEN
from ..._scopes.nurseries import open_scope
from ..._text import excerpt, public_url
from ..._wire import headers as mcp_headers
from ..._wire.jsonrpc import Json
from ..._wire.revisions import STATELESS
from .._harness import Harness, LeakChecks
from .._invariants import GROWTH, INVARIANTS
from .._outside import (
    CannotFuzzError,
    ProcessView,
    SubjectLostError,
    SubjectProcess,
    command_target,
    is_running,
)
from .._scenario import Scenario, Step
from .._trial import Check, Trial, Violation
from .raw_client import RawClient, Sent
from .raw_duplex import Address, SocketClient, StdioClient
from .raw_http import HttpClient
from .steps import ACTIONS, ServerSteps
from .trial import QUICK, ToolCall, slowest

_START_TIMEOUT = 60
_FIRST_TIMEOUT = 5
_SLOW_CALL = 1.0
_LONGEST_BLOCKING_CALL = 30
_DYING = 0.2
_ENDINGS_IN_A_SCENARIO = 3
_SIGNS_OF_DEATH = {"keeps-answering", "stays-up", "session-ends"}
_TRANSPORTS = {"http": "http", "https": "http", "ws": "websocket", "wss": "websocket"}


class ServerHarness(Harness):
    """The harness for a server, which it starts if it has a command, and connects to."""

    actions = ACTIONS

    def __init__(
        self,
        nursery: trio.Nursery,
        teardown_limit: float,
        *,
        command: tuple[str, ...],
        address: Address | None,
        pid: int | None,
        calls: Sequence[ToolCall],
        protocols: Sequence[str],
    ) -> None:
        super().__init__(nursery, teardown_limit)
        scheme = address.url.partition(":")[0] if address else "stdio"
        self.transport = _TRANSPORTS.get(scheme, scheme)
        self._command = command
        self._address = address
        self._view = ProcessView(pid, kept=False) if pid else None
        self._calls = calls
        self._protocols = protocols
        self._process: SubjectProcess | None = None
        self._start_allowance: float = _START_TIMEOUT if address is None else 0
        self._may_be_lost = False
        self._param_headers: dict[str, mcp_headers.ParamHeaders] = {}

    async def prepare(self) -> None:
        if self._view is not None and not self._view.descriptors():
            raise CannotFuzzError(
                f"process {self._view.pid} does not exist, or is not ours to look at"
            )
        # An old server may ignore the stateless greeting; by then we know how long to wait.
        for protocol in sorted(self._protocols):
            await self._try_out(protocol)
        if not self.settings:
            raise CannotFuzzError("no handshake succeeded:\n  " + "\n  ".join(self.unchecked))
        if self._address is None:
            self.unchecked.append("sockets and descriptors: on stdio they end with the process")
        if self._address and not self._view:
            self.unchecked.append("sockets, descriptors and processes: give a command or --pid")
        if not self._calls:
            self.unchecked.append("tools: none is called unless named with --call")
        elif all(call.duration is not None and call.duration <= QUICK for call in self._calls):
            self.unchecked.append("cancelling a running tool: --call one that takes about 0.3 s")

    async def _try_out(self, protocol: str) -> None:
        trial = Trial(Scenario(self.transport, protocol, []), _FIRST_TIMEOUT)
        trial.ignored = INVARIANTS.keys() - {"keeps-answering", "stays-up"}
        try:
            async with self._open_steps(trial) as steps:
                began = trio.current_time()
                client = await steps.connect()
                if self._address is None:
                    self._start_allowance = 2 + 3 * (trio.current_time() - began)
                if protocol == STATELESS and not _offers(client.sent[1], protocol):
                    self.unchecked.append(f"protocol {protocol}: the server does not offer it")
                elif (self.transport, client.protocol) not in self.settings:
                    if not self.settings:
                        await self._warm_up(trial, client)
                    self.settings.append((self.transport, client.protocol))
                await client.leave()
                if isinstance(client, StdioClient):  # so that it may remove a lock file
                    await trial.until(lambda: client.process.child.returncode is not None, 1)
        except Violation:
            self.unchecked.append(f"protocol {protocol}: {'; '.join(trial.evidence)}")

    async def _warm_up(self, trial: Trial, client: RawClient) -> None:
        listing = await client.request("tools/list", {})
        await trial.until(lambda: listing.is_over or client.trouble, _FIRST_TIMEOUT)
        names = []
        with suppress(AttributeError, KeyError, TypeError):
            for tool in listing.response.outcome["tools"]:  # type: ignore[union-attr,index]
                names.append(str(tool["name"]))
                with suppress(ValueError):
                    self._param_headers[names[-1]] = mcp_headers.param_headers(tool["inputSchema"])
        for call in self._calls:
            sent = await _measure(trial, client, call)
            outcome = sent.response.outcome if sent.response else None
            if call.duration is None or (isinstance(outcome, dict) and not outcome.get("isError")):
                continue
            problem = _text_of(outcome) if isinstance(outcome, dict) else sent.fate
            known = f"\n  its tools: {excerpt(', '.join(names), 1000)}" * (call.name not in names)
            raise CannotFuzzError(
                f"--call {call.name} fails before any fault: {excerpt(problem, 500)}{known}"
            )

    def opening(self, seed: int) -> list[Scenario]:
        """Every way to end a connection, with a stream open and a call running."""
        if self._address is None:
            return []  # each would cost a start, and the few that there are come soon anyway
        shuffler, scenarios = random.Random(seed), []
        busy = [Step("listen"), Step("call", slowest(self._calls))]
        for setting in self.settings:
            endings = [Step(name) for name, a in ACTIONS.items() if a.ends and a.applies(*setting)]
            shuffler.shuffle(endings)
            for i in range(0, len(endings), _ENDINGS_IN_A_SCENARIO):
                steps = [
                    step for end in endings[i : i + _ENDINGS_IN_A_SCENARIO] for step in (*busy, end)
                ]
                scenarios.append(Scenario(*setting, steps))
        shuffler.shuffle(scenarios)
        return scenarios

    async def restart(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            await process.stop()

    async def _start_listening(self, address: Address) -> None:
        with suppress(*BROKEN):
            (await address.dial()).close()
            raise CannotFuzzError(f"something listens at {public_url(address.url)} already")
        self._process = process = await SubjectProcess.start(
            command_target(self._command), self.nursery
        )
        self._view = process.view
        self.nursery.start_soon(_discard_output, process)
        with trio.move_on_after(_START_TIMEOUT):
            while process.child.returncode is None:
                with suppress(*BROKEN):
                    return (await address.dial()).close()
                await trio.sleep(0.02)
        details = "".join(f"\n  {line}" for line in process.describe_exit())
        raise CannotFuzzError(f"the server did not listen at {public_url(address.url)}{details}")

    @asynccontextmanager
    async def _open_steps(self, trial: Trial) -> AsyncIterator[ServerSteps]:
        address = self._address
        if self._process is not None and self._process.child.returncode is not None:
            await self.restart()
        if address and self._command and self._process is None:
            await self._start_listening(address)

        async def new_client(label: str) -> RawClient:
            if address is None:
                process = await SubjectProcess.start(command_target(self._command), nursery)
                return StdioClient(trial, nursery, label, process)
            if self.transport == "http":
                return HttpClient(trial, nursery, label, address, self._param_headers)
            return SocketClient(trial, nursery, label, address)

        steps = ServerSteps(
            trial, new_client, self._calls, self.teardown_limit, self._start_allowance
        )
        async with open_scope() as nursery:
            try:
                yield steps
            finally:
                for client in steps.clients:
                    for wire in client.wires:
                        wire.drop()

    async def _play(self, trial: Trial, growth: Callable[[str, Check], None]) -> None:
        if self._may_be_lost:
            await self._check_not_lost()
        try:
            async with self._open_steps(trial) as steps:
                leaks = LeakChecks.of(self._view)
                await trial.play(steps.perform)
                await steps.finish()
                if self._view is not None:
                    trial.check("stays-up", self._death())
                    growth("descendants-reaped", leaks.processes)
                    leaks.expect_released(growth)
                await trial.settle()
        except Violation:
            if trial.broken in _SIGNS_OF_DEATH and self._view is not None:
                await self._blame_death(trial)
            if trial.broken not in GROWTH:  # a baseline allows for those
                await self._distrust()
            raise
        if trial.tainted and not _SIGNS_OF_DEATH.isdisjoint(trial.ignored):
            await self._distrust()

    async def _blame_death(self, trial: Trial) -> None:
        """A death explains whatever else went wrong, but its sockets may close first."""
        with trio.move_on_after(_DYING):
            while not self._death() or (self._process and self._process.child.returncode is None):  # noqa: ASYNC110
                await trio.sleep(0.01)
        if death := self._death():
            trial.retract()
            trial.fail("stays-up", *death)

    async def _distrust(self) -> None:
        self._may_be_lost = bool(self.settings) and not self._command
        await self.restart()

    async def _check_not_lost(self) -> None:
        self._may_be_lost = False
        trial = Trial(Scenario(*self.settings[0], []), _FIRST_TIMEOUT)
        trial.ignored = INVARIANTS.keys() - {"keeps-answering"}
        try:
            async with self._open_steps(trial) as steps:
                await (await steps.connect()).leave()
        except Violation:
            raise SubjectLostError(
                f"the server is lost ({'; '.join(trial.evidence)}); give its command instead,"
                " so that it can be restarted"
            ) from None

    def _death(self) -> list[str]:
        if self._view is None or is_running(self._view.pid):
            return []
        return (
            self._process.describe_exit()
            if self._process
            else [f"process {self._view.pid} has exited"]
        )


def _offers(greeting: Sent, protocol: str) -> bool:
    outcome = greeting.response.outcome if greeting.response else None
    offered = outcome.get("supportedVersions") if isinstance(outcome, dict) else None
    return isinstance(offered, list) and protocol in offered


def _text_of(result: Json) -> str:
    with suppress(KeyError, TypeError):
        return " ".join(block["text"] for block in result["content"])
    return str(result)


async def _measure(trial: Trial, client: RawClient, call: ToolCall) -> Sent:
    """Learn how long a call takes. The first may pay for imports, so a second follows."""
    durations = []
    for _ in range(2):
        sent = await client.request("tools/call", {"name": call.name, "arguments": call.arguments})
        if not await trial.until(lambda: sent.is_over or client.trouble, _SLOW_CALL):  # noqa: B023
            # It need not be waited for, unless the server does one thing at a time.
            probe = await client.probe()
            await trial.until(lambda: sent.is_over or probe.is_over, _LONGEST_BLOCKING_CALL)  # noqa: B023
        if not (sent.is_over or client.trouble):
            await client.cancel(sent)
            break
        durations.append(trio.current_time() - sent.began)
    call.duration = min(durations) if len(durations) == 2 else None
    return sent


async def _discard_output(process: SubjectProcess) -> None:
    with suppress(*BROKEN):
        while await process.child.receive_some():
            pass

"""Our clients' coming and going during one trial of a server, and the answers that they are due."""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence

import attrs
import trio

from ..._wire.jsonrpc import Json, Notification
from .._trial import Trial
from .raw_client import RawClient, Sent
from .raw_duplex import StdioClient
from .raw_http import HttpClient

#: Seconds within which a call is too quick to be met running.
QUICK = 0.05

_HEAD_START = 0.03  # for a slow call to reach its handler


@attrs.define
class ToolCall:
    """A tool call that the user allows the fuzzer to make."""

    name: str
    arguments: Json
    #: What it took in a first run; None if that was too long to wait for.
    duration: float | None = None


def slowest(calls: Sequence[ToolCall]) -> int:
    """Return its position."""
    durations = [math.inf if call.duration is None else call.duration for call in calls]
    return durations.index(max(durations)) if calls else 0


class ServerTrial:
    """The clients of one trial of a server, and the answers that they are owed."""

    def __init__(
        self,
        trial: Trial,
        new_client: Callable[[str], Awaitable[RawClient]],
        calls: Sequence[ToolCall],
        teardown_limit: float,
        start_allowance: float = 0,
    ) -> None:
        self.clients: list[RawClient] = []
        self._trial = trial
        self._new_client = new_client
        self._calls = calls
        self._limit = teardown_limit
        self._start_allowance = start_allowance
        self._is_stdio = trial.scenario.transport == "stdio"
        #: The client that steps act on, and another that `switch` brings forward.
        self._current: RawClient | None = None
        self._other: RawClient | None = None
        #: Until when a reply to something cancelled might still come.
        self._quiet_until = 0.0

    async def connect(self) -> RawClient:
        client = await self._open()
        await self._await_greeting(client, greeting := await client.greet())
        outcome = greeting.response.outcome if greeting.response else None
        if not isinstance(outcome, dict):
            client.sound = False
            if client.trouble and isinstance(client, StdioClient):
                await self._trial.until(lambda: self._has_died(client), self._trial.timeout)
            if not self._has_died(client) and not (greeting.excused and len(self.clients) > 1):
                why = f": {client.trouble}" if client.trouble else ""
                self._trial.fail("keeps-answering", f"{greeting} got {greeting.fate}{why}")
            await self._trial.settle()
        elif not client.is_stateless:
            client.protocol = str(outcome.get("protocolVersion", client.protocol))
            await client.transmit(Notification("notifications/initialized", {}))
            if isinstance(client, HttpClient) and (notice := client.last_notice):
                await self._trial.until(lambda: notice.ended, self._trial.timeout)
        return client

    async def finish(self) -> None:
        """Whoever behaved is still served, and so is a newcomer. Then everybody leaves."""
        trial = self._trial
        if any(not client.left for client in self.clients):
            await self._wait_out_cancelled_calls()
        for client in self.clients:
            if client.sound:
                self._expect_answer(client, await client.probe())
        await trial.settle()
        for client in self.clients:
            if not client.left:
                # Leaving in the middle of a call is a step of its own, and may take long.
                for sent in client.running() if self._is_stdio else ():
                    if sent.request.method == "tools/call":
                        await client.cancel(sent)
                await self._leave(client)
            elif isinstance(client, HttpClient) and client.session and not client.deletion:
                await client.leave()  # a session may rightly outlive its connections
        if not (self._is_stdio and self.clients):
            await self._leave(await self.connect())
        for client in self.clients if not self._is_stdio else ():
            for wire in client.wires:
                wire.close()
        await trial.settle()

    async def _wait_out_cancelled_calls(self) -> None:
        await self._trial.until(lambda: False, self._quiet_until - trio.current_time())

    async def _open(self) -> RawClient:
        if self._current is not None and not self._current.left:
            await self._leave(self._current)
        if self._is_stdio:
            await self._trial.settle()
            for earlier in self.clients:  # a server may hold a lock, so never two at once
                assert isinstance(earlier, StdioClient)
                await earlier.process.stop()
        label = "" if self._is_stdio else f"[{len(self.clients) + 1}] "
        self._current = client = await self._new_client(label)
        self.clients.append(client)
        await client.open()
        return client

    async def _await_greeting(self, client: RawClient, greeting: Sent) -> None:
        seconds = self._trial.timeout + self._start_allowance + self._backlog()
        await self._trial.until(lambda: greeting.is_over or client.trouble, seconds)

    async def _leave(self, client: RawClient) -> None:
        for wire in client.wires:
            wire.resume_reading()
        if isinstance(client, StdioClient) and client.sound:
            self._trial.check("stays-up", client.process.describe_exit() * self._has_died(client))
        await client.leave()
        self._expect_exit(client)

    def _backlog(self) -> float:
        """Seconds of work that a server has before it, if it does one thing at a time."""
        sent = (each for client in self.clients for each in client.sent.values())
        return 1.5 * sum(each.duration or 0 for each in sent if not each.is_over)

    def _has_died(self, client: RawClient) -> bool:
        """If so, that is the violation, and not the silence that follows."""
        if not isinstance(client, StdioClient) or client.process.child.returncode is None:
            return False
        self._trial.fail("stays-up", *client.process.describe_exit())
        return True

    def _expect_exit(self, client: RawClient) -> None:
        if not isinstance(client, StdioClient):
            return
        trial, child, view = self._trial, client.process.child, client.process.view
        began = trio.current_time()

        def still_running() -> Iterator[str]:
            if child.returncode is None:
                waited = trio.current_time() - began
                yield f"process {child.pid} still runs, {waited:.1f} s after its input ended"

        extra_time = trial.allowance(self._limit) + self._backlog()
        if not client.sent[1].is_over:
            extra_time += self._start_allowance
        known = "exits-at-eof" in trial.ignored
        trial.expect("exits-at-eof", still_running, trial.timeout / 2 if known else extra_time)
        trial.expect(
            "descendants-reaped",
            lambda: [] if child.returncode is None else (f"left: {p}" for p in view.processes()),
            # A launcher may end at a signal, before the server that it started has read to the end.
            0 if trial.hurried or "descendants-reaped" in trial.ignored else trial.timeout,
        )

    def _expect_answer(self, client: RawClient, sent: Sent) -> None:
        def unanswered() -> Iterator[str]:
            owed = client.sound and not (sent.cancelled or sent.excused or sent.response)
            if owed and not self._has_died(client):
                yield f"{sent} got {sent.fate}" + (f": {client.trouble}" if client.trouble else "")

        if sent.duration is None or sent.duration > QUICK:
            # The steps that follow are meant to meet it running.
            due = sent.began + _HEAD_START
            self._trial.linger(lambda: sent.heard_of or trio.current_time() >= due, _HEAD_START)
            if sent.duration is not None:
                self._trial.expect_in_the_end("keeps-answering", unanswered, self._backlog())
        else:
            self._trial.expect("keeps-answering", unanswered, self._backlog())

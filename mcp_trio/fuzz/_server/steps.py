"""The operations and faults of a server's scenario, and what each obliges the server to."""

from functools import partial

import trio

from ..._wire import methods
from ..._wire.jsonrpc import Notification, Response
from ...testing._wires import Wire
from .._scenario import Action, Step
from .raw_client import RawClient, Sent
from .raw_duplex import StdioClient
from .raw_http import HttpClient
from .trial import QUICK, ServerTrial, ToolCall, slowest

__all__ = ["ACTIONS", "MAX_CALLS", "ServerSteps", "ToolCall"]

_STDIO, _NETWORK = ("stdio",), ("http", "websocket", "tcp", "unix")
# On stdio each connection is a process, which may take seconds to start.
#: How many different calls the steps can choose from.
MAX_CALLS = 60

_Ending = partial(Action, ends=True, last_on=_STDIO)
_JUST_CLOSE = (Step("close"),)
ACTIONS = {
    "call": Action(7, MAX_CALLS),
    "burst": Action(2, 8, stand_ins=(Step("call"), Step("call", 1))),
    "probe": Action(1),
    "listen": Action(5),
    "cancel": Action(6, 4),
    "cancel_late": Action(3, 3),
    "cancel_unknown": Action(1),
    "stray_reply": Action(1, 2, needs_handshake=True),
    "switch": Action(2, transports=_NETWORK),
    "stall": Action(1, last_on=_STDIO),
    "connect": _Ending(1),
    "close": _Ending(2),
    "bad_handshake": _Ending(1),
    "abandon_handshake": _Ending(1, 2),
    "cut": _Ending(2, 256, stand_ins=_JUST_CLOSE),
    "fin": _Ending(2, transports=_NETWORK),
    "rst": _Ending(3, transports=_NETWORK),
    "half_close": _Ending(2, transports=_NETWORK),
    "expire_session": _Ending(4, transports=("http",), needs_handshake=True),
    "kill_host": _Ending(2, transports=_STDIO, stand_ins=_JUST_CLOSE),
    "terminate": _Ending(2, transports=_STDIO, stand_ins=_JUST_CLOSE),
}


class ServerSteps(ServerTrial):
    """A trial of a server, with a method for each kind of step."""

    async def perform(self, step: Step) -> bool:
        client = self._current if self._current and not self._current.left else None
        ending = ACTIONS[step.action].ends or step.action == "stall"
        if client and ending and all(s.request.method != "tools/call" for s in client.running()):
            await (
                self._wait_out_cancelled_calls()
            )  # unless the point is to end in the middle of a call
        match step.action:
            case "switch":
                self._current, self._other = self._other, self._current
            case "connect":
                await self.connect()
            case "bad_handshake" | "abandon_handshake":
                await self._spoil_handshake(step)
            case "close" | "fin" | "rst" | "half_close" if client is None:
                return False
            case _:
                if isinstance(client, HttpClient) and client.deletion and not ending:
                    client = None
                client = client or await self.connect()
                return bool(await getattr(self, f"_{step.action}")(client, step.choice))
        return True

    # Ending.

    async def _spoil_handshake(self, step: Step) -> None:
        client = await self._open()
        client.sound = False
        greeting = await client.greet(malformed=step.action == "bad_handshake")
        if not step.choice:
            await self._await_greeting(client, greeting)
        await (self._close if self._is_stdio else self._fin)(client, 0)

    async def _close(self, client: RawClient, choice: int) -> bool:
        await self._leave(client)
        return True

    async def _kill_host(self, client: RawClient, choice: int) -> bool:
        assert isinstance(client, StdioClient)
        client.end(Wire.drop, "dies: both pipes close")
        client.process.child.close_stdout()
        self._expect_exit(client)
        return True

    async def _terminate(self, client: RawClient, choice: int) -> bool:
        assert isinstance(client, StdioClient)
        client.end(Wire.half_close, "closes stdin and sends SIGTERM")
        if client.process.child.returncode is None:
            client.process.view.signal("SIGTERM")
        self._expect_exit(client)
        return True

    # Requests.

    async def _call(self, client: RawClient, choice: int) -> bool:
        if not self._calls:
            sent = await client.request("tools/list", {})
        else:
            call = self._calls[choice % len(self._calls)]
            params = {"name": call.name, "arguments": call.arguments}
            sent = await client.request("tools/call", params, call.duration)
        self._expect_answer(client, sent)
        return True

    async def _burst(self, client: RawClient, choice: int) -> bool:
        for index in range(choice + 3):
            await self._call(client, index)
        return True

    async def _probe(self, client: RawClient, choice: int) -> bool:
        self._expect_answer(client, await client.probe())
        return True

    async def _listen(self, client: RawClient, choice: int) -> bool:
        briefly = self._trial.timeout / 4
        if client.is_stateless:
            wanted = {"notifications": {"toolsListChanged": True}}
            sent = await client.request("subscriptions/listen", wanted, None)
            self._trial.linger(lambda: sent.heard_of or sent.is_over or not client.sound, briefly)
        elif isinstance(client, HttpClient):
            stream = await client.stand_by()
            self._trial.linger(lambda: stream.status or not client.sound, briefly)
        return client.is_stateless or isinstance(client, HttpClient)

    async def _cancel(self, client: RawClient, choice: int) -> bool:
        """The newest call, the oldest, a new one, or the oldest request of any kind."""

        def running() -> list[Sent]:
            return [s for s in client.running() if choice == 3 or s.request.method == "tools/call"]

        if choice == 2 or not running():
            await self._call(client, slowest(self._calls))
            await self._trial.settle()
        if not running():
            return False
        sent = running()[0 if choice % 2 else -1]
        await client.cancel(sent)
        if client.sound and not isinstance(client, HttpClient):
            self._watch_for_silence(client, sent, await client.probe())
        return True

    def _watch_for_silence(self, client: RawClient, sent: Sent, barrier: Sent) -> None:
        """Once a later request is answered, the server has read the notice."""
        slack = self._trial.timeout / 10
        if sent.duration is not None and sent.duration > QUICK:
            slack = min(slack, sent.duration / 4)

        def note_barrier() -> bool:
            if barrier.response is not None and sent.silent_from is None:
                sent.silent_from = trio.current_time() + slack
                if not sent.is_over and "silent-after-cancel" not in self._trial.ignored:
                    due = sent.began + 1.2 * (sent.duration or 0)
                    self._quiet_until = max(self._quiet_until, max(due, sent.silent_from) + slack)
                self._trial.checked["silent-after-cancel"] += 1
            return True

        self._expect_answer(client, barrier)
        self._trial.linger(note_barrier, 0)

    async def _cancel_late(self, client: RawClient, choice: int) -> bool:
        """What was cancelled last, or else the newest or oldest request that is over."""
        over = [s for s in client.sent.values() if (s.is_over or s.cancelled) and s.request.id != 1]
        if not over:
            return False
        sent = ([s for s in over if s.cancelled and not choice] or over)[0 if choice == 2 else -1]
        client.note("client", f"cancels {sent} {'again' if sent.cancelled else 'too late'}")
        await client.abort(sent)
        return await self._see_it_read(client)

    async def _cancel_unknown(self, client: RawClient, choice: int) -> bool:
        if isinstance(client, HttpClient) and client.is_stateless:
            return False
        client.note("client", "cancels a request that it never sent")
        await client.transmit(Notification(methods.CANCELLED, {"requestId": 999_999}))
        return await self._see_it_read(client)

    async def _stray_reply(self, client: RawClient, choice: int) -> bool:
        if client.is_stateless:
            return False
        client.note("client", "answers a request that is not open")
        for _ in range(choice + 1):
            await client.transmit(Response(999_999, {}))
        return await self._see_it_read(client)

    async def _see_it_read(self, client: RawClient) -> bool:
        """What has no answer of its own shows its harm in the next one."""
        return await self._probe(client, 0)

    # Faults.

    async def _cut(self, client: RawClient, choice: int) -> bool:
        share = (choice + 128) % 256 / 256
        client.note("client", f"sends {share:.0%} of a request")
        await client.transmit(client.build("tools/list", {}), share=share)
        leave = self._close if self._is_stdio else self._rst if choice % 2 else self._fin
        client.sound = False
        return await leave(client, 0)

    async def _fin(self, client: RawClient, choice: int) -> bool:
        client.end(Wire.close, "closes without a word")
        return True

    async def _rst(self, client: RawClient, choice: int) -> bool:
        client.end(Wire.reset, "resets")
        return True

    async def _half_close(self, client: RawClient, choice: int) -> bool:
        client.end(Wire.half_close, "closes its writing half")
        return True

    async def _stall(self, client: RawClient, choice: int) -> bool:
        client.note("client", "stops reading")
        client.sound = False
        for wire in client.wires:
            wire.stop_reading()
        return True

    async def _expire_session(self, client: RawClient, choice: int) -> bool:
        if not isinstance(client, HttpClient) or not client.session or not client.sound:
            return False
        trial = self._trial
        client.note("client", "deletes the session")
        deletion = await client.delete()
        await trial.until(lambda: deletion.ended, trial.timeout + self._backlog())
        trial.check("keeps-answering", ["no response to DELETE"] * (deletion.status is None))
        if deletion.status is not None and deletion.status < 300:
            late = await client.probe()
            await trial.until(lambda: late.is_over, trial.timeout + self._backlog())
            if not late.excused:
                wrong = [f"{late} got {late.fate} in a deleted session"] * (late.status != 404)
                trial.check("session-ends", wrong)
            streams = list(client.streams)
            trial.expect(
                "streams-end-with-session",
                lambda: [
                    "the GET stream is still open"
                    for s in streams
                    if not s.ended and s.wire and s.wire.is_open and not s.wire.is_deaf
                ],
            )
        return True

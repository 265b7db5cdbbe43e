"""Our client with our server: progress, questions, tasks and subscriptions; restarts and faults."""

import socket
from contextlib import suppress
from functools import partial

import trio

import mcp_trio
from mcp_trio.fuzz._scenario import Action
from mcp_trio.fuzz._trial import Violation

from .scoped import ENDINGS, Block
from .served import SESSION_TIMEOUT, Served, server

_NETWORK = ("http", "websocket", "tcp")
_TASK_ACTIONS = ("follow_task", "start_task", "end_task")
ACTIONS = {
    "connect": Action(1),
    "call": Action(3, 2),
    "hold": Action(5, 2),
    "ask": Action(3, 2),
    "follow_task": Action(4, 4),
    "start_task": Action(2),
    "end_task": Action(2, 2),
    "listen": Action(3),
    "notify": Action(1),
    "release": Action(1),
    "cancel": Action(5, 3),
    "close": Action(2, 3),
    "cancel_scope": Action(2),
    "wait": Action(1, 3),
    "cancel_server": Action(1, transports=_NETWORK),
    "drain_server": Action(1, transports=_NETWORK),
    "restart_server": Action(2, transports=_NETWORK),
    "sever": Action(3, 12, _NETWORK),
}
SETTINGS = [
    (transport, protocol)
    for transport in (*_NETWORK, "in-process")
    for protocol in ("2026-07-28", "2025-11-25")
]


class _Steps:
    def __init__(self, world, nursery):
        self.served = Served(world, nursery)
        self.blocks = []
        self._world, self._trial = world, world.trial
        self._nursery = nursery
        self._texts = 0
        #: Whether the network and the server have done nothing wrong so far.
        self._sound = True
        self._has_black_hole = self._may_have_given_up = False
        self._listening, self._heard = [], []
        #: The id, text, home and start of each task that was started to outlive its client.
        self._detached = []

    async def perform(self, step):
        if step.action in _TASK_ACTIONS and self._trial.scenario.protocol != "2026-07-28":
            return False
        if step.action not in ("call", "hold", "ask", "listen", "cancel", "sever", *_TASK_ACTIONS):
            return await getattr(self, f"_{step.action}")(step.choice) is not False
        if not self.blocks or self.blocks[-1].is_over:
            await self._connect(0)
        block = self.blocks[-1]
        await self._trial.until(lambda: block.settled, self._trial.timeout)
        if block.handle is None or block.is_over:
            return False
        return getattr(self, f"_{step.action}")(block, step.choice) is not False

    async def finish(self):
        await self._expect_recovery()
        await self._close(0)
        await self._trial.settle()
        for release in self.served.detached.values():
            release.set()
        if self._has_black_hole:
            return  # only the kernel's keep-alive, which is not simulated, would expose it
        if self._sound:
            self._trial.expect("server-at-rest", self._busy)
            await self._trial.settle()
        if self._world.is_simulated and self.served.busy():
            await trio.sleep(SESSION_TIMEOUT + 10)
            self._trial.check("server-at-rest", self.served.busy())

    async def _expect_recovery(self):
        """Once the faults are over, a call succeeds and each subscription hears again."""
        block, served, trial = self.blocks and self.blocks[-1], self.served, self._trial

        def excused():
            return (
                block.is_over
                or block.handle is None
                or served.is_draining
                or (served.account is not None and served.account.scope.cancel_called)
                or self._has_black_hole
                or self._may_have_given_up
            )

        if not block or not self._world.is_simulated or excused():
            return
        await trio.sleep(0.01)  # or else the call might be on a connection that is just ending
        if excused():
            return
        call = self._begin(block, "echo")
        await trial.until(lambda: call.is_over, 15)
        if not excused():
            trial.check("keeps-working", call.pending() or [str(call.error)] * bool(call.error))
        self._heard.clear()
        await self._notify(0)

        def deaf():
            waiting = [c for c in block.waiting() if c in self._listening and c not in self._heard]
            return ["a subscription hears nothing"] * (bool(waiting) and not excused())

        trial.expect("keeps-working", deaf, 15)
        await trial.settle()

    def _busy(self):
        """A client that was cancelled in its handshake may not have learnt its session's id."""
        if not self._sound:
            return []
        excused = any(block.handle is None for block in self.blocks)
        return [s for s in self.served.busy() if not (excused and s.startswith("sessions"))]

    def cancel_something(self):
        if self.served.is_up and self._world.dice.random() < 0.4:
            self._spoil("is cancelled")
            self.served.account.cancel()
        elif self.blocks:
            self.blocks[-1].cancel()

    def _target(self):
        port = self.served.port
        match self._trial.scenario.transport:
            case "http":
                return mcp_trio.Http(f"http://127.0.0.1:{port}/mcp", proxy=False)
            case "websocket":
                return mcp_trio.WebSocket(f"ws://127.0.0.1:{port}/mcp", proxy=False)
            case "tcp":
                return mcp_trio.Tcp("127.0.0.1", port)
        return server

    async def _connect(self, choice):
        await self._close(0)
        if self._trial.scenario.transport == "in-process":
            await self._trial.settle()
        protocol = self._trial.scenario.protocol
        opener = partial(
            mcp_trio.open_client,
            self._target(),
            protocol="auto" if protocol == "2026-07-28" else protocol,
            on_elicit=self._answer,
        )
        self.blocks.append(block := Block(self._world, self._nursery, "client", opener))

        def trouble():
            return [f"not connected: {block.failure}"] * (block.handle is None)

        self._expect_if_sound(block, "keeps-working", trouble)

    async def _answer(self, request):
        if request.message.endswith("slowly"):
            await self.served.released.wait()
        return mcp_trio.types.ElicitResult(action="accept", content={})

    def _expect_if_sound(self, block, invariant, check):
        self._trial.expect(invariant, lambda: check() * (self._sound and not block.is_leaving))

    async def _close(self, choice):
        if not self.blocks or (block := self.blocks[-1]).is_over:
            return False
        if not block.settled and not self._sound:
            return await self._cancel_scope(0)  # or else it would take connect_timeout
        block.leave(ENDINGS[choice])
        return block.expect_end()

    async def _cancel_scope(self, choice):
        if not self.blocks or (block := self.blocks[-1]).account.ended.is_set():
            return False
        block.cancel()
        return block.expect_end()

    def _begin(self, block, tool, suffix="", on_progress=None):
        self._texts += 1
        text, trial = f"#{self._texts}{suffix}", self._trial

        async def job():
            try:
                result = await block.handle.call_tool(tool, {"text": text}, on_progress=on_progress)
            finally:
                trial.check("no-repeat", [f"{text} ran twice"] * (self.served.runs.count(text) > 1))
            if self._sound or not result.is_error:
                wrong = result.text != text and not block.is_leaving
                trial.check("one-outcome", [f"{text[:20]} got {result.text}"] * wrong)

        return block.call(text[:20], job)

    def _expect_success(self, block, call):
        def trouble():
            return call.pending() or [f"{call.label} failed: {call.error}"] * bool(call.error)

        self._expect_if_sound(block, "keeps-working", trouble)

    def _call(self, block, choice):
        self._expect_success(block, self._begin(block, "echo", "." * 6000 * choice))

    def _hold(self, block, choice):
        call = self._begin(block, "work", on_progress=(lambda progress: None) if choice else None)
        self._trial.linger(lambda: call.is_over or call.label in self.served.runs, 0.1)

    def _ask(self, block, choice):
        call = self._begin(block, "ask", " slowly" * choice)
        if choice:
            self._trial.linger(lambda: call.is_over, 0.02)
        else:
            self._expect_success(block, call)

    def _follow_task(self, block, choice):
        """The task's handler must end with its call, exactly as a plain handler does."""
        if choice < 2:
            call = self._begin(block, "work_as_task", on_progress=[None, lambda _: None][choice])
            return self._trial.linger(lambda: call.is_over or call.label in self.served.runs, 0.1)
        call = self._begin(block, "ask_as_task", " slowly" * (choice - 2))
        if choice == 2:
            return self._expect_success(block, call)
        return self._trial.linger(lambda: call.is_over, 0.02)

    def _start_task(self, block, choice):
        self._texts += 1
        text = f"#{self._texts}"
        self.served.detached[text] = trio.Event()

        async def job():
            task = await block.handle.start_task("detached", {"text": text})
            self._detached.append((task.id, text, self._home(block), trio.current_time()))

        call = block.call(f"start {text}", job)
        self._trial.linger(lambda: call.is_over, 0.1)

    def _home(self, block):
        """A server in this process, and so its tasks, lasts only as long as one client."""
        return block if self._trial.scenario.transport == "in-process" else None

    def _end_task(self, block, choice):
        """Whichever client is open now cancels the oldest such task, or gets its result."""
        if not self._detached:
            return False
        task_id, text, home, began = self._detached.pop(0)
        if home is not self._home(block) or trio.current_time() > began + SESSION_TIMEOUT / 2:
            return False

        async def job():
            task = block.handle.task(task_id)
            if choice:
                await task.cancel()
                assert (await task.status()).status == "cancelled"
            else:
                self.served.detached[text].set()
                assert (await task.result()).text == text
                self._trial.check("no-repeat", ["ran twice"] * (self.served.runs.count(text) > 1))

        return self._expect_success(block, block.call(f"end {text}", job))

    def _listen(self, block, choice):
        async def job():
            async with block.handle.listen(resource_subscriptions=["notes://a"]) as events:
                self._listening.append(call)
                self._trial.note("client", "listens")
                async for event in events:
                    self._heard.append(call)
                    self._trial.note("client", f"hears {type(event).__name__}")

        call = block.call("listen", job)
        self._trial.linger(lambda: call in self._listening or call.is_over, 0.1)

    def _cancel(self, block, choice):
        if not (calls := block.waiting()):
            return False
        call = calls[choice % len(calls)]
        call.cancel()

        def unaware():
            return [f"the handler of {call.label} runs"] * (call.label in self.served.running)

        return self._expect_if_sound(block, "cancel-reaches-server", unaware)

    async def _notify(self, choice):
        server.notify_resource_updated("notes://a")

    async def _release(self, choice):
        self.served.released.set()
        self.served.released = trio.Event()

    async def _wait(self, choice):
        self._may_have_given_up |= choice == 2 and not self._sound
        await trio.sleep([0.3, 5, 50][choice] if self._world.is_simulated else 0.02 * choice)

    def _spoil(self, text):
        self._sound = False
        self._trial.note("server", text)

    async def _cancel_server(self, choice):
        self._spoil("is cancelled")
        self.served.account.cancel()

    async def _drain_server(self, choice):
        self._spoil("drains")
        self.served.drain()

    async def _restart_server(self, choice):
        await self._cancel_server(0)
        await self.served.account.ended.wait()
        await self.served.start()

    def _sever(self, block, choice):
        if not (candidates := block.account.open_sockets()):
            return False
        sock, how = candidates[choice // 3 % len(candidates)], choice % 3
        if how == 0 or not self._world.is_simulated:
            self._spoil("the network closes a connection")
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        elif how == 1:
            self._spoil("the network resets a connection")
            sock.take_reset()
            sock.peer.take_reset()
        else:
            self._spoil("a connection falls silent")
            sock.cut_off = sock.peer.cut_off = self._has_black_hole = True
        return True


async def play(world):
    async with trio.open_nursery() as nursery:
        steps = _Steps(world, nursery)
        if world.trial.scenario.transport in _NETWORK:
            await steps.served.start()
        world.at_some_step(steps.cancel_something)
        with suppress(Violation):
            await world.trial.play(steps.perform)
            await steps.finish()
        nursery.cancel_scope.cancel()

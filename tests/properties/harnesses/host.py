"""A host whose servers are added, removed, restarted and reloaded, while they crash and resist."""

from contextlib import AsyncExitStack, suppress
from functools import partial

import attrs
import trio

import mcp_trio
from mcp_trio.fuzz._scenario import Action
from mcp_trio.fuzz._trial import Violation
from mcp_trio.testing._faulty.fake_server import HANDSHAKES, FakeServer

from .scoped import ENDINGS, Block

NAMES = ("a", "b")
#: A choice picks a server, and a variant of the step.
ACTIONS = {
    "add": Action(4, 4),
    "remove": Action(4, 2),
    "restart": Action(3, 2),
    "reload": Action(4, 16),
    "call": Action(3, 4),
    "list": Action(1),
    "cancel": Action(4, 3),
    "crash": Action(4, 2),
    "resist": Action(3, 6),
    "spoil_handshake": Action(2, 6),
    "wait": Action(2, 3),
    "close": Action(1, 6),
    "cancel_scope": Action(1),
}
SETTINGS = [("stdio", "2026-07-28"), ("stdio", "2025-11-25")]


class _Program:
    """One server, in all its generations."""

    target = None

    def __init__(self, world, name):
        self.fake = FakeServer(lambda text: world.trial.note("server", f"{name}: {text}"))
        self.fake.on_process, self.fake.intercept = self._take_process, self._intercept
        self.resistance = self.next_handshake = None
        self._world = world

    def variant(self, number):
        return attrs.evolve(self.target, env={"VARIANT": str(number)})

    def pids(self):
        return [*(process.pid for process in self.fake.processes), *self.fake.descendants]

    def survivors(self, pids):
        return [f"process {pid} still runs" for pid in pids if self._world.is_running(pid)]

    def _take_process(self, process):
        earlier = [pid for pid in self.pids() if pid != process.pid]
        self._world.trial.check("one-generation", self.survivors(earlier))
        self.resist(process)

    def resist(self, process):
        if self.resistance == 2:
            process.leave_descendant(detached=True)
        elif self.resistance is not None:
            process.ignore_shutdown(self.resistance + 1)

    def _intercept(self, received):
        if received.request.method not in HANDSHAKES or self.next_handshake is None:
            return False
        fault, self.next_handshake = self.next_handshake, None
        if fault == 0:
            self.fake.answer(received, refuse=True)
        elif fault == 1:
            received.route.wire.reset()
        return True


class _Steps:
    def __init__(self, world, nursery, programs):
        self.block = None
        self._world, self._trial = world, world.trial
        self._nursery = nursery
        self._programs = programs

    async def perform(self, step):
        if self.block is None or self.block.is_over:
            if step.action == "cancel_scope" and self.block is not None:
                return self._cancel_scope() is None  # halfway through a normal close
            await self._open()
            if self.block.is_over:
                return False
        if step.action == "wait":
            await trio.sleep([0.15, 1.05, 5][step.choice] / (1 if self._world.is_simulated else 20))
            return True
        variant, index = divmod(step.choice, 2)
        return getattr(self, f"_{step.action}")(NAMES[index], variant) is not False

    async def _open(self):
        await self.finish()
        protocol = self._trial.scenario.protocol
        opener = partial(
            mcp_trio.open_host,
            {"a": self._programs["a"].variant(0)},
            protocol="auto" if protocol == "2026-07-28" else protocol,
            lazy=self._world.dice.random() < 0.2,
        )
        self.block = block = Block(self._world, self._nursery, "host", opener)
        await self._trial.until(lambda: block.settled, self._trial.timeout)

    async def finish(self):
        if (block := self.block) is not None:
            if not block.is_over:
                block.leave()
            block.expect_end()
            await self._trial.settle()
            for program in self._programs.values():
                self._trial.check("descendants-reaped", program.survivors(program.pids()))

    def _begin(self, label, job, *, ends=False):
        call = self.block.call(label, job, errors=(ValueError,))
        if ends:
            self._trial.expect("teardown-time", call.pending, 5)
        else:
            self._trial.linger(lambda: call.is_over, 0.2)

    def _add(self, name, variant):
        host, target = self.block.handle, self._programs[name].variant(variant)

        async def job():
            await host.add(name, target)
            await host.client(name)

        self._begin(f"add {name}", job)

    def _remove(self, name, variant):
        host, program = self.block.handle, self._programs[name]

        async def job():
            doomed = program.pids()
            await host.remove(name)
            self._trial.check("child-gone-at-close", program.survivors(doomed))

        self._begin(f"remove {name}", job, ends=True)

    def _restart(self, name, variant):
        self._begin(f"restart {name}", partial(self.block.handle.restart, name))

    def _reload(self, name, variant):
        """``name`` stays, perhaps changed; the other stays, changes, is disabled or goes."""
        (other,) = set(NAMES) - {name}
        servers = {name: self._programs[name].variant(variant % 2)}
        if (fate := variant // 2) < 3:
            target = self._programs[other].variant(fate % 2)
            servers[other] = mcp_trio.ServerConfig(target, disabled=fate == 2)
        self._begin("reload", partial(self.block.handle.reload, servers), ends=True)

    def _call(self, name, variant):
        tool = f"{name}__{'hold' if variant else 'echo'}"
        self._begin(tool, partial(self.block.handle.call_tool, tool, {"text": "hi"}))

    def _list(self, name, variant):
        self._begin("list", self.block.handle.list_tools)

    def _cancel(self, name, variant):
        if not (calls := self.block.waiting()):
            return False
        return calls[-1 - (2 * variant + NAMES.index(name)) % len(calls)].cancel()

    def _crash(self, name, variant):
        for wire in (wires := list(self._programs[name].fake.wires)):
            wire.reset()
        self._trial.linger(lambda: not self._programs[name].fake.wires, 0.1)
        return bool(wires)

    def _resist(self, name, variant):
        program = self._programs[name]
        program.resistance = variant
        for process in program.fake.processes[-1:]:
            program.resist(process)

    def _spoil_handshake(self, name, variant):
        self._programs[name].next_handshake = variant

    def _close(self, name, variant):
        self.block.leave(ENDINGS[variant])
        self.block.expect_end()

    def _cancel_scope(self, name=None, variant=None):
        self.block.cancel()
        self.block.expect_end()


async def play(world):
    programs = {name: _Program(world, name) for name in NAMES}
    async with AsyncExitStack() as stack:
        for program in programs.values():
            program.target = await stack.enter_async_context(world.open_stubs(program.fake))
        async with trio.open_nursery() as nursery:
            steps = _Steps(world, nursery, programs)
            world.at_some_step(lambda: steps.block and steps.block.cancel())
            with suppress(Violation):
                await world.trial.play(steps.perform)
                await steps.finish()
            nursery.cancel_scope.cancel()

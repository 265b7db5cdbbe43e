"""Where a trial runs: on simulated sockets, processes and time, or on real ones."""

import contextvars
import gc
import logging
import random
import sys
import traceback
from contextlib import ExitStack, contextmanager
from unittest import mock

import psutil
import trio
import trio.testing
from trio._core import _run as scheduler

from mcp_trio._os import process, sockets
from mcp_trio.fuzz import _outside, _trial
from mcp_trio.testing import assert_no_leaks
from mcp_trio.testing._faulty import stubs

from .ledger import book
from .simulation.network import SimulatedNetwork, replacing_sockets
from .simulation.processes import SimulatedProcesses


class _Fuse(trio.abc.Instrument):
    def __init__(self, steps, effect):
        self._steps, self._effect = steps, effect

    def before_task_step(self, task):
        self._steps -= 1
        if self._steps == 0:
            trio.lowlevel.remove_instrument(self)
            contextvars.Context().run(self._effect)


class _ErrorLog(logging.Handler):
    def emit(self, record):
        World.current.trial.fail("plain-errors", *self.format(record).splitlines()[-20:])


class _RealTree:
    def __init__(self, tree):
        self._tree = tree
        self._top = psutil.Process(tree._process.pid)  # the keeper, where there is one

    def __str__(self):
        return f"process {self._tree.pid}"

    def remains(self):
        return self._top.is_running()  # true of a zombie too


class World:
    """One trial, in a `trio.run` of its own."""

    current = None
    is_simulated = False
    #: Seconds for what should happen at once, and for a cancelled scope to end.
    timeout = teardown_limit = 10

    def __init__(self, trial):
        self.trial = trial
        self.dice = random.Random(trial.scenario.seed)
        self.calls = []

    @classmethod
    @contextmanager
    def installed(cls):
        logger = logging.getLogger("mcp_trio")
        with ExitStack() as stack:
            gc.freeze()  # the collector would walk the whole test suite again and again
            stack.callback(gc.unfreeze)
            stack.callback(random.setstate, random.getstate())
            for owner, name, value in [
                (scheduler, "_ALLOW_DETERMINISTIC_SCHEDULING", True),
                (logger, "handlers", [_ErrorLog(logging.ERROR)]),
                (logger, "propagate", False),
                *cls._patches(),
            ]:
                stack.enter_context(mock.patch.object(owner, name, value))
            yield

    @classmethod
    def _patches(cls):
        adopt, spawn = sockets.PlainConnection.__init__, process._spawn

        def adopt_and_book(connection, sock, **options):
            book("sockets", sock)
            adopt(connection, sock, **options)

        async def spawn_and_book(launch):
            book("processes", _RealTree(tree := await spawn(launch)))
            return tree

        return [
            (sockets.PlainConnection, "__init__", adopt_and_book),
            (process, "_spawn", spawn_and_book),
        ]

    def run(self, harness):
        World.current = self
        self.trial.in_process = True
        scheduler._r.seed(self.trial.scenario.seed)
        random.seed(self.trial.scenario.seed)  # for the jitter of reconnection
        trio.run(self._report_crash, harness, clock=self._clock())

    async def _report_crash(self, harness):
        try:
            await self._main(harness)
        except Exception:  # noqa: BLE001
            self.trial.fail("plain-errors", *traceback.format_exc().splitlines()[-20:])

    def _clock(self):
        return None

    async def _main(self, harness):
        try:
            with assert_no_leaks():
                await self._play(harness)
        except AssertionError as error:
            self.trial.fail("nothing-left", *str(error).splitlines())

    async def _play(self, harness):
        inform_trio = sys.get_asyncgen_hooks().firstiter

        def note_generator(generator):
            book("generators", generator)
            inform_trio(generator)

        sys.set_asyncgen_hooks(firstiter=note_generator)
        await harness(self)
        self.trial.check("nothing-left", [line for c in self.calls for line in c.holdings()])

    def at_some_step(self, effect):
        """In some trials, call ``effect`` before a scheduler step that the seed chooses."""
        if self.dice.random() < 0.4:
            steps = self.dice.randint(1, self.dice.choice([40, 150, 500]))
            trio.lowlevel.add_instrument(_Fuse(steps, effect))

    def is_running(self, pid):
        return _outside.is_running(pid)

    def open_stubs(self, fake):
        return stubs.open_stubs(fake)


class SimulatedWorld(World):
    is_simulated = True
    timeout = 1
    teardown_limit = 0.6 + 1e-6

    @classmethod
    @contextmanager
    def installed(cls):
        with super().installed(), replacing_sockets(lambda: World.current.network):
            yield

    @classmethod
    def _patches(cls):
        def relayed(method):
            def relay(*arguments):
                return getattr(World.current.processes, method)(*arguments)

            return relay

        judges = [m for name, m in sys.modules.items() if name.startswith("mcp_trio.fuzz.")]
        return [
            (_trial, "_POLL", 0.11),  # nearly all that happens here is announced
            (process, "_spawn", relayed("spawn")),
            (stubs, "open_stubs", relayed("open_stubs")),
            *((m, "is_running", relayed("is_running")) for m in judges if hasattr(m, "is_running")),
        ]

    def _clock(self):
        return trio.testing.MockClock(autojump_threshold=0)

    async def _main(self, harness):
        async with trio.open_nursery() as kernel:
            self.network = SimulatedNetwork(self.dice.random(), self._judge_hangup)
            self.processes = SimulatedProcesses(self.dice.random(), kernel)
            await self._play(harness)
            kernel.cancel_scope.cancel()

    def _judge_hangup(self, sock, seconds):
        late = f"{sock.account.name}: {sock} was closed {seconds:.2f} s after its peer"
        self.trial.check("prompt-hangup", [late] * (seconds > self.teardown_limit))

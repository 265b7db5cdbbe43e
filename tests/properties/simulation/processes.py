"""Process trees in memory, beneath `open_child`. Each runs the faulty server."""

import contextvars
import itertools
import random
import sys
from contextlib import asynccontextmanager

import trio

from mcp_trio import Stdio
from mcp_trio._os.tree import Step
from mcp_trio.testing._faulty.duplex import serve_duplex
from mcp_trio.testing._faulty.fake_server import ServerProcess
from mcp_trio.testing._framing import Lines
from mcp_trio.testing._wires import Ends, Wire

from ..ledger import book

_CAPACITY = 65536
_FIRST_PID = 2**30  # no real process has such an id
_SIGNALS = {Step.INTERRUPT: 2, Step.TERMINATE: 15, Step.KILL: 9}


class Pipe:
    """Both ends: `close` is the writer's, and `abandon` the reader's."""

    def __init__(self):
        self.at_eof = False
        self._data = bytearray()
        self._has_writer = self._has_reader = True
        self._left_before_cut = None
        self._changed = trio.lowlevel.ParkingLot()

    async def receive_some(self, max_bytes=_CAPACITY):
        await trio.lowlevel.checkpoint()
        while not self._data and self._has_writer and self._left_before_cut is None:
            await self._changed.park()
        if (left := self._left_before_cut) == 0:
            self._left_before_cut = None
            return b""
        data = bytes(self._data[: min(max_bytes, left or max_bytes)])
        del self._data[: len(data)]
        self._left_before_cut = left and left - len(data)
        self.at_eof = not data
        self._changed.unpark_all()
        return data

    def send_nowait(self, data):
        if not self._has_writer:
            raise trio.ClosedResourceError("the pipe is closed")
        if not self._has_reader:
            raise trio.BrokenResourceError("Broken pipe")
        if taken := memoryview(data)[: _CAPACITY - len(self._data)]:
            self._data += taken
            self._changed.unpark_all()
        return len(taken)

    async def send_all(self, data):
        await trio.lowlevel.checkpoint()
        rest = memoryview(data)
        while rest := rest[self.send_nowait(rest) :]:
            await self._changed.park()

    def cut(self):
        self._left_before_cut = len(self._data)
        self._changed.unpark_all()

    def close(self):
        self._has_writer = False
        self._changed.unpark_all()

    def abandon(self):
        self._has_reader = False
        self._changed.unpark_all()


class Tree(ServerProcess):
    """A `Tree` to the client that started it, and a `ServerProcess` to the faulty server within."""

    failure = None

    def __init__(self, system, fake):
        self.stdin, self.stdout, self.stderr = Pipe(), Pipe(), Pipe()
        self.receive_some = self.stdin.receive_some
        self.send_nowait, self.send_all = self.stdout.send_nowait, self.stdout.send_all
        self.started = trio.Event()
        self.pid = next(system.pids)
        self._system, self._fake = system, fake
        self._members = {self.pid: False}  # each with whether it ignores signals
        self._returncode = None
        self._exited, self._gone = trio.Event(), trio.Event()
        self._life = trio.CancelScope()
        self._released = False
        system.running.add(self.pid)

    def __str__(self):
        return f"process {self.pid}"

    def remains(self):
        return bool(self._members) or not self._released

    async def watch(self, on_exit):
        await self._exited.wait()
        on_exit(self._returncode)
        await self._gone.wait()
        return True

    def signal(self, step):
        for pid, deaf in list(self._members.items()):
            if step is Step.KILL or not deaf:
                self._system.start(self._die_soon, pid, -_SIGNALS[step])

    async def aclose(self):
        self._released = True

    async def run(self):
        fake = self._fake
        await trio.sleep(self._system.dice.choice([0, 0, 0.02]))
        self.started.set()
        with self._life:
            await trio.lowlevel.checkpoint()
            async with trio.open_nursery() as nursery:
                ends = Ends(lambda: self.exit(0), lambda: self.exit(1), self.stdout.close)
                fake.note(f"runs as {self}")
                fake.wires.add(wire := Wire(self, ends, nursery))
                fake.processes.append(self)
                try:
                    fake.on_process(self)
                    await serve_duplex(fake, wire, Lines())
                    if not self.ignore_level:
                        self.exit(0)
                    await trio.sleep_forever()
                finally:
                    wire.closed = True
                    fake.wires.discard(wire)

    def exit(self, status):
        self._system.start(self._die_soon, self.pid, status)

    def ignore_signals(self):
        if self.pid in self._members:
            self._members[self.pid] = True

    def leave_descendant(self, *, detached):
        if self.pid in self._members:
            self.has_descendants = True
            self._members[pid := next(self._system.pids)] = self._members[self.pid]
            self._system.running.add(pid)
            self._fake.descendants.append(pid)

    async def _die_soon(self, pid, status):
        await trio.lowlevel.checkpoint()
        if self._members.pop(pid, None) is None:
            return
        self._system.running.discard(pid)
        if pid == self.pid:
            self._fake.note(f"{self} ends")
            self._returncode = status
            self._life.cancel()
            self.stdin.abandon()
            self.started.set()
            self._exited.set()
        if not self._members:
            self.stdout.close()
            self.stderr.close()
            self._gone.set()


class SimulatedProcesses:
    def __init__(self, seed, nursery):
        self.dice = random.Random(seed)
        self.pids = itertools.count(_FIRST_PID)
        self.running = set()
        self._nursery = nursery
        self._programs = []

    def is_running(self, pid):
        return pid in self.running

    def start(self, job, *arguments):
        contextvars.Context().run(self._nursery.start_soon, job, *arguments)

    @asynccontextmanager
    async def open_stubs(self, fake):
        self._programs.append(fake)
        yield Stdio(sys.executable, [str(len(self._programs) - 1)])

    async def spawn(self, launch):
        await trio.lowlevel.checkpoint_if_cancelled()
        tree = Tree(self, self._programs[int(launch.argv[1])])
        book("processes", tree)
        self.start(tree.run)
        return tree

"""A subject as the operating system sees it."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import attrs
import psutil
import trio

from .._errors import ConnectError
from .._os.process import Child, open_child
from .._scopes.blocks import async_block
from .._targets import Shutdown, Stdio
from ..testing import Descriptor, Process
from ..testing._census import descendants_of, descriptors_of
from . import _stderr
from ._trial import Evidence, Symptom, Trial

_CRASH_SIGNALS = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGTRAP")
_SIGNALLED = 128  # what a shell adds to the number of the signal that ended its child
_LISTS_CHILDREN = Path("/proc/thread-self/children").exists()
_AT_ONCE = Shutdown(normal=(0, 0, 0.2), cancelled=(0, 0, 0.2))


class CannotFuzzError(Exception):
    """The error for a subject that cannot be started, reached or understood."""


class SubjectLostError(CannotFuzzError):
    """The error for a subject that has died or hangs, and that we cannot start again."""


@attrs.frozen
class Usage:
    """What a tree of processes holds at one instant."""

    memory: int
    threads: int
    descriptors: int
    processes: int


def is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class ProcessView:
    """A view of a process and its descendants, as the operating system reports them."""

    def __init__(self, pid: int, *, kept: bool) -> None:
        """A ``kept`` process is our child, whose keeper adopts its orphans."""
        self.pid = self._root = pid
        with suppress(psutil.Error):
            if kept and (parent := psutil.Process(pid).ppid()) != os.getpid():
                self._root = parent

    def processes(self) -> set[Process]:
        """All but itself, and but the orphans that the keeper is about to reap."""
        if _LISTS_CHILDREN and set(self._pids()) <= {self.pid}:
            return set()  # the usual case, which needs no look at every process of the machine
        below = descendants_of(self._root)
        return {p for p in below if p.pid != self.pid and not (p.zombie and p.parent != self.pid)}

    def descriptors(
        self, helpers: Iterable[Process] = (), *, detailed: bool = False
    ) -> dict[tuple[int, Descriptor], str]:
        """Those of ``helpers`` too, since a launcher's child may be the real program."""
        found: dict[tuple[int, Descriptor], str] = {}
        for pid in (self.pid, *(helper.pid for helper in helpers)):
            with suppress(OSError, psutil.Error):
                found |= {
                    (pid, d): f"process {pid} holds {d}"
                    for d in descriptors_of(pid, detailed=detailed)
                }
        return found

    def listener(self, port: int) -> int | None:
        """Return the topmost of these processes that listens on a TCP port, if one does."""
        for pid in self._pids():
            with suppress(OSError, psutil.Error):
                for each in descriptors_of(pid):
                    local = (each.addresses or "").partition(" -> ")[0]
                    if each.state == "LISTEN" and local.endswith(f":{port}"):
                        return pid
        return None

    def activity(self) -> tuple[bool, float]:
        """Return whether any thread wants a processor or the disk, and the CPU seconds so far."""
        is_runnable, ticks = False, 0
        for pid in self._pids() if sys.platform == "linux" else ():
            for stat in _read_of_each_thread(pid, "stat"):
                fields = stat.rpartition(b")")[2].split()
                is_runnable |= fields[0] in (b"R", b"D")
                ticks += int(fields[11]) + int(fields[12])
        return is_runnable, ticks / 100

    def usage(self) -> Usage:
        memory = threads = descriptors = processes = 0
        for pid in self._pids():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                memory += process.memory_info().rss
                threads += process.num_threads()
                processes += 1
                if sys.platform != "win32":
                    descriptors += process.num_fds()
        return Usage(memory, threads, descriptors, processes)

    def programs(self) -> set[str]:
        """Return the names of these processes' executables."""
        names = set()
        for pid in self._pids():
            with suppress(psutil.Error):
                names.add(Path(psutil.Process(pid).exe()).stem)
        return names

    def _pids(self) -> list[int]:
        """Return the process and its descendants, parents first, without reading all of /proc."""
        if not _LISTS_CHILDREN:
            return [self.pid, *sorted(process.pid for process in self.processes())]
        pids = [self._root]
        for pid in pids:
            children = b" ".join(_read_of_each_thread(pid, "children"))
            pids += map(int, children.split())
        return pids if self._root == self.pid else pids[1:]

    def signal(self, name: str) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, getattr(signal, name if sys.platform != "win32" else "SIGTERM"))


def _read_of_each_thread(pid: int, name: str) -> Iterator[bytes]:
    """This runs many times a second, and pathlib would triple its cost."""
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/{name}", "rb", 0) as file:  # noqa: PTH123
                if data := file.read():
                    yield data


class SubjectProcess:
    """A child process in a task of its own, so that it can outlast the trial that started it."""

    child: Child
    view: ProcessView

    def __init__(self) -> None:
        self.stderr = _stderr.StderrLog()
        #: Whether it has exited, and all of its standard error has been read.
        self.has_ended = False
        self.on_end: Callable[[], object] = lambda: None
        self._recent_from = 0
        self._scope = trio.CancelScope()
        self._gone = trio.Event()

    @classmethod
    async def start(
        cls, command: Sequence[str], nursery: trio.Nursery, env: Mapping[str, str] | None = None
    ) -> "SubjectProcess":
        """The subject is the user's own program, so it gets their whole environment."""
        process = cls()
        target = Stdio(
            command[0],
            command[1:],
            env=env,
            inherit_env=True,
            shutdown=_AT_ONCE,
            stderr=process.stderr.add,
        )
        await nursery.start(process._hold, target)
        return process

    async def _hold(self, target: Stdio, task_status: trio.TaskStatus[None]) -> None:
        try:
            with self._scope:
                async with _open(target) as self.child:
                    self.view = ProcessView(self.child.pid, kept=True)
                    task_status.started()
                    await self.child.wait()
                    self.has_ended = True
                    self.on_end()
                    await trio.sleep_forever()
        finally:
            self._gone.set()

    async def stop(self) -> None:
        self._scope.cancel()
        with trio.CancelScope(shield=True):
            await self._gone.wait()

    def begin_trial(self) -> None:
        """From now on, what it wrote to standard error before explains nothing."""
        self._recent_from = self.stderr.count

    @property
    def _recent(self) -> list[str]:
        return self.stderr.since(self._recent_from)

    @property
    def fatal_signal(self) -> str | None:
        """The name of the signal that ended it, or that its shell reports."""
        status = self.child.returncode or 0
        with suppress(ValueError):
            return signal.Signals(-status if status < 0 else status - _SIGNALLED).name
        return None

    @property
    def has_crashed(self) -> bool:
        """Whether its exit was surely no decision: a fault, or an error that nothing caught."""
        if (name := self.fatal_signal) is not None:
            return name in _CRASH_SIGNALS
        return bool(self.child.returncode) and _stderr.has_stack_trace(self._recent)

    def exit_evidence(self) -> list[Evidence]:
        status, name, recent = self.child.returncode, self.fatal_signal, self._recent
        symptom = Symptom(
            f"exit status {status}" + (f" ({name})" if name else ""),
            cause=(_stderr.signature(recent) if status else "") or name or f"status-{status}",
            is_final=True,
            # Any other signal may have come from outside, as when memory is short.
            is_proof=name is None or name in _CRASH_SIGNALS,
        )
        return [symptom, *(f"stderr: {line}" for line in [_stderr.headline(recent)] if line)]

    def describe_exit(self) -> list[str]:
        tail = self.child.stderr_tail.strip().splitlines()[-5:]
        return [f"exit status {self.child.returncode}", *(f"stderr: {line}" for line in tail)]

    def attach_stderr(self, trial: Trial) -> None:
        trial.stderr = self.stderr.whole()
        has_failed = self.has_ended and trial.broken in ("stays-up", "clean-exit")
        trial.stderr_excerpt = _stderr.relevant_part(self._recent, or_else_the_end=has_failed)


@async_block
async def _open(target: Stdio) -> AsyncIterator[Child]:
    try:
        async with open_child(target) as child:
            yield child
    except ConnectError as error:
        raise CannotFuzzError(str(error)) from None


class Baseline:
    """The processes and descriptors that a subject holds before a trial."""

    def __init__(self, view: ProcessView) -> None:
        self._view = view
        self._processes = view.processes()
        self._descriptors = view.descriptors(self._processes)

    def new_processes(self) -> list[Process]:
        return sorted(self._view.processes() - self._processes, key=lambda process: process.pid)

    def new_descriptors(self, *, sockets: bool) -> list[str]:
        """An open connection that is idle may be a pool's, and is no leak."""
        now = self._view.descriptors(self._processes)
        if not sockets or now.keys() <= self._descriptors.keys():
            return self._grown(now, sockets)
        return self._grown(self._view.descriptors(self._processes, detailed=True), sockets)

    def _grown(self, now: dict[tuple[int, Descriptor], str], sockets: bool) -> list[str]:
        """What has merely taken another's place, as a rotated log does, is none either."""

        def counts(descriptor: Descriptor) -> bool:
            is_socket = descriptor.kind in ("tcp", "socket")
            return is_socket == sockets and descriptor.state not in ("ESTABLISHED", "LISTEN")

        new = [text for key, text in now.items() if counts(key[1]) and key not in self._descriptors]
        gone = [key for key in self._descriptors if counts(key[1]) and key not in now]
        return new if len(new) > len(gone) else []

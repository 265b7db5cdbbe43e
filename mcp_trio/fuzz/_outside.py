"""A subject as the operating system sees it."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

import psutil
import trio

from .._errors import ConnectError
from .._os.process import Child, open_child
from .._scopes.blocks import async_block
from .._targets import Shutdown, Stdio
from ..testing import Descriptor, Process
from ..testing._census import descendants_of, descriptors_of

_AT_ONCE = Shutdown(normal=(0, 0, 0.2), cancelled=(0, 0, 0.2))


class CannotFuzzError(Exception):
    """The error for a subject that cannot be started, reached or understood."""


class SubjectLostError(CannotFuzzError):
    """The error for a subject that has died or hangs, and that we cannot start again."""


def command_target(command: Iterable[str], env: dict[str, str] | None = None) -> Stdio:
    """The subject is the user's own program, so it gets their whole environment."""
    program, *arguments = command
    return Stdio(program, arguments, env=env, inherit_env=True, shutdown=_AT_ONCE)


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

    def signal(self, name: str) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, getattr(signal, name if sys.platform != "win32" else "SIGTERM"))


class SubjectProcess:
    """A child process in a task of its own, so that it can outlast the trial that started it."""

    child: Child
    view: ProcessView

    def __init__(self) -> None:
        self._scope = trio.CancelScope()
        self._gone = trio.Event()

    @classmethod
    async def start(cls, target: Stdio, nursery: trio.Nursery) -> "SubjectProcess":
        process = cls()
        await nursery.start(process._hold, target)
        return process

    async def _hold(self, target: Stdio, task_status: trio.TaskStatus[None]) -> None:
        try:
            with self._scope:
                async with _open(target) as self.child:
                    self.view = ProcessView(self.child.pid, kept=True)
                    task_status.started()
                    await trio.sleep_forever()
        finally:
            self._gone.set()

    async def stop(self) -> None:
        self._scope.cancel()
        with trio.CancelScope(shield=True):
            await self._gone.wait()

    def describe_exit(self) -> list[str]:
        tail = self.child.stderr_tail.strip().splitlines()[-5:]
        return [f"exit status {self.child.returncode}", *(f"stderr: {line}" for line in tail)]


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

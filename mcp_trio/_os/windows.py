"""A `Tree` on Windows: a Job Object, and Trio's own overlapped pipes."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any

import trio

from .._errors import ConnectError
from .batch import batch_command_line, is_batch_file
from .launch import Launch, cannot_start
from .tree import Step

assert sys.platform == "win32" or not TYPE_CHECKING

import _winapi  # noqa: E402

from .job import Job  # noqa: E402

_CREATE_SUSPENDED = 0x4
_POLL_INTERVAL = 0.01  # Windows does not promise to deliver a job's "empty" notice
_REAP_TIMEOUT = 1.0


class _Writer:
    """A `Writer` on one of Trio's Windows pipes."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def send_nowait(self, data: bytes | memoryview) -> int:
        return 0  # an overlapped write has to be awaited

    async def send_all(self, data: bytes | memoryview) -> None:
        await self._stream.send_all(data)

    def close(self) -> None:
        self._stream.close()


class _Reader:
    """A `Reader` on one of Trio's Windows pipes."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._reading = trio.CancelScope()
        self._cut_requested = False
        self._left_before_cut: int | None = None
        self.at_eof = False

    async def receive_some(self, max_bytes: int = 65536) -> bytes:
        while True:
            if self._cut_requested:  # measured here, where no read is in flight
                self._cut_requested = False
                self._left_before_cut = self._bytes_waiting()
            left = self._left_before_cut
            if left == 0:
                await trio.lowlevel.checkpoint()
                self._left_before_cut = None
                return b""
            with trio.CancelScope() as self._reading:
                data = bytes(await self._stream.receive_some(min(left or max_bytes, max_bytes)))
                if left is not None:
                    self._left_before_cut = left - len(data)
                self.at_eof = not data
                return data

    def _bytes_waiting(self) -> int:
        try:
            return int(_winapi.PeekNamedPipe(self._stream._handle_holder.handle)[-2])
        except OSError:  # empty, and closed at the far end
            return 0

    def abandon(self) -> None:
        self.cut()  # a handle cannot be swapped under a pending read

    def cut(self) -> None:
        self._cut_requested = True
        self._reading.cancel()


class JobTree:
    """A `Tree` whose processes are those of one Job Object."""

    def __init__(self, process: trio.Process, job: Job, cleanup: AsyncExitStack) -> None:
        self._process = process
        self._job = job
        self._cleanup = cleanup
        self.stdin = _Writer(process.stdin)
        self.stdout = _Reader(process.stdout)
        self.stderr = _Reader(process.stderr)
        self.pid = process.pid
        self.failure: ConnectError | None = None
        self.started = trio.Event()
        self.started.set()

    async def watch(self, on_exit: Callable[[int], None]) -> bool:
        on_exit(await self._process.wait())
        while not self._job.is_empty():  # noqa: ASYNC110
            await trio.sleep(_POLL_INTERVAL)
        return True

    def signal(self, step: Step) -> None:
        if step is Step.KILL:  # a process without a console has no gentler signal
            self._job.terminate()
            with suppress(OSError):
                self._process.kill()

    async def aclose(self) -> None:
        await self._cleanup.aclose()


async def spawn_in_job(launch: Launch) -> JobTree:
    """Start the server suspended, so that it is in the job before it can start anything."""
    command = _command_line(launch)
    with trio.CancelScope(shield=True):
        async with AsyncExitStack() as cleanup:
            job = Job()
            cleanup.callback(job.close)
            process = await trio.lowlevel.open_process(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=launch.env,
                cwd=launch.cwd,
                creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW,
            )
            cleanup.push_async_callback(_release, process)
            job.resume(process.pid, adopt=launch.target.kill_descendants)
            tree = JobTree(process, job, cleanup.pop_all())
    return tree


def _command_line(launch: Launch) -> str:
    if not is_batch_file(launch.program):
        return subprocess.list2cmdline(launch.argv)
    interpreter = os.environ.get("SYSTEMROOT", r"C:\Windows") + r"\System32\cmd.exe"
    try:
        return batch_command_line(interpreter, launch.argv)
    except ValueError as error:
        raise cannot_start(launch.target, str(error)) from None


async def _release(process: trio.Process) -> None:
    for stream in (process.stdin, process.stdout, process.stderr):
        if stream is not None:
            await trio.aclose_forcefully(stream)
    if process.returncode is None:
        with suppress(OSError), trio.move_on_after(_REAP_TIMEOUT):
            process.kill()
            await process.wait()

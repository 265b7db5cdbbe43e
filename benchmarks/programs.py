"""Starts the clients and servers under test, talks to the clients, and ends them all."""

import json
import re
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from .plan import MIB, ROOT, Json

TIMEOUT = 120  # seconds, for any one step
_SCHEMES = {"http": "http", "websocket": "ws"}


class Program:
    """A running client or server. A client answers each line of JSON with another."""

    def __init__(self, command: Sequence[str], process: subprocess.Popen, log: IO[bytes]) -> None:
        self.pid = process.pid
        self._command = command
        self._process = process
        self._log = log

    def hear(self) -> Json:
        if not select.select([self._process.stdout], [], [], TIMEOUT)[0]:
            raise self._failure("did not answer")
        if not (line := self._process.stdout.readline()):
            raise self._failure("ended")
        return json.loads(line)

    def ask(self, **request: Any) -> Json:
        with suppress(BrokenPipeError):  # `hear` says why
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        return self.hear()

    def wait_for_port(self, port: int) -> None:
        deadline = time.monotonic() + TIMEOUT
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                return
            time.sleep(0.05)
        raise self._failure("did not listen")

    def _failure(self, what: str) -> RuntimeError:
        self._log.seek(0)
        tail = self._log.read()[-4000:].decode(errors="replace")
        return RuntimeError(f"{' '.join(self._command)} {what}:\n{tail}")


@contextmanager
def start(command: Sequence[str], *, stdout: int = subprocess.PIPE) -> Iterator[Program]:
    """Run a program for the length of a block; then kill it and its descendants."""
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.PIPE, stdout=stdout, stderr=log
        ) as process,
    ):
        try:
            yield Program(command, process, log)
        finally:
            if process.poll() is None:
                for member in (*descendants(process.pid), process):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


@contextmanager
def listening(server_command: Sequence[str], transport: str) -> Iterator[tuple[str, int]]:
    """Yield the URL of a server on loopback, and the id of its process."""
    port = free_port()
    with start([*server_command, transport, str(port)], stdout=subprocess.DEVNULL) as server:
        server.wait_for_port(port)
        yield f"{_SCHEMES[transport]}://127.0.0.1:{port}/mcp", server.pid


@contextmanager
def connect(
    client_command: Sequence[str], server_command: Sequence[str], transport: str
) -> Iterator[tuple[Program, int]]:
    """Yield a client that has made its first call, and the id of its server's process."""
    with ExitStack() as stack:
        client = stack.enter_context(start(client_command))
        client.hear()
        if transport in _SCHEMES:
            url, server_pid = stack.enter_context(listening(server_command, transport))
            client.ask(url=url)
        elif transport == "stdio":
            client.ask(command=[*server_command, transport])
            server_pid = descendants(client.pid)[-1].pid
        else:
            client.ask(in_process=True)
            server_pid = client.pid
        if (found := client.ask(job="check")) != {"validates": True, "structured": False}:
            raise RuntimeError(f"{' '.join(server_command)} does unlike work: {found}")
        yield client, server_pid


def descendants(pid: int) -> list[psutil.Process]:
    return psutil.Process(pid).children(recursive=True)


def cpu_time(pid: int) -> float:
    """Seconds of CPU so far, in all threads, by a clock far finer than that of ``/proc``."""
    return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid(3) gives on Linux


def memory(pid: int) -> float:
    """Resident memory, in MiB."""
    return psutil.Process(pid).memory_info().rss / MIB


def peak_memory(pid: int) -> float:
    """The most resident memory so far, in MiB."""
    status = Path(f"/proc/{pid}/status").read_text("utf-8")
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]

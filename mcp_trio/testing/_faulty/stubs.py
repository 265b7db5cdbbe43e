"""The faulty server on stdio: the client starts a stub, and we speak through its pipes."""

import socket
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from ..._os.listeners import accept_forever
from ..._os.sockets import PlainConnection
from ..._os.streams import BROKEN
from ..._scopes.blocks import async_block
from ..._scopes.nurseries import open_scope
from ..._targets import Stdio
from .._framing import Lines
from .._wires import Ends, Wire, listen_in_temporary_folder
from .duplex import serve_duplex
from .fake_server import FakeServer, ServerProcess

assert sys.platform != "win32" or not TYPE_CHECKING

from ..._os.pipes import Pipe  # noqa: E402

_IGNORED_SIGNALS = {ord("I"): "SIGINT", ord("T"): "SIGTERM"}


class Stub(ServerProcess):
    """A real process that a client has started, whose pipes and fate we control."""

    def __init__(self, control: PlainConnection, pid: int, stdin: Pipe, stdout: Pipe) -> None:
        self.pid = pid
        self._unconfirmed = 0
        self._control = control
        self._stdin = stdin
        self._stdout = stdout

    async def receive_some(self) -> bytes:
        return await self._stdin.receive_some()

    def send_nowait(self, data: bytes | memoryview) -> int:
        return self._stdout.send_nowait(data)

    async def send_all(self, data: bytes | memoryview) -> None:
        await self._stdout.send_all(data)

    def _order(self, order: bytes) -> None:
        with suppress(*BROKEN):
            self._control.send_nowait(order)
            self._unconfirmed += 1
            self.is_busy = True

    def confirm(self, orders: int) -> None:
        self._unconfirmed -= orders
        self.is_busy = self._unconfirmed > 0

    def exit(self, status: int) -> None:
        self._order(b"%d" % status)

    def ignore_signals(self) -> None:
        self._order(b"i")

    def leave_descendant(self, *, detached: bool) -> None:
        self.has_descendants = True
        self._order(b"D" if detached else b"d")

    def close_stdout(self) -> None:
        self._stdout.close()
        self._order(b"o")


async def _steer(fake: FakeServer, control: PlainConnection) -> None:
    with closing(control), suppress(OSError, ValueError, *BROKEN), ExitStack() as pipes:
        await trio.lowlevel.wait_readable(control.open_socket())
        greeting, fds, _, _ = socket.recv_fds(control.open_socket(), 64, 2)
        ends = [pipes.enter_context(closing(Pipe(fd))) for fd in fds]
        role, pid = greeting.decode().split()
        fake.note(f"runs as process {pid}" if ends else f"has a {role}, process {pid}")
        if not ends:
            fake.descendants.append(int(pid))
            await control.receive_some()
            return
        stub = Stub(control, int(pid), *ends)
        async with open_scope() as nursery:
            ways = Ends(lambda: stub.exit(0), lambda: stub.exit(1), stub.close_stdout)
            fake.wires.add(wire := Wire(stub, ways, nursery))
            fake.processes.append(stub)
            fake.on_process(stub)
            nursery.start_soon(_speak, fake, stub, wire)
            try:
                while news := await control.receive_some():
                    stub.confirm(news.count(b"."))
                    for name in filter(None, map(_IGNORED_SIGNALS.get, news)):
                        stub.told_to_stop = True
                        fake.note(f"ignores {name}")
            finally:
                stub.is_busy, wire.closed = False, True
                fake.wires.discard(wire)
                fake.note(f"process {pid} ends")


async def _speak(fake: FakeServer, stub: Stub, wire: Wire) -> None:
    await serve_duplex(fake, wire, Lines())
    stub.told_to_stop = True
    if stub.ignore_level:
        fake.note("ignores the end of its input")
    else:
        stub.exit(0)


@async_block
async def open_stubs(fake: FakeServer) -> AsyncIterator[Stdio]:
    with closing(ExitStack()) as cleanup:
        address, listener = listen_in_temporary_folder(cleanup)
        async with open_scope() as nursery:
            nursery.start_soon(
                accept_forever, listener, lambda c: nursery.start_soon(_steer, fake, c)
            )
            script = Path(__file__).with_name("stub_main.py")
            yield Stdio(sys.executable, ["-I", "-S", script, address])

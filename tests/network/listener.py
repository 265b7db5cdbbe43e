"""Loopback listeners that know which of this process's sockets are theirs."""

import gc
import os
import socket
import stat
import struct
import sys
from contextlib import contextmanager, suppress

import trio

from .service import BROKEN

_peer_sockets = set()


def foreign_sockets():
    """The sockets of this process, as the OS lists them, that no test server or proxy holds."""
    theirs = {sock.fileno() for sock in _peer_sockets}
    if sys.platform == "win32":  # It has no such list, so this one is Python's.
        sockets = (each for each in gc.get_objects() if type(each) is socket.socket)
        return {each.fileno() for each in sockets} - theirs - {-1}
    found = set()
    for fd in set(map(int, os.listdir("/dev/fd"))) - theirs:  # noqa: PTH208
        with suppress(OSError):  # the listing's own descriptor
            if stat.S_ISSOCK((status := os.fstat(fd)).st_mode):
                found.add((fd, status.st_ino))
    return found


@contextmanager
def owned(sock):
    _peer_sockets.add(sock)
    try:
        with sock:
            yield sock
    finally:
        _peer_sockets.remove(sock)


def reset_on_close(sock):
    at_once = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)


class Listener:
    """Runs ``handle(stream, sock)`` for each connection. Stopped, it keeps its port and refuses."""

    def __init__(self, nursery, handle, on_change, *, path=None, tls=None):
        self.connections = set()
        self.accepted = 0
        self.port = 0
        #: Whether to read and ignore all that a new connection brings.
        self.silent = False
        self._nursery = nursery
        self.handle = handle
        self._on_change = on_change
        self._path = path
        self._tls = tls

    async def start(self):
        self._scope, self._stopped = await self._nursery.start(self._listen)

    async def stop(self):
        """Reset every connection, as a crash would."""
        for sock in self.connections:
            reset_on_close(sock)
        self._scope.cancel()
        await self._stopped.wait()

    def _bind(self):
        if self._path:
            self._path.unlink(missing_ok=True)
            sock = socket.socket(socket.AF_UNIX)
            sock.bind(str(self._path))
            return sock
        sock = socket.socket()
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("127.0.0.1", self.port))
        return sock

    async def _hold_port(self, task_status):
        with owned(self._bind()) as sock:
            self.port = sock.getsockname()[1]
            task_status.started()
            await trio.sleep_forever()

    async def _listen(self, task_status):
        if not self._path and not self.port:
            await self._nursery.start(self._hold_port)
        stopped = trio.Event()
        with owned(self._bind()) as listener:
            listener.listen(4096)
            listener.setblocking(False)
            async with trio.open_nursery() as nursery:
                task_status.started((nursery.cancel_scope, stopped))
                while True:
                    await trio.lowlevel.wait_readable(listener)
                    with suppress(BlockingIOError, ConnectionError):
                        while True:
                            sock = trio.socket.from_stdlib_socket(listener.accept()[0])
                            _peer_sockets.add(sock)
                            self.connections.add(sock)
                            self.accepted += 1
                            nursery.start_soon(self._serve, sock)
        stopped.set()

    async def _serve(self, sock):
        try:
            with owned(sock), suppress(*BROKEN):
                stream = trio.SocketStream(sock)
                if self.silent:
                    async for _ in stream:
                        pass
                    return
                if self._tls:
                    stream = trio.SSLStream(
                        stream, self._tls, server_side=True, https_compatible=True
                    )
                    await stream.do_handshake()
                await self.handle(stream, sock)
        finally:
            self.connections.remove(sock)
            self._on_change()

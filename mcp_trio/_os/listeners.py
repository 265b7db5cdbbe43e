"""Listening sockets, and the loop that accepts their connections."""

import errno
import math
import os
import socket
import stat
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

import trio

from .._log import log
from .sockets import PlainConnection, error_text, resolving

_PAUSE = 0.05  # while there is no room; the kernel's backlog holds those who wait
_WARNING_INTERVAL = 60
_MAX_SILENCE = 86_400  # the kernel takes little more, and a limit may be infinite
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


#: Listening sockets that a parent shares with us and our siblings, until they are used.
_inherited: dict[tuple[str, int], list[socket.socket]] = {}
_shared: WeakSet[trio.SocketListener] = WeakSet()


def inherit_listeners(host: str, port: int, fds: list[int]) -> None:
    """Have the next `listen_tcp` for this address use these sockets, in place of binding any."""
    for fd in fds:
        os.set_inheritable(fd, False)
        _inherited.setdefault((host, port), []).append(socket.socket(fileno=fd))


def _take_inherited(host: str, port: int) -> list[trio.SocketListener]:
    socks = _inherited.pop((host, port), [])
    listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(sock)) for sock in socks]
    _shared.update(listeners)
    return listeners


def _naming(address: str, error: Exception) -> OSError:
    code = getattr(error, "errno", None) or errno.EINVAL
    return OSError(code, getattr(error, "strerror", None) or str(error), address)


def close_listeners(listeners: list[trio.SocketListener]) -> None:
    for listener in listeners:
        if listener not in _shared:
            with suppress(OSError):  # or a copy, such as a forked process holds, would listen on
                listener.socket.shutdown(socket.SHUT_RD)
        listener.socket.close()


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def listen_tcp(host: str, port: int) -> AsyncIterator[list[trio.SocketListener]]:
    """Raises OSError, whose ``filename`` is the address."""
    try:
        with resolving():
            inherited = _take_inherited(host, port)
            listeners = inherited or await trio.open_tcp_listeners(port, host=host)
    except (OSError, UnicodeError) as error:
        raise _naming(f"{host}:{port}", error) from None
    try:
        yield listeners
    finally:
        close_listeners(listeners)


@contextmanager
@trio.lowlevel.enable_ki_protection
def listen_unix(path: Path) -> Iterator[list[trio.SocketListener]]:
    """The file is private to the user, replaces one that a dead server left, and is removed."""
    if sys.platform == "win32":
        raise OSError(errno.EAFNOSUPPORT, "there are no Unix sockets on Windows", str(path))
    with socket.socket(socket.AF_UNIX) as sock:
        _remove_if_stale(path)
        try:
            sock.bind(os.fspath(path))
        except OSError as error:
            raise _naming(str(path), error) from None
        path = path.absolute()
        ours = path.stat()
        try:
            path.chmod(0o600)  # nobody can connect before `listen`
            sock.listen(0xFFFF)
            with trio.socket.from_stdlib_socket(sock) as wrapped:
                yield [trio.SocketListener(wrapped)]
        finally:
            with suppress(OSError):
                now = path.stat()
                if os.path.samestat(now, ours) and now.st_mtime_ns == ours.st_mtime_ns:
                    path.unlink()


def _remove_if_stale(path: Path) -> None:
    if sys.platform != "win32":
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            is_socket = stat.S_ISSOCK(path.lstat().st_mode)
            if is_socket and probe.connect_ex(os.fspath(path)) == errno.ECONNREFUSED:
                path.unlink()


@trio.lowlevel.enable_ki_protection
async def accept_forever(
    listener: trio.SocketListener,
    take: Callable[[PlainConnection], object],
    *,
    has_room: Callable[[], bool] = lambda: True,
    make_room: Callable[[], object] = lambda: None,
    silence_limit: float = 90,
) -> None:
    """Hand each connection to ``take``, which must close it. Returns once the listener is closed.

    ``make_room`` is called while somebody waits and there is no room, or no descriptor, for them.
    """
    silence_limit = min(silence_limit, _MAX_SILENCE)
    warned_at = -math.inf
    while True:
        try:
            if has_room():
                stream = await listener.accept()
                sock = socket.socket(fileno=stream.socket.detach())
                _limit_unacknowledged(sock, silence_limit)
                take(PlainConnection(sock, silence_limit=silence_limit))
                continue
            reason = "the limit on connections is reached"
        except trio.ClosedResourceError:
            return
        except OSError as error:
            if error.errno == errno.EINVAL and listener in _shared:
                return  # the parent has shut it down for all of us
            if error.errno not in _OUT_OF_RESOURCES:
                raise
            reason = error_text(error.errno)
        try:
            await trio.lowlevel.wait_readable(listener.socket)
        except (trio.ClosedResourceError, OSError, ValueError):
            return
        if trio.current_time() - warned_at > _WARNING_INTERVAL:
            log.warning("new connections have to wait: %s", reason)
            warned_at = trio.current_time()
        make_room()
        await trio.sleep(_PAUSE)


def _limit_unacknowledged(sock: socket.socket, seconds: float) -> None:
    """TCP's keep-alive is off while data is in flight, and retransmission goes on for minutes."""
    if sys.platform == "linux" and sock.family != socket.AF_UNIX:
        with suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(seconds * 1000))

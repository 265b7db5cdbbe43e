"""The sockets by which another thread wakes a Trio task."""

import socket


def open_wakeup_pair() -> tuple[socket.socket, socket.socket]:
    """Return two connected sockets, which the caller closes. Windows cannot wait for a pipe."""
    return socket.socketpair()

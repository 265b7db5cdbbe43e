"""What `open_child` needs from each platform's way of holding on to a process tree."""

import enum
from collections.abc import Callable
from typing import Protocol

import trio

from .._errors import ConnectError


class Step(enum.Enum):
    """The signals that a tree is sent, in order, after its stdin has been closed."""

    INTERRUPT = "SIGINT"
    TERMINATE = "SIGTERM"
    KILL = "SIGKILL"


class Writer(Protocol):
    """Our end of a child's standard input."""

    def send_nowait(self, data: bytes | memoryview) -> int: ...

    async def send_all(self, data: bytes | memoryview) -> None: ...

    def close(self) -> None: ...


class Reader(Protocol):
    """Our end of a child's standard output or standard error."""

    at_eof: bool

    async def receive_some(self, max_bytes: int = ...) -> bytes: ...

    def abandon(self) -> None:
        """Close our end for the writer to see; `receive_some` returns ``b""`` from now on."""

    def cut(self) -> None:
        """Make `receive_some` return ``b""`` once, after the bytes that are in the pipe now."""


class Tree(Protocol):
    """A server and its descendants. It exists from the moment that there is a process."""

    pid: int
    failure: ConnectError | None
    started: trio.Event  # set once either of the above is known

    @property
    def stdin(self) -> Writer: ...

    @property
    def stdout(self) -> Reader: ...

    @property
    def stderr(self) -> Reader: ...

    async def watch(self, on_exit: Callable[[int], None]) -> bool:
        """Report the server's exit, and return once there is nothing more to wait for.

        The result is false if some process may have survived.
        """

    def signal(self, step: Step) -> None:
        """Signal every process in the tree."""

    async def aclose(self) -> None:
        """Release everything, by force if `watch` has not returned. Runs under a shield."""

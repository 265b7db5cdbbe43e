"""Timeouts that pause while we wait for a person, such as one who is logging in."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import trio

_T = TypeVar("_T")

_innermost: ContextVar["Deadline | None"] = ContextVar("mcp_trio_deadline", default=None)


class OutOfTimeError(Exception):
    """The sign that a `Deadline` has run out. Its maker turns it into a proper error."""


class Deadline:
    """A timeout like ``trio.move_on_after``, which `waiting_for_user` can pause.

    Blocks that use it one after another share its seconds.
    """

    __slots__ = ("_outer", "_pauses", "_scope", "left")

    def __init__(self, seconds: float) -> None:
        #: The seconds that remain, between blocks. A wait that keeps time itself lowers it.
        self.left = max(0, seconds)
        self._pauses = 0
        self._scope: trio.CancelScope | None = None
        self._outer: Deadline | None = None

    @trio.lowlevel.enable_ki_protection
    def __enter__(self) -> trio.CancelScope:
        left = math.inf if self._pauses else self.left
        self._scope = trio.CancelScope(deadline=trio.current_time() + left)
        self._outer = _innermost.get()
        _innermost.set(self)
        return self._scope.__enter__()

    @trio.lowlevel.enable_ki_protection
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: object
    ) -> bool:
        self._stop()
        scope, self._scope = self._scope, None
        assert scope is not None
        _innermost.set(self._outer)
        self._outer = None
        return scope.__exit__(kind, error, traceback)  # type: ignore[arg-type]

    async def run(self, async_fn: Callable[..., Awaitable[_T]], *args: object) -> _T:
        """Return what the function returns, or raise `OutOfTimeError`."""
        with self:
            return await async_fn(*args)
        raise OutOfTimeError

    def lift(self) -> None:
        """Let the block go on for ever."""
        assert self._scope is not None
        self.left = self._scope.deadline = math.inf

    def _stop(self) -> None:
        if self._scope is not None and not self._pauses:
            self.left = max(0, self._scope.deadline - trio.current_time())

    def _pause(self) -> None:
        self._stop()
        self._pauses += 1
        if self._scope is not None:
            self._scope.deadline = math.inf

    def _resume(self) -> None:
        self._pauses -= 1
        if self._scope is not None and not self._pauses:
            self._scope.deadline = trio.current_time() + self.left


def forget_deadlines() -> None:
    """Cut this task off from the deadlines that came with its copy of the context."""
    _innermost.set(None)


@contextmanager
def waiting_for_user() -> Iterator[None]:
    """Stop the clock of each `Deadline` around this task. The block needs a limit of its own."""
    paused = []
    deadline = _innermost.get()
    while deadline is not None:
        deadline._pause()
        paused.append(deadline)
        deadline = deadline._outer
    try:
        yield
    finally:
        for deadline in paused:
            deadline._resume()

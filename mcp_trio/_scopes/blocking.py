"""Waits for a portal by blocking a thread, which Ctrl-C may interrupt anywhere."""

import queue
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from .portal import Aborted, Block, Group, Job, Portal, Result

_T = TypeVar("_T")

_POLL = 0.1  # Windows does not interrupt a wait for Ctrl-C


class Callback(Protocol):
    """Something that Trio's thread wants a waiting thread to do."""

    def run(self) -> None: ...

    def refuse(self) -> None:
        """Report that it will not be run, unless it has been."""


class Waiter:
    """A thread that waits for a result, and meanwhile runs the callbacks that are posted to it."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self._callbacks: deque[Callback] = deque()
        # Unlike an Event, this holds no lock that Ctrl-C could leave locked.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def post(self, callback: Callback) -> None:
        self._callbacks.append(callback)
        self._wake()

    def wait(self, result: Result[Any], *, refuse: bool = False) -> None:
        result.subscribe(self._wake)
        while result.outcome is None or self._callbacks:
            if self._callbacks:
                callback = self._callbacks[0]  # it stays, to be refused if we are interrupted
                (callback.refuse if refuse else callback.run)()
                self._callbacks.popleft()
            else:
                try:  # noqa: SIM105 - this is on the path of every call
                    self._wakeups.get(timeout=_POLL)
                except queue.Empty:
                    pass

    def _wake(self) -> None:
        self._wakeups.put(None)


def _see_through(*steps: Callable[[], object]) -> None:
    """Take the steps of a teardown, which is brief, however often a signal's handler raises."""
    while True:
        try:
            for step in steps:
                step()
        except (KeyboardInterrupt, SystemExit):
            continue
        return


def _check_thread(portal: Portal) -> None:
    if threading.current_thread() is portal.thread:
        raise RuntimeError(
            "this would block the thread that has to answer it; to use the client in a callback,"
            " make the callback a plain function"
        )


def run(group: Group, function: Callable[[], Awaitable[_T]], waiter: Waiter | None = None) -> _T:
    """Run an async function in a portal. Ctrl-C cancels it, and is raised once it has unwound.

    A request comes with the ``waiter`` that runs its callbacks.

    Raises:
        Aborted: The group ended first.
    """
    _check_thread(group.portal)
    job = Job(group, function, waiter)
    waiting = waiter or Waiter()
    try:
        job.start(is_request=waiter is not None)
        waiting.wait(job.result)
    except BaseException:
        _see_through(job.cancel, lambda: waiting.wait(job.result, refuse=True))
        raise
    return job.result.unwrap()


def inspect(portal: Portal, function: Callable[[], _T]) -> _T:
    """Call a function that reads the state of a portal's objects, between two of Trio's steps."""

    async def call() -> _T:
        return function()

    if threading.current_thread() is not portal.thread:
        with suppress(Aborted):  # once the main block has ended, nothing changes any more
            return run(portal.jobs, call)
    return function()


class BlockingBlock(Generic[_T]):
    """A `Block` as a context manager. Ctrl-C hurries its end, but does not cut that short."""

    def __init__(self, block: Block[_T], then: Callable[[], object] = lambda: None) -> None:
        self._block = block
        self._then = then

    def __enter__(self) -> _T:
        block = self._block
        _check_thread(block.portal)
        block.claim()
        try:
            block.start()
            Waiter().wait(block.entered)
            return block.entered.unwrap()
        except BaseException as error:
            self._cancel()
            if isinstance(error, Aborted):
                raise block.portal.closed_error() from None
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._stop(hurry=not (error is None or isinstance(error, Exception)))
        except BaseException:
            self._cancel()
            raise
        self._then()
        self._block.check_ending()

    def _stop(self, *, hurry: bool) -> None:
        _check_thread(self._block.portal)
        self._block.stop(hurry=hurry)
        Waiter().wait(self._block.ended)
        self._block.join()

    def _cancel(self) -> None:
        _see_through(lambda: self._stop(hurry=True))
        self._then()

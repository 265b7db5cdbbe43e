"""Runs Trio in a thread of its own, on behalf of code that does not run on Trio.

A `Portal` is the thread. A `Job` is an async function that runs there, and a `Block` is an ``async
with`` block that a job holds open. Nothing here waits: each hands back a `Result`, which a thread
or an asyncio task awaits in its own way.

Ctrl-C can interrupt the outside caller between any two bytecodes. So the outside takes no lock, and
each of its steps may be repeated. Every decision is made in Trio's thread.
"""

import atexit
import contextvars
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Generic, TypeVar

import outcome
import trio

from .blocks import async_block
from .deadlines import forget_deadlines
from .nurseries import is_cancellation, open_scope
from .resolver import Resolver

_T = TypeVar("_T")

_current_job: contextvars.ContextVar["Job[Any] | None"] = contextvars.ContextVar(
    "mcp_trio_job", default=None
)
_open_blocks: set["MainBlock[Any]"] = set()


class Aborted(BaseException):
    """The outcome of a job that was cancelled, or whose group had ended before it could run."""


class Result(Generic[_T]):
    """An outcome that one thread sets, and that others can wait for. The first one stands."""

    def __init__(self) -> None:
        self.outcome: outcome.Outcome[_T] | None = None
        self._listeners: list[Callable[[], object]] = []

    @property
    def is_set(self) -> bool:
        return self.outcome is not None

    def set(self, ending: "outcome.Outcome[_T]") -> None:
        if self.outcome is None:
            self.outcome = ending
        for listener in self._listeners:
            listener()

    def subscribe(self, listener: Callable[[], object]) -> None:
        """Have ``listener`` called once this is set: in any thread, and perhaps more than once."""
        self._listeners.append(listener)
        if self.outcome is not None:
            listener()

    def unwrap(self) -> _T:
        assert self.outcome is not None
        if isinstance(self.outcome, outcome.Error):
            raise self.outcome.error
        assert isinstance(self.outcome, outcome.Value)
        value: _T = self.outcome.value
        return value


class Group:
    """A nursery in a portal, in which other threads can start jobs for as long as it is open."""

    def __init__(self, portal: "Portal") -> None:
        self.portal = portal
        self.nursery: trio.Nursery | None = None

    @async_block
    async def open(self) -> AsyncIterator[None]:
        """Take jobs for the length of the block, and then abort those that are left."""
        async with open_scope() as nursery:
            self.nursery = nursery
            try:
                yield
            finally:
                self.nursery = None


class Portal:
    """The way into one Trio thread. A `MainBlock` starts the thread, and ends it."""

    def __init__(self) -> None:
        #: The group of the jobs that may last as long as the thread.
        self.jobs = Group(self)
        self.thread: threading.Thread | None = None
        self.token: trio.lowlevel.TrioToken | None = None
        self._pid = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this is a copy in a forked process, which has no such thread."""
        return os.getpid() != self._pid

    def soon(self, function: Callable[[], object]) -> bool:
        """Call ``function`` in Trio's thread, in turn. Return False if Trio is not running."""
        if self.token is None or self.is_inherited:
            return False
        try:
            self.token.run_sync_soon(function)
        except trio.RunFinishedError:
            return False
        return True

    def closed_error(self) -> trio.ClosedResourceError:
        if self.is_inherited:
            return trio.ClosedResourceError(
                "this client or host belongs to the process that opened it; open one after the fork"
            )
        return trio.ClosedResourceError("this client or host is closed: its block has ended")

    # The rest is for Trio's thread.

    def current_job(self) -> "Job[Any] | None":
        """Return the job that this task works for, if that job's caller is still waiting."""
        job = _current_job.get()
        return job if job is not None and job.portal is self and job.caller is not None else None

    async def wait_for(self, result: Result[_T]) -> _T:
        """Wait for what another thread is doing for us."""
        done = trio.Event()
        result.subscribe(lambda: self.soon(done.set))
        await done.wait()
        await trio.lowlevel.checkpoint_if_cancelled()  # that may be the reason for the outcome
        return result.unwrap()


class Job(Generic[_T]):
    """One call of an async function in a portal, with the context variables of whoever made it."""

    def __init__(
        self, group: Group, function: Callable[[], Awaitable[_T]], caller: Any = None
    ) -> None:
        self.portal = group.portal
        #: Whoever waits for the job, and can run its callbacks; ``None`` once it has ended.
        self.caller = caller
        self.result: Result[_T] = Result()
        self.task: trio.lowlevel.Task | None = None
        self._group = group
        self._function = function
        self._context = contextvars.copy_context()
        self._scope: trio.CancelScope | None = None

    def start(self) -> None:
        if not self.portal.soon(self._spawn):
            self._abort()

    def cancel(self) -> None:
        """Cancel the job, whether or not it was started. Its result is set once it has unwound."""
        if not self.portal.soon(self._cancel):
            self._abort()

    def _abort(self) -> None:
        self.result.set(outcome.Error(Aborted()))

    def _spawn(self) -> None:
        if self._group.nursery is None:
            self._abort()
        else:
            self._scope = trio.CancelScope()
            self._context.run(self._group.nursery.start_soon, self._run, self._scope)

    def _cancel(self) -> None:
        self.caller = None
        if self._scope is None:
            self._abort()
        else:
            self._scope.cancel()

    async def _run(self, scope: trio.CancelScope) -> None:
        _current_job.set(self)
        forget_deadlines()  # those of a callback's caller may belong to another thread
        self.task = trio.lowlevel.current_task()
        with scope:  # the result is set inside, so that leaving overlaps with the caller's waking
            ending = await outcome.acapture(self._function)
            self.caller = None
            if isinstance(ending, outcome.Error) and is_cancellation(ending.error):
                self._abort()
            else:
                self.result.set(ending)


class Block(Generic[_T]):
    """An ``async with`` block that a job holds open, so that anybody may end it.

    Attributes:
        entered: Set once the block has begun, or has failed to.
        ended: Set once the block has ended, and holds nothing.
    """

    def __init__(self, portal: Portal, make: Callable[[], AbstractAsyncContextManager[_T]]) -> None:
        self.portal = portal
        self.entered = Result[_T]()
        self.ended = Result[None]()
        self.is_used = False
        self._make = make
        self._released = trio.Event()
        self._job: Job[None] | None = None

    def start(self) -> None:
        job = Job(self.portal.jobs, self._hold)
        job.result.subscribe(lambda: self._end(job.result.outcome))
        self._job = job  # only now, since `stop` relies on the line above
        job.start()

    def claim(self) -> None:
        """Raise RuntimeError unless this is the first attempt to enter the block."""
        if self.is_used:
            raise RuntimeError("this block has been entered before; call the function again")
        self.is_used = True

    def stop(self, *, hurry: bool) -> None:
        """End the block normally, or in a ``hurry`` by cancelling it."""
        if self._job is None or self.portal.is_inherited:
            self._end(None)
        elif hurry:
            self._job.cancel()
        else:
            self.portal.soon(self._released.set)

    def join(self) -> None:
        """Release what is left once `ended` is set. That takes no time to speak of."""

    def check_ending(self) -> None:
        """Raise what went wrong while the block was ending, if anything did."""
        with suppress(Aborted):
            self.ended.unwrap()

    async def _hold(self) -> None:
        async with self._make() as value:
            self.entered.set(outcome.Value(value))
            await self._released.wait()

    def _end(self, ending: "outcome.Outcome[None] | None") -> None:
        failure = ending if isinstance(ending, outcome.Error) else outcome.Error(Aborted())
        self.ended.set(ending or failure)
        self.entered.set(failure)


class MainBlock(Block[_T]):
    """The outermost block of a portal. The portal's thread lasts exactly as long as it does."""

    def __init__(self, portal: Portal, make: Callable[[], AbstractAsyncContextManager[_T]]) -> None:
        super().__init__(portal, make)
        self._is_cancelled = False
        self._scope = trio.CancelScope()
        #: Settles who ends the block when `start` is interrupted, as the thread may or may not run.
        self._race: dict[str, str] = {}

    def start(self) -> None:
        context = contextvars.copy_context()
        # A daemon, or Python would wait for it before it calls `_close_open_blocks`.
        self.portal.thread = threading.Thread(
            target=context.run, args=[self._run_trio], name="mcp-trio portal", daemon=True
        )
        self.portal.thread.start()

    def stop(self, *, hurry: bool) -> None:
        if self._race.setdefault("winner", "caller") == "caller" or self.portal.is_inherited:
            self._end(None)
        elif hurry:
            self._is_cancelled = True  # for a thread that has no token yet
            self.portal.soon(self._scope.cancel)
        else:
            self.portal.soon(self._released.set)

    def join(self) -> None:
        if (thread := self.portal.thread) is not None and thread.is_alive():
            thread.join()

    def _run_trio(self) -> None:
        if self._race.setdefault("winner", "thread") == "thread":
            _open_blocks.add(self)
            ending = outcome.capture(trio.run, self._main)
            _open_blocks.discard(self)
            self._end(ending)

    async def _main(self) -> None:
        self.portal.token = trio.lowlevel.current_trio_token()
        trio.socket.set_custom_hostname_resolver(Resolver())
        _current_job.set(None)
        forget_deadlines()
        if not self._is_cancelled:
            async with self.portal.jobs.open():
                with self._scope:
                    await self._hold()


@atexit.register
def _close_open_blocks() -> None:
    """End the blocks that the program never left, so that their children go before it does."""
    blocks = list(_open_blocks)
    for block in blocks:
        block.stop(hurry=True)
    for block in blocks:
        block.join()


class Reader(Generic[_T]):
    """Takes items from an async iterator in a portal, so that a cancelled wait loses none.

    An item stays in `unread` until the outside caller takes it, in the same step as it returns.
    """

    def __init__(self, iterator: AsyncIterator[_T]) -> None:
        self.unread: list[_T] = []
        self._iterator = iterator

    async def fill(self) -> bool:
        """Wait until there is an unread item. Return False if there will be no more."""
        try:
            if not self.unread:
                self.unread.append(await anext(self._iterator))
        except StopAsyncIteration:
            return False
        return True

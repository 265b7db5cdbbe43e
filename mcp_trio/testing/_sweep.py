"""Cancels a function at each point of its life in turn, and looks for leaks every time."""

import inspect
from collections.abc import Awaitable, Callable

import attrs
import trio
from trio.lowlevel import Task

from ._leaks import Watch

_POLL_INTERVAL = 0.002


@attrs.define(eq=False)
class _Canceller(trio.abc.Instrument):
    """An instrument that cancels ``scope`` at one point in the life of ``root`` and its tasks.

    There is a point before each step, where a wait has just succeeded, and one after each step
    that ends in a wait, which is then aborted. The two take different paths through the code.
    """

    points_left: int
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    root: Task | None = None
    cancelled_at: float | None = None
    place: str = "not cancelled"
    may_block: Task | None = None

    def before_task_step(self, task: Task) -> None:
        if self.cancelled_at is None and self._is_swept(task):
            self.may_block = task
            self._pass_point(task)

    def task_scheduled(self, task: Task) -> None:
        if task is self.may_block:
            self.may_block = None

    task_exited = task_scheduled

    def after_task_step(self, task: Task) -> None:
        if task is self.may_block:
            self.may_block = None
            self._pass_point(task)

    def _is_swept(self, task: Task) -> bool:
        while task is not self.root:
            if task.parent_nursery is None:
                return False
            task = task.parent_nursery.parent_task
        return True

    def _pass_point(self, task: Task) -> None:
        self.points_left -= 1
        if self.points_left == 0:
            self.cancelled_at = trio.current_time()
            calls = " > ".join(f"{f.f_code.co_name}:{line}" for f, line in task.iter_await_frames())
            self.place = f"cancelled while task {task.name} was at {calls}"
            self.scope.cancel()


async def cancel_sweep(
    async_fn: Callable[[], Awaitable[object]],
    *,
    check: Callable[[], object] | None = None,
    settle: float = 0,
    teardown_limit: float = 2,
    run_limit: float = 30,
    max_points: int = 10_000,
) -> int:
    """Run ``async_fn`` again and again, cancelled one point later each time, until it completes.

    The points are the scheduler steps of ``async_fn`` and the tasks below it, and the waits
    between them. Every run is judged as by `assert_no_leaks`. Cancelling the sweep cancels the
    current run and waits for it.

    Args:
        async_fn: Opens, uses and closes something. It must end by itself if left alone.
        check: Called after each run, and awaited if it is async. It fails by `AssertionError`,
            or by returning `False`.
        settle: For a peer that needs time to notice, such as a server in this same process:
            the census and ``check`` are repeated for up to this many seconds until they pass.
            By default everything must be gone the instant that the run ends.
        teardown_limit: The most seconds from the cancellation to the end of the run.
        run_limit: The most seconds that one run may take.
        max_points: Fail rather than sweep more points than this.

    Returns:
        The number of points at which a run was cancelled.

    Raises:
        AssertionError: A run leaked, broke a limit or failed ``check``. This, like an exception
            from ``async_fn``, carries a note that says where the run was cancelled.
    """
    for point in range(1, max_points + 2):
        canceller = _Canceller(point)
        try:
            with Watch() as watch:
                await _run(async_fn, canceller, run_limit, teardown_limit)
                await _judge(watch, check, settle)
        except Exception as error:
            # ``add_note`` assigns to the exception, which a frozen one refuses.
            note = f"cancel sweep, point {point}: {canceller.place}"
            object.__setattr__(error, "__notes__", [*getattr(error, "__notes__", ()), note])
            raise
        if canceller.cancelled_at is None:
            return point - 1
    raise AssertionError(f"still not complete after max_points={max_points}")


async def _run(
    async_fn: Callable[[], Awaitable[object]],
    canceller: _Canceller,
    run_limit: float,
    teardown_limit: float,
) -> None:
    errors: list[Exception] = []

    # A task of its own, since the caller's nurseries may hold the peer.
    async def swept() -> None:
        canceller.root = canceller.may_block = trio.lowlevel.current_task()
        trio.lowlevel.add_instrument(canceller)
        try:
            with canceller.scope:
                await async_fn()
        except Exception as error:  # noqa: BLE001
            errors.append(error)
        finally:
            trio.lowlevel.remove_instrument(canceller)

    with trio.move_on_after(run_limit) as limit:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(swept, name=async_fn)
    if errors:
        raise errors.pop()
    if limit.cancel_called:
        raise AssertionError(f"the function did not end by itself; run_limit={run_limit}")
    cancelled_at = canceller.cancelled_at
    if cancelled_at is not None and (took := trio.current_time() - cancelled_at) > teardown_limit:
        raise AssertionError(f"teardown took {took:.2f} s; teardown_limit={teardown_limit}")


async def _judge(watch: Watch, check: Callable[[], object] | None, settle: float) -> None:
    deadline = trio.current_time() + settle
    while True:
        if settle:
            await trio.sleep(_POLL_INTERVAL)
        last_chance = trio.current_time() >= deadline
        leaks = watch.leaks()
        try:
            verdict = check() if check else None
            if (await verdict if inspect.isawaitable(verdict) else verdict) is False:
                leaks.append("check returned False")
        except AssertionError:
            if last_chance:
                raise
            continue
        if last_chance or not leaks:
            watch.conclude(leaks)
            return

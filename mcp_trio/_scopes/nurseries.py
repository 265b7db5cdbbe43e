"""Nurseries that hide behind a context manager, and the bounded waits that close them."""

from collections.abc import AsyncIterator
from typing import NoReturn

import trio

from .blocks import async_block


@async_block
async def open_scope() -> AsyncIterator[trio.Nursery]:
    """Open a nursery whose tasks are cancelled and joined when the block ends.

    The block's own exception leaves as it came, in no group. Our tasks report failures as
    values, so what escapes one is a bug, which leaves bare if it is alone, or Ctrl-C, which
    always does.
    """
    errors: list[BaseException] = []
    try:
        async with trio.open_nursery(strict_exception_groups=True) as nursery:
            try:
                yield nursery
            except BaseException as error:  # noqa: BLE001
                errors.append(error)
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        errors.extend(group.exceptions)
    else:
        if errors and is_cancellation(errors[0]) and not _cancelled_from_outside():
            return  # the block cancelled the nursery itself
    if errors:
        failures = [error for error in errors if not is_cancellation(error)] or errors[:1]
        errors.clear()
        failures.sort(key=lambda error: isinstance(error, KeyboardInterrupt))
        if len(failures) > 1 and isinstance(failures[-1], KeyboardInterrupt):
            # The rest follows from it, or came first, as when Ctrl-C hits a ``finally``.
            failures[-1].__context__ = failures[-1].__context__ or failures[0]
            del failures[:-1]
        if len(failures) > 1:
            raise BaseExceptionGroup("several tasks failed", failures)
        _reraise(failures.pop())


def is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    return isinstance(error, trio.Cancelled)


def _cancelled_from_outside() -> bool:
    return trio.current_effective_deadline() == -float("inf")


def _reraise(error: BaseException) -> NoReturn:
    context = error.__context__
    try:
        raise error
    finally:
        object.__setattr__(error, "__context__", context)  # ``raise`` overwrites it
        del error, context  # no cycle through this frame


@async_block
async def open_lingering_scope() -> AsyncIterator[trio.Nursery]:
    """Like `open_scope`, but its tasks ignore outside cancellation until the block ends.

    For tasks that teardown itself needs, such as the reader of the reply to a session's DELETE.
    """
    shield = trio.CancelScope(shield=True)
    opened = trio.Event()
    inner: list[trio.Nursery] = []

    @trio.lowlevel.enable_ki_protection
    async def hold() -> None:
        with shield:
            async with open_scope() as nursery:
                inner.append(nursery)
                opened.set()
                await trio.sleep_forever()

    async with open_scope() as outer:
        try:
            outer.start_soon(hold)
            await opened.wait()
            yield inner[0]
        finally:
            shield.cancel()


async def wait_for_close(done: trio.Event, seconds: float, once_cancelled: float) -> None:
    """Wait for ``done`` during teardown, for up to ``seconds``.

    A cancellation leaves at most ``once_cancelled`` more seconds, and is raised after them.
    """
    deadline = trio.current_time() + seconds
    try:
        with trio.move_on_at(deadline):
            await done.wait()
    except trio.Cancelled:
        with trio.move_on_at(min(deadline, trio.current_time() + once_cancelled), shield=True):
            await done.wait()
        raise

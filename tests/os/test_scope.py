import pytest
import trio

from mcp_trio._scopes.nurseries import open_lingering_scope, open_scope, wait_for_close
from mcp_trio.testing import assert_no_leaks, cancel_sweep

either_scope = pytest.mark.parametrize("scope", [open_scope, open_lingering_scope])


async def fail(error):
    raise error


@either_scope
async def test_tasks_end_with_the_block(scope):
    with assert_no_leaks():
        async with scope() as nursery:
            nursery.start_soon(trio.sleep_forever)
    assert not nursery.child_tasks


@either_scope
@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize(
    "make_error", [KeyError, SystemExit, lambda: ExceptionGroup("", [OSError()])]
)
async def test_the_blocks_exception_leaves_as_it_came(scope, cancelled, make_error):
    error, context = make_error(), ValueError()
    error.__context__ = context
    with trio.CancelScope() as outside, pytest.raises(type(error)) as caught:
        async with scope() as nursery:
            nursery.start_soon(trio.sleep_forever)
            if cancelled:
                outside.cancel()
            raise error
    assert caught.value is error
    assert error.__context__ is context


@either_scope
async def test_a_tasks_failure_leaves_bare(scope):
    with pytest.raises(KeyError):
        async with scope() as nursery:
            nursery.start_soon(fail, KeyError())
            await trio.sleep_forever()


async def test_two_failures_are_both_kept():
    with pytest.RaisesGroup(KeyError, OSError):
        async with open_scope() as nursery:
            nursery.start_soon(fail, KeyError())
            raise OSError


async def test_ctrl_c_in_the_block_leaves_bare_though_a_task_fails_after_it():
    with pytest.raises(KeyboardInterrupt) as caught:
        async with open_scope() as nursery:
            nursery.start_soon(fail, OSError())
            raise KeyboardInterrupt
    assert isinstance(caught.value.__context__, OSError)


async def test_ctrl_c_in_a_task_leaves_bare_with_the_blocks_failure_as_context():
    with pytest.raises(KeyboardInterrupt) as caught:
        async with open_scope() as nursery:
            nursery.start_soon(fail, KeyboardInterrupt())
            raise OSError
    assert isinstance(caught.value.__context__, OSError)


@pytest.mark.parametrize("from_outside", [False, True])
async def test_a_cancellation_is_caught_by_the_scope_that_caused_it(from_outside):
    with trio.CancelScope() as outside:
        async with open_scope() as nursery:
            (outside if from_outside else nursery.cancel_scope).cancel()
            await trio.sleep_forever()
    assert outside.cancelled_caught == from_outside


@either_scope
async def test_no_cancellation_leaves_a_task(scope):
    async def use():
        async with scope() as nursery:
            nursery.start_soon(trio.sleep_forever)
            await trio.lowlevel.checkpoint()

    assert await cancel_sweep(use) > 0


async def test_a_lingering_task_works_on_through_teardown(autojump_clock):
    done = trio.Event()

    async def reply():
        await trio.sleep(2)
        done.set()

    with trio.move_on_after(1) as outside:
        async with open_lingering_scope() as nursery:
            nursery.start_soon(reply)
            await wait_for_close(done, 10, 5)
    assert done.is_set()
    assert outside.cancelled_caught


@pytest.mark.parametrize(("cancel_at", "waited"), [(99, 10), (1, 3), (9, 10)])
async def test_a_farewell_is_bounded_and_cut_short_by_cancellation(
    autojump_clock, cancel_at, waited
):
    with trio.move_on_at(cancel_at) as outside:
        await wait_for_close(trio.Event(), 10, 2)
    assert (trio.current_time(), outside.cancelled_caught) == (waited, cancel_at < 10)

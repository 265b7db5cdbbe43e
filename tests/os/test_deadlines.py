import pytest
import trio

from mcp_trio._scopes.deadlines import Deadline, waiting_for_user


async def ask_user(seconds):
    with waiting_for_user():
        await trio.sleep(seconds)


@pytest.mark.parametrize(("seconds", "ends_at"), [(5, 5), (0, 0), (-1, 0)])
async def test_it_ends_the_block(seconds, ends_at, autojump_clock):
    with Deadline(seconds) as scope:
        await trio.sleep_forever()
    assert scope.cancelled_caught
    assert trio.current_time() == ends_at


async def test_blocks_share_its_seconds_and_the_time_between_them_is_free(autojump_clock):
    deadline = Deadline(5)
    with deadline:
        await trio.sleep(3)
    await trio.sleep(100)
    with deadline:
        await trio.sleep_forever()
    assert trio.current_time() == 105


async def test_waiting_for_the_user_stops_every_deadline_around(autojump_clock):
    with Deadline(10):
        with Deadline(5):
            await trio.sleep(1)
            await ask_user(100)
            await trio.sleep_forever()
        assert trio.current_time() == 105
        await trio.sleep_forever()
    assert trio.current_time() == 110


async def test_overlapping_waits_of_child_tasks_count_once(autojump_clock):
    with Deadline(5):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask_user, 50)
            await trio.sleep(10)
            nursery.start_soon(ask_user, 90)
        await trio.sleep_forever()
    assert trio.current_time() == 105


async def test_neither_the_callers_timeout_nor_another_tasks_deadline_stops(
    nursery, autojump_clock
):
    nursery.start_soon(ask_user, 100)
    with Deadline(5):
        await trio.sleep_forever()
    with trio.move_on_after(2), Deadline(1):
        await ask_user(100)
    assert trio.current_time() == 7


async def test_a_wait_that_fails_starts_the_clock_again(autojump_clock):
    with Deadline(5):
        with trio.move_on_after(20):
            await ask_user(100)
        await trio.sleep_forever()
    assert trio.current_time() == 25


async def test_a_wait_may_span_two_blocks(nursery, autojump_clock):
    deadline = Deadline(5)
    with deadline:
        nursery.start_soon(ask_user, 100)
        await trio.sleep(10)
    with deadline:
        await trio.sleep_forever()
    assert trio.current_time() == 105


async def test_a_lifted_deadline_stays_lifted(autojump_clock):
    deadline = Deadline(5)
    with deadline as scope:
        deadline.lift()
        await ask_user(10)
        await trio.sleep(1000)
    assert not scope.cancel_called


async def test_an_exception_passes_through(autojump_clock):
    with pytest.raises(KeyError), Deadline(5):
        raise KeyError

"""What every store must do. A subclass provides the fixture ``store``, and `pass_time`."""

from contextlib import asynccontextmanager

import pytest
import trio

from mcp_trio._store.base import Receiver
from mcp_trio.testing import cancel_sweep


class Replica:
    def __init__(self):
        self._sender, self.heard = trio.open_memory_channel(10_000)
        self.receiver = Receiver(self._sender.send_nowait, lambda: self._sender.send_nowait("gap"))


@asynccontextmanager
async def joined(store, name="server"):
    replica = Replica()
    async with store._connect(name, replica.receiver) as replica.store:
        yield replica


class StoreContract:
    async def pass_time(self, seconds):
        await trio.sleep(seconds)

    async def test_a_swap_happens_only_from_the_expected_value(self, store):
        async with joined(store) as a, joined(store) as b:
            assert await a.store.get("key") is None
            assert not await a.store.swap("key", b"old", b"new")
            assert await a.store.swap("key", None, b"\x00\xff\r\n", 60)
            assert not await b.store.swap("key", None, b"other", 60)
            assert await b.store.swap("key", b"\x00\xff\r\n", b"second")
            assert await a.store.get("key") == b"second"
            assert await a.store.swap("key", b"second", None)
            assert await b.store.get("key") is None

    async def test_no_update_is_lost_among_many_writers(self, store):
        async def increment(connection):
            while True:
                old = await connection.get("count")
                await trio.lowlevel.checkpoint()
                if await connection.swap("count", old, b"%d" % (int(old) + 1)):
                    return

        async with joined(store) as a, joined(store) as b:
            await a.store.swap("count", None, b"0", 60)
            async with trio.open_nursery() as nursery:
                for replica in [a, b] * 10:
                    nursery.start_soon(increment, replica.store)
            assert await a.store.get("count") == b"20"

    async def test_a_key_keeps_its_time_until_it_is_given_another(self, store):
        async with joined(store) as a:
            for key in ("renewed", "kept"):
                await a.store.swap(key, None, b"1", 1)
            await a.store.swap("renewed", b"1", b"2", 60)
            await a.store.swap("kept", b"1", b"2")
            await self.pass_time(1.1)
            assert [await a.store.get(key) for key in ("renewed", "kept")] == [b"2", None]

    async def test_a_large_value_comes_back_whole(self, store):
        value = bytes(range(256)) * 160_000  # This is more than Redis queues for a subscriber.
        async with joined(store) as a:
            await a.store.swap("large", None, value, 60)
            assert await a.store.get("large") == value

    async def test_values_outlast_the_replica_and_belong_to_one_server(self, store):
        async with joined(store) as a:
            await a.store.swap("key", None, b"1", 60)
        async with joined(store) as b, joined(store, "server:") as stranger:
            assert (await b.store.get("key"), await stranger.store.get("key")) == (b"1", None)

    async def test_a_message_reaches_the_other_replicas_in_order(self, store):
        async with joined(store) as a, joined(store) as b, joined(store, "other") as stranger:
            stranger.store.publish({"from": "stranger"})
            await stranger.store.get("key")
            for number in range(100):
                a.store.publish({"number": number})
            assert [(await b.heard.receive())["number"] for _ in range(100)] == list(range(100))
            b.store.publish({"from": "b"})
            assert await a.heard.receive() == {"from": "b"}

    async def test_a_last_message_goes_out_from_a_cancelled_scope(self, store):
        async with joined(store) as b:
            with trio.CancelScope() as scope:
                async with joined(store) as a:
                    scope.cancel()
                    with trio.CancelScope(shield=True):
                        assert await a.store.swap("key", None, b"1", 60)
                    a.store.publish({"last": True})
            assert await b.heard.receive() == {"last": True}

    async def test_replicas_share_a_bucket_that_refills(self, store):
        async with joined(store) as a, joined(store) as b:
            assert [await each.store.charge("ada", 2) for each in (a, b)] == [0, 0]
            assert await a.store.charge("ada", 2) == pytest.approx(30, abs=5)
            assert await b.store.charge("bob", 2) == 0
            waits = [await a.store.charge("eve", 60) for _ in range(100)]
            assert waits[:60] == [0] * 60
            assert 0 < max(waits) <= 1
            await self.pass_time(1.1)
            assert await b.store.charge("eve", 60) == 0

    async def test_nothing_is_left_wherever_it_is_cancelled(self, store):
        async def use():
            async with joined(store) as a:
                await a.store.swap("key", await a.store.get("key"), b"1", 60)
                a.store.publish({})
                await trio.lowlevel.checkpoint()

        assert await cancel_sweep(use) > 0

import pytest
import trio

from mcp_trio._store.memory import MemoryStore

from .contract import StoreContract, joined


class TestMemoryStore(StoreContract):
    @pytest.fixture
    def store(self):
        return MemoryStore()

    async def test_what_has_expired_is_freed(self, store, autojump_clock):
        async with joined(store) as a:
            for number in range(100):
                await a.store.swap(str(number), None, b"1", 10)
            await trio.sleep(10)
            await a.store.get("any")
        assert not store._servers["server"].values

"""What a `RedisStore` does that needs no Redis. tests/interop/test_redis.py has the rest."""

import ssl

import pytest
import trio

import mcp_trio
from mcp_trio.redis import RedisStore
from mcp_trio.testing import assert_no_leaks

from ..peers.listening import free_port
from ..tasks.jobs import Jobs


@pytest.mark.parametrize(
    ("url", "place", "database", "login"),
    [
        ("redis://cache", "cache:6379", 0, ("", "")),
        ("valkey://:s%40cret@[::1]:7000/3", "[::1]:7000", 3, ("", "s@cret")),
        ("rediss://ada:secret@cache/", "cache:6379", 0, ("ada", "secret")),
        ("unix://:secret@/run/redis.sock?db=2", "/run/redis.sock", 2, ("", "secret")),
    ],
)
def test_urls_are_read_and_their_passwords_never_shown(url, place, database, login):
    store = RedisStore(url)
    address = store._address
    assert repr(store) == f"<mcp_trio.redis.RedisStore at {place}>"
    assert (address.database, (address.user, address.password)) == (database, login)
    assert (address.ssl_context is not None) == url.startswith("rediss")


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        ("localhost:6379", {}, "must begin with redis://"),
        ("redis://:secret@cache:port", {}, "invalid host or port"),
        ("redis://:secret@cache/zero", {}, "database's number"),
        ("redis://cache?password=secret", {}, "database's number"),
        ("unix://run/redis.sock", {}, "three slashes"),
        ("redis://cache", {"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "rediss://"),
        ("redis://cache", {"replica_timeout": 0}, "must be positive"),
    ],
)
def test_unusable_settings_are_named(url, options, words):
    with pytest.raises(ValueError, match=words) as refusal:
        RedisStore(url, **options)
    assert "secret" not in str(refusal.value)


def test_a_url_is_no_store():
    with pytest.raises(TypeError, match=r"store must be an mcp_trio\.redis\.RedisStore, not str"):
        mcp_trio.Server("s", store="redis://cache")


@pytest.mark.parametrize(
    ("greeting", "words"),
    [
        (None, "could not be reached"),
        (b"", "did not answer within 5 s"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "is not Redis"),
    ],
)
async def test_serving_begins_without_redis(nursery, autojump_clock, caplog, greeting, words):
    async def answer(stream):
        async for _ in stream:
            await stream.send_all(greeting)

    port = free_port()
    if greeting is not None:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, answer, listeners)
        port = listeners[0].socket.getsockname()[1]
    jobs = Jobs(store=RedisStore(f"redis://127.0.0.1:{port}"))
    with assert_no_leaks():
        async with mcp_trio.open_client(jobs.server) as client:
            assert (await client.call_tool("plain")).text == "plain"
            with pytest.raises(mcp_trio.RemoteError, match=f"store is unavailable: .*{words}"):
                await client.start_task("hold")
            await trio.sleep(20)
        await trio.testing.wait_all_tasks_blocked()
    assert jobs.runs == []
    assert sum("is away" in message for message in caplog.messages) == 1

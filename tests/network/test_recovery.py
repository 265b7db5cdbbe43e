"""Broken streams, expired sessions and lost connections."""

import itertools

import httpx
import pytest
import trio

import mcp_trio
from mcp_trio import types
from mcp_trio._client.options import backoff
from mcp_trio._scopes.deadlines import waiting_for_user

from .helpers import QUICK, echo, expect
from .listener import foreign_sockets
from .server import HTTP_KINDS, KINDS, STREAMABLE_KINDS, never_answer, rpc_error, status
from .service import error, notification, text_result

ENDINGS = ["reset", "fin", "end"]


def break_off(ending, after=None):
    """A script that ends its reply early: at once, or ``after`` some bytes of a stream."""

    async def script(exchange):
        if after is not None:
            await exchange.start_stream()
            await exchange.chunk(after)
        await getattr(exchange, ending)()

    return script


@pytest.mark.parametrize("kind", STREAMABLE_KINDS)
@pytest.mark.parametrize(
    "script",
    [break_off("reset"), break_off("fin"), *(break_off(e, b'data: {"jso') for e in ENDINGS)],
)
async def test_an_early_end_fails_that_call_alone_and_it_is_not_repeated(serve, kind, script):
    server = await serve(kind)
    async with mcp_trio.open_client(server.target()) as client, trio.open_nursery() as others:
        others.start_soon(client.call_tool, "hang")
        await server.until(lambda: server.hanging)
        server.on("tools/call", script, times=1)
        with pytest.raises(mcp_trio.ConnectionLostError) as caught:
            await echo(client)
        assert type(caught.value) is mcp_trio.ConnectionLostError
        assert len(server.seen("tools/call")) == 2
        await echo(client)
        assert server.hanging == 1
        others.cancel_scope.cancel()


@pytest.mark.parametrize("kind", HTTP_KINDS)
async def test_a_listing_is_sent_once_more(serve, kind):
    server = await serve(kind)
    server.on("tools/list", break_off("reset"), times=1)
    async with mcp_trio.open_client(server.target()) as client:
        assert len(await client.list_tools()) == len(server.tools)
    assert len(server.seen("tools/list")) == 2


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_2025_stream_is_resumed_from_its_last_whole_event_after_retry(serve, ending):
    server = await serve("http2025")

    async def go_on(exchange):
        await exchange.start_stream()
        await exchange.event(text_result(server.seen("tools/call")[0], "hi"), b"id: c\n")

    async with mcp_trio.open_client(server.target()) as client:
        await server.until(lambda: server.listeners)
        server.on("tools/call", break_off(ending, b"id: a\nretry: 200\ndata:\n\nid: cut\ndata: {"))
        server.on("GET", break_off(ending, b"id: b\n\n"), times=1)
        server.on("GET", go_on)
        await echo(client)
    steps = [*server.requests("tools/call"), *server.requests("GET")[1:]]
    assert [step.headers.get("last-event-id") for step in steps] == [None, "a", "b"]
    assert all(b.time - a.time >= 0.2 for a, b in itertools.pairwise(steps))
    assert not server.seen("notifications/cancelled")


async def test_a_call_cancelled_while_it_is_resumed_is_aborted(serve):
    server = await serve("http2025")
    async with mcp_trio.open_client(server.target()) as client:
        await server.until(lambda: server.listeners)
        server.on("tools/call", break_off("end", b"id: a\nretry: 1\n\n"))
        server.on("GET", never_answer)
        async with trio.open_nursery() as calls:
            calls.start_soon(echo, client)
            await server.until(lambda: len(server.requests("GET")) == 2)
            calls.cancel_scope.cancel()
        await server.until(lambda: server.seen("notifications/cancelled") and server.in_flight == 1)


async def test_exhausted_resumption_rebuilds_the_connection(serve):
    server = await serve("http2025")
    async with mcp_trio.open_client(server.target(), reconnect=QUICK) as client:
        await server.until(lambda: server.listeners)
        server.on("tools/call", break_off("end", b"id: a\n\n"), times=1)
        server.on("GET", status(500), times=3)
        with pytest.raises(mcp_trio.ConnectionLostError, match="resume a stream in 3 tries"):
            await echo(client)
        await echo(client)
        assert list(server.sessions) == ["session-2"]
        assert len(server.seen("tools/call")) == len(server.seen("tools/list")) == 2


@pytest.mark.parametrize("body", [b"", error(None, -32001)])
async def test_an_expired_session_gets_one_shared_handshake(serve, body):
    server = await serve("http2025")

    async def expired(exchange):
        old = exchange.headers.get("mcp-session-id") == "session-1"
        await (status(404, body) if old else server.as_usual)(exchange)

    async with (
        mcp_trio.open_client(server.target()) as client,
        client.listen(resource_subscriptions=["file:///a"]) as events,
    ):
        await client.list_tools()
        server.on("*", expired)
        async with trio.open_nursery() as calls:
            for number in range(20):
                calls.start_soon(echo, client, str(number))
        assert len(server.seen("initialize")) == 2
        assert await anext(events) == types.EventsMissed()
        assert server.requests("resources/subscribe")[1].headers["mcp-session-id"] == "session-2"
        await server.until(lambda: len(server.requests("GET")) == 2 and server.in_flight == 1)
        await server.announce("resources/updated", uri="file:///a")
        assert await anext(events) == types.ResourceUpdated(uri="file:///a")
    sessions = [exchange.headers["mcp-session-id"] for exchange in server.requests("tools/call")]
    assert sessions.count("session-2") == 20


async def test_a_request_is_sent_again_only_once(serve):
    server = await serve("http2025")
    server.on("tools/call", status(404))
    async with mcp_trio.open_client(server.target()) as client:
        with pytest.raises(mcp_trio.ConnectionLostError, match="expired"):
            await echo(client)
    assert len(server.seen("tools/call")) == 2


async def test_a_404_that_is_the_reply_of_a_live_session_does_not_repeat_the_call(serve):
    server = await serve("http2025")
    server.on("tools/call", rpc_error(404, -32602))
    async with mcp_trio.open_client(server.target()) as client:
        with pytest.raises(mcp_trio.RemoteError):
            await echo(client)
    assert len(server.seen("tools/call")) == len(server.seen("initialize")) == 1


async def test_a_login_during_a_renewal_does_not_count_against_connect_timeout(serve, mock_clock):
    class Login(httpx.Auth):
        async def async_auth_flow(self, request):
            if server.seen("initialize") and b'"initialize"' in request.content:
                with waiting_for_user():
                    mock_clock.jump(100)
                    await trio.testing.wait_all_tasks_blocked()
            yield request

    server = await serve("http2025")
    async with mcp_trio.open_client(server.target(auth=Login())) as client:
        server.forget_sessions()
        await client.ping()
        assert client.statistics().reconnects == 0


async def test_an_expired_2024_session_is_replaced(serve):
    server = await serve("sse")
    async with mcp_trio.open_client(server.target()) as client:
        await echo(client)
        server.forget_sessions()
        await echo(client)
        assert client.statistics().reconnects == 1


async def test_with_reconnection_off_an_expired_session_closes_all(serve):
    server = await serve("http2025")
    before = foreign_sockets()
    async with mcp_trio.open_client(server.target(), reconnect=False) as client:
        server.forget_sessions()
        await expect(mcp_trio.ConnectionLostError, client.ping)
        assert "expired" in str(await client.wait_closed())
        assert foreign_sockets() == before
    assert len(server.seen("initialize")) == 1


@pytest.mark.parametrize("kind", STREAMABLE_KINDS)
async def test_three_errors_in_a_row_tear_all_down_and_a_success_resets_the_count(serve, kind):
    server = await serve(kind)

    async def fail(times):
        server.on("tools/call", break_off("reset"), times)
        for _ in range(times):
            await expect(mcp_trio.ConnectionLostError, echo, client)

    async with mcp_trio.open_client(server.target()) as client:
        async with trio.open_nursery() as others:
            others.start_soon(expect, mcp_trio.ConnectionLostError, client.call_tool, "hang")
            await server.until(lambda: server.hanging)
            for _ in range(3):
                await fail(2)
                await echo(client)
            assert server.hanging == 1
            await fail(3)
        await echo(client)
        await server.until(lambda: not server.hanging)
        assert client.statistics().reconnects == 1
        assert len(server.seen("tools/list")) == 2, "what was known of the tools is dropped"


async def test_an_errors_text_does_not_make_it_terminal(serve):
    server = await serve("http2026")
    server.on("tools/call", status(500, b"ECONNRESET: Connection reset by peer, timed out"), 5)
    async with mcp_trio.open_client(server.target(), reconnect=False) as client:
        for _ in range(5):
            await expect(mcp_trio.HttpStatusError, echo, client)
        await echo(client)


@pytest.mark.parametrize("kind", STREAMABLE_KINDS)
@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_broken_listening_stream_comes_back_and_says_so(serve, kind, ending):
    server = await serve(kind)
    name = "GET" if kind == "http2025" else "subscriptions/listen"
    async with (
        mcp_trio.open_client(server.target(), reconnect=QUICK) as client,
        client.listen(tools_list_changed=True) as events,
    ):
        for _ in range(5):
            await server.until(lambda: server.listeners)
            await server.announce()
            assert await anext(events) == types.ToolsListChanged()
            exchange = server.requests(name)[-1]
            exchange.connection.nursery.start_soon(end_and_close, exchange, ending)
            assert await anext(events) == types.EventsMissed()
        assert client.statistics().reconnects == 0, "a stream that has served resets the count"


async def end_and_close(exchange, ending):
    await getattr(exchange, ending)()
    await exchange.fin()


async def test_the_standing_stream_is_resumed_without_a_gap(serve):
    server = await serve("http2025")
    async with (
        mcp_trio.open_client(server.target()) as client,
        client.listen(tools_list_changed=True) as events,
    ):
        await server.until(lambda: server.listeners)
        (first,) = server.requests("GET")
        await first.event(notification("tools/list_changed"), b"id: 9\nretry: 10\n")
        first.connection.nursery.start_soon(end_and_close, first, "end")
        await server.until(lambda: len(server.requests("GET")) == 2 and len(server.listeners) == 1)
        await server.announce()
        assert [await anext(events), await anext(events)] == [types.ToolsListChanged()] * 2
    assert server.requests("GET")[1].headers["last-event-id"] == "9"


async def test_a_standing_stream_that_always_ends_is_opened_ever_more_slowly(serve):
    server = await serve("http2025")
    server.on("GET", break_off("end", b"retry: 0\n\n"))
    policy = mcp_trio.Reconnect(initial_delay=0.02)
    async with mcp_trio.open_client(server.target(), reconnect=policy):
        await server.until(lambda: len(server.requests("GET")) == 7)
    gaps = [b.time - a.time for a, b in itertools.pairwise(server.requests("GET")[:7])]
    assert all(gap >= 0.01 * 2**number for number, gap in enumerate(gaps))


def test_delays_are_jittered_and_capped():
    delays = [backoff(mcp_trio.Reconnect(), failures) for failures in range(7, 2000)]
    assert 5 <= min(delays) < 6
    assert 9 < max(delays) <= 10


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
async def test_a_server_that_restarts(serve, kind, tls):
    server = await serve(kind, tls)
    async with (
        mcp_trio.open_client(server.target(), reconnect=QUICK) as client,
        client.listen(tools_list_changed=True) as events,
    ):
        async with trio.open_nursery() as calls:
            calls.start_soon(expect, mcp_trio.ConnectionLostError, client.call_tool, "hang")
            await server.until(lambda: server.hanging)
            await server.stop()
        await expect(mcp_trio.ConnectionLostError, echo, client)
        await server.start()
        await echo(client)
        assert await anext(events) == types.EventsMissed()
        await server.until(lambda: server.listeners)
        await server.announce()
        while await anext(events) != types.ToolsListChanged():
            pass
    assert [call["params"]["name"] for call in server.seen("tools/call")] == ["hang", "echo"]


async def test_a_call_does_not_fail_for_an_attempt_that_began_before_it(serve):
    server = await serve("websocket")
    called = trio.Event()

    async def still_starting(exchange):
        await called.wait()
        await exchange.respond(503)

    async with mcp_trio.open_client(server.target()) as client, trio.open_nursery() as calls:
        server.on("GET", still_starting, times=1)
        await server.stop()
        await server.start()
        await server.until(lambda: len(server.requests("GET")) == 2)
        calls.start_soon(echo, client)
        await trio.testing.wait_all_tasks_blocked()
        called.set()


async def test_a_probe_that_never_arrived_says_nothing_of_the_servers_era(serve):
    server = await serve("http2026")
    await server.stop()
    dials = []

    class Counting(httpx.Auth):
        def auth_flow(self, request):
            dials.append(request)
            yield request

    with pytest.raises(mcp_trio.ConnectError, match="refused"):
        async with mcp_trio.open_client(server.target(auth=Counting())):
            pass
    assert [request.headers.get("mcp-method") for request in dials] == ["server/discover"]


@pytest.mark.parametrize("kind", KINDS)
async def test_the_first_call_after_a_quick_restart_works(serve, kind):
    server = await serve(kind)
    async with mcp_trio.open_client(server.target()) as client:
        for _ in range(3):
            await echo(client)
            await server.stop()
            await server.start()
            await trio.testing.wait_all_tasks_blocked(0.01)
        await echo(client)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "reconnect", [False, mcp_trio.Reconnect(attempts=2, initial_delay=0.01)], ids=["off", "spent"]
)
async def test_a_server_that_stays_away_is_reported_lost_and_all_is_closed(serve, kind, reconnect):
    server = await serve(kind)
    before = foreign_sockets()
    async with mcp_trio.open_client(server.target(), reconnect=reconnect) as client:
        await server.until(lambda: server.listeners or server.revision == "2026-07-28")
        await server.stop()
        if kind == "http2026":  # there is no connection but that of a request
            for _ in range(3):
                await expect(mcp_trio.ConnectionLostError, client.ping)
        assert isinstance(await client.wait_closed(), mcp_trio.ConnectionLostError)
        assert foreign_sockets() == before
        await expect(mcp_trio.ConnectionLostError, client.ping)

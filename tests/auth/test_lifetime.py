"""Cancellation, our own time limits, and requests that nobody waits for."""

import socket

import httpx
import pytest
import trio

from mcp_trio import AuthError
from mcp_trio.auth import FileStore
from mcp_trio.testing import cancel_sweep
from tests.network.helpers import QUICK, echo, eventually
from tests.network.server import status

from .issuer import let_time_pass, query_of


def is_listening(visit):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx.URL(visit["redirect_uri"]).port)) == 0


async def test_a_cancelled_login_closes_its_listener_and_the_next_one_works(site):
    site.needs["tools/call"] = "write"
    async with site.open() as client:
        site.browser.hesitate()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(echo, client)
            await site.browser.opened.wait()
            assert is_listening(site.browser.visits[-1])
            await client.list_tools()  # other calls go on meanwhile
            nursery.cancel_scope.cancel()
        assert not is_listening(site.browser.visits[-1])
        site.browser.may_proceed.set()
        await echo(client)


async def test_an_abandoned_login_ends_and_closes_its_listener(site):
    site.browser.hesitate()
    with pytest.raises(AuthError, match="login_timeout"):
        async with site.open(site.oauth(login_timeout=0.05)):
            pass
    (visit,) = site.browser.visits
    assert not is_listening(visit)


def slow_person(site, clock):
    async def on_login(url):
        back = await site.browser.consent(url)
        await trio.testing.wait_all_tasks_blocked(0.05)
        clock.jump(500)
        await trio.testing.wait_all_tasks_blocked()
        return back

    return site.oauth(on_login=on_login)


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        ("http2026", "server/discover"),
        ("http2026", "tools/call"),
        ("http2026", "subscriptions/listen"),
        ("http2025", "initialize"),
        ("http2025", "notifications/initialized"),
        ("sse", "tools/call"),
        ("websocket", "GET"),
    ],
)
async def test_time_in_the_browser_counts_against_no_limit(mock_clock, protect, kind, step):
    site = await protect(kind)
    site.needs[step] = "more"
    async with site.open(slow_person(site, mock_clock), request_timeout=30) as client:
        async with client.listen(tools_list_changed=True), trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(echo, client)
        assert client.statistics().reconnects == 0
    assert trio.current_time() >= 500
    assert len(site.browser.visits) <= 2
    if kind == "http2026":
        assert not site.server.requests("initialize")


@pytest.mark.parametrize("kind", ["http2025", "http2026"])
async def test_a_handshake_that_needs_no_token_does_not_cut_the_probes_login(protect, kind):
    site = await protect(kind)
    site.browser.hesitate()

    async def slow_metadata(exchange):
        await site.server.until(lambda: site.server.requests("initialize"))
        await site.issuer.as_usual(exchange)

    async def for_anybody(exchange):
        await site.browser.opened.wait()
        await (site.server.as_usual if kind == "http2025" else status(400))(exchange)
        await trio.testing.wait_all_tasks_blocked(0.05)
        site.browser.may_proceed.set()

    site.issuer.scripts["/.well-known/oauth-authorization-server"] = slow_metadata
    site.scripts["initialize"] = for_anybody
    async with site.open():
        pass
    assert len(site.browser.visits) == len(site.issuer.grants("authorization_code")) == 1


async def test_the_listener_closes_before_an_on_login_that_cannot_be_cancelled_returns(site):
    async def on_login(url):
        scope.cancel()
        with trio.CancelScope(shield=True):
            await eventually(lambda: not is_listening(query_of(url)))

    with trio.CancelScope() as scope:
        await site.oauth(on_login=on_login).login(site.server.url)
    assert scope.cancelled_caught


async def test_nor_against_the_renewal_of_a_session(mock_clock, protect):
    site = await protect("http2025")
    async with site.open(slow_person(site, mock_clock), request_timeout=30) as client:
        site.needs["initialize"] = "more"
        site.server.forget_sessions()
        await client.list_tools()
        assert client.statistics().reconnects == 0
    assert len(site.browser.visits) == 2


def end_the_login(site):
    site.issuer.access.clear()
    site.issuer.refresh.clear()


async def test_a_cancel_notice_and_the_delete_start_no_login(protect):
    site = await protect("http2025")
    async with site.open() as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "hang")
            await site.server.until(lambda: site.server.hanging)
            end_the_login(site)
            nursery.cancel_scope.cancel()
        await site.server.until(lambda: "notifications/cancelled" in site.refused)
    await site.server.until(lambda: "DELETE" in site.refused)
    assert len(site.browser.visits) == len(site.issuer.clients) == 1


async def test_a_reopened_stream_refreshes_but_leaves_a_login_to_the_next_call(protect):
    site = await protect("http2025")
    server = site.server

    async def reopen(after):
        await server.until(lambda: server.listeners)
        after()
        server.requests("GET")[-1].connection.nursery.cancel_scope.cancel()
        await server.until(lambda: not server.listeners)

    def streams():
        return [e for e in server.requests("GET") if e.path == "/mcp"]

    async with site.open(reconnect=QUICK) as client:
        await reopen(site.issuer.access.clear)
        await server.until(lambda: server.listeners)
        assert len(site.issuer.grants("refresh_token")) == 1
        before = len(streams())
        await reopen(lambda: end_the_login(site))
        await eventually(lambda: len(streams()) > before + 5)
        assert len(site.browser.visits) == 1
        await echo(client)
        await server.until(lambda: server.listeners)
        assert client.statistics().reconnects == 0


async def test_a_stream_that_was_refused_opens_after_the_next_login(protect):
    site = await protect("http2025")
    site.needs |= {"GET": "more", "tools/call": "more"}
    async with site.open() as client:
        await site.server.until(lambda: "GET" in site.refused)
        assert len(site.browser.visits) == 1
        await echo(client)
        await site.server.until(lambda: site.server.listeners)


async def test_the_sweep_of_a_whole_login(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")

    async def log_in():
        for path in folder.glob("*.json"):
            path.unlink()
        async with site.open(site.oauth(store=FileStore(folder))) as client:
            await client.list_tools()

    await log_in()
    await site.server.until(site.server.is_idle)
    await site.issuer.until(site.issuer.is_idle)
    assert await cancel_sweep(log_in, check=site.is_idle, settle=30, teardown_limit=10) > 50
    assert site.issuer.grants("authorization_code")[1:]


async def test_the_sweep_of_a_refresh_which_never_loses_the_login(
    site, issuer, tmp_path, monkeypatch
):
    for name in ("_HURRIED_CLOSE", "NOTICE_TIMEOUT"):  # a busy machine may need longer
        monkeypatch.setattr(f"mcp_trio._transports.client.streamable.{name}", 8)
    await site.oauth(store=FileStore(tmp_path)).login(site.server.url)

    async def refresh():
        let_time_pass(tmp_path, issuer)
        async with site.open(site.oauth(store=FileStore(tmp_path), on_login=None)) as client:
            issuer.access.clear()  # once ahead of time, and once after a 401
            await client.list_tools()

    await eventually(site.is_idle)
    assert await cancel_sweep(refresh, check=site.is_idle, settle=30, teardown_limit=10) > 50

"""The HTTP sessions of the revisions before 2026."""

import json
import re
import socket

import pytest
import trio
import trio.testing

import mcp_trio
from mcp_trio.testing import take_census

from .peers import OLD, call, http, initialize, request, until

PING = request("ping", number=9, stateless=False)
WAIT = call("wait", stateless=False)
CANCEL = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}


async def once(place, *args, **kwargs):
    with await place.connect() as peer:
        return await peer.exchange(*args, **kwargs)


async def begin(place, *revision):
    status, headers, _ = await once(place, initialize(*revision))
    assert status == 200
    return {"Mcp-Session-Id": headers["mcp-session-id"]}


async def test_a_dropped_post_leaves_its_handler_running_until_it_is_cancelled(serve):
    app, place = await serve("http")
    session = await begin(place)
    await once(place, WAIT, session)
    await until(lambda: app.counts == (0, 1, 1))
    assert (await once(place, CANCEL, await begin(place)))[0] == 202  # of another session
    assert app.waiting == 1
    assert (await once(place, CANCEL, session))[0] == 202
    await until(lambda: app.counts == (0, 2, 0))


async def test_a_cancel_notice_may_overtake_its_request(serve):
    app, place = await serve("http")
    session = await begin(place)
    await once(place, CANCEL, session)
    with await place.connect() as peer:
        await peer.exchange(WAIT, session)
        assert b"begun" not in await peer.expect(b"0\r\n\r\n")
    assert app.waiting == 0


async def test_delete_ends_the_handlers_and_the_streams(serve):
    app, place = await serve("http")
    session = await begin(place)
    with await place.connect() as calling, await place.connect() as listening:
        await calling.exchange(WAIT, session)
        await listening.exchange(None, session, method="GET")
        assert (await once(place, None, session, method="DELETE"))[0] == 200
        for peer in (calling, listening):
            assert b"result" not in await peer.expect(b"\r\n0\r\n\r\n")
    await until(lambda: app.counts == (0, 0, 0))
    assert (await once(place, PING, session))[0] == 404


@pytest.mark.parametrize("used", [False, True])
async def test_an_abandoned_session_expires_with_its_handlers(used, serve, clock):
    app, place = await serve("http", session_timeout=100)
    session = await begin(place)
    if used:
        assert (await once(place, WAIT, session))[0] == 200
    await until(lambda: app.counts == (0, 1, used))
    clock.jump(101 if used else 61)
    await until(lambda: app.counts == (0, 0, 0))
    status, _, body = await once(place, PING, session)
    assert (status, json.loads(body)["error"]["code"]) == (404, -32001)


async def test_an_open_stream_keeps_a_session_alive(serve, clock):
    _, place = await serve("http", session_timeout=100)
    session = await begin(place)
    with await place.connect() as peer:
        await peer.exchange(None, session, method="GET")
        clock.jump(101)
        assert (await once(place, PING, session))[0] == 200


async def test_max_sessions(serve):
    app, place = await serve("http", max_sessions=2)
    first, _ = await begin(place), await begin(place)
    status, headers, body = await once(place, initialize())
    assert (status, json.loads(body)["id"]) == (503, 0)
    assert "retry-after" in headers
    assert b"max_sessions (2)" in body
    await place.is_serving()  # stateless requests need none
    await once(place, None, first, method="DELETE")
    await until(lambda: app.counts[1] == 1)
    await begin(place)


async def test_a_failed_handshake_leaves_no_session(serve):
    app, place = await serve("http")
    _, headers, body = await once(place, request("initialize", stateless=False))
    assert "error" in json.loads(body)
    assert "mcp-session-id" not in headers
    await until(lambda: app.counts == (0, 0, 0))


async def test_a_new_standing_stream_replaces_the_old_and_gets_what_was_missed(serve):
    app, place = await serve("http")
    session = await begin(place)
    app.server.remove_tool("fail")
    with await place.connect() as old, await place.connect() as new:
        await old.exchange(None, session, method="GET")
        await old.expect(b"list_changed")
        await new.exchange(None, session, method="GET")
        await old.expect(b"\r\n0\r\n\r\n")
        app.server.remove_tool("ask")
        await new.expect(b"list_changed")


async def test_a_question_goes_on_the_stream_of_its_call(serve):
    _, place = await serve("http")
    session = await begin(place)
    with await place.connect() as peer:
        await peer.write(http(call("ask", stateless=False), session))
        await peer.expect(b"elicitation/create")
        answer = {"jsonrpc": "2.0", "id": 1, "result": {"action": "decline"}}
        assert (await once(place, answer, session))[0] == 202
        await peer.expect(b'"decline"')


async def test_an_id_that_is_in_use_is_refused(serve):
    app, place = await serve("http")
    session = await begin(place)
    await once(place, WAIT, session)
    assert b"still running" in (await once(place, WAIT, session))[2]
    assert app.waiting == 1


async def test_batches_are_for_the_revisions_that_have_them(serve):
    _, place = await serve("http")
    batch = [PING, call("echo", text="x", stateless=False), {"jsonrpc": "2.0", "method": "other"}]
    _, _, body = await once(place, batch, await begin(place, "2025-03-26"))
    assert sorted(reply["id"] for reply in json.loads(body)) == [1, 9]
    assert (await once(place, batch, await begin(place)))[0] == 400


async def test_an_unknown_revision_in_the_header_is_refused(serve):
    _, place = await serve("http")
    headers = await begin(place) | {"MCP-Protocol-Version": "1999-01-01"}
    assert (await once(place, PING, headers))[0] == 400


async def last_event_id(peer, sign):
    return re.findall(r"id: (.*)\n", (await peer.expect(sign)).decode())[-1]


@pytest.mark.parametrize("moment", ["while it runs", "after its end", "from a live connection"])
async def test_a_stream_is_resumed_without_repeats(moment, serve):
    app, place = await serve("http")
    session = await begin(place)
    with await place.connect() as first, await place.connect() as second:
        await first.exchange(WAIT, session)
        resuming = session | {"Last-Event-ID": await last_event_id(first, b"begun")}
        if moment != "from a live connection":
            await first.leave("half-close")
        if moment == "after its end":
            app.release.set()
            await until(lambda: app.counts[2] == 0)
        assert (await once(place, None, resuming | await begin(place), method="GET"))[0] == 400
        assert (await second.exchange(None, resuming, method="GET"))[0] == 200
        if moment == "from a live connection":
            assert b"released" not in await first.rest()
        app.release.set()
        assert b"begun" not in await second.expect(b"released")
        await second.expect(b"\r\n0\r\n\r\n")
        assert (await second.exchange(None, resuming, method="GET"))[0] == 400


async def test_resuming_from_the_priming_event_brings_a_missed_question(serve):
    _, place = await serve("http")
    session = await begin(place)
    with await place.connect() as first:
        await first.exchange(call("ask", stateless=False), session)
        resuming = session | {"Last-Event-ID": await last_event_id(first, b"\ndata:\n\n")}
    with await place.connect() as second:
        await second.exchange(None, resuming, method="GET")
        await second.expect(b"elicitation/create")


async def test_the_oldest_unclaimed_reply_makes_way(serve, monkeypatch):
    monkeypatch.setattr("mcp_trio._transports.server.resumption._MAX_UNCLAIMED", 10_000)
    app, place = await serve("http")
    claims = []
    for _ in range(3):
        session = await begin(place)
        with await place.connect() as peer:
            await peer.exchange(WAIT, session)
            claims.append(session | {"Last-Event-ID": await last_event_id(peer, b"begun")})
            await peer.leave("half-close")
        app.release.set()
        await until(lambda: app.counts[2] == 0)
        app.release = trio.Event()
    assert [(await once(place, None, c, method="GET"))[0] for c in claims] == [400, 200, 200]


async def test_earlier_revisions_get_no_empty_event(serve):
    _, place = await serve("http")
    with await place.connect() as peer:
        await peer.exchange(WAIT, await begin(place, "2025-06-18"))
        assert (await peer.expect(b"begun")).count(b"data:") == 1


async def test_our_client_s_call_outlives_its_connection(serve):
    async def cut(_):
        for each in take_census().descriptors:
            if each.state == "ESTABLISHED" and f":{place.address}" in each.addresses:
                with socket.fromfd(each.fd, socket.AF_INET, socket.SOCK_STREAM) as copy:
                    copy.shutdown(socket.SHUT_WR)
        await trio.testing.wait_all_tasks_blocked(0.01)
        app.release.set()

    app, place = await serve("http")
    async with mcp_trio.open_client(place.target, protocol=OLD) as client:
        assert (await client.call_tool("wait", on_progress=cut)).text == "released"

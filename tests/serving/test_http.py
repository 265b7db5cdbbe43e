"""HTTP as other clients write it, and the checks that are on by default."""

import json

import httpx
import pytest

import mcp_trio

from .app import build
from .peers import ECHO, KINDS, LISTEN, UPGRADE, call, headers_for, http, line, request
from .running import SERVE, start


@pytest.fixture
async def peer(serve):
    _, place = await serve("http")
    with await place.connect() as peer:
        yield peer


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/mcp?key=1", "/%6Dcp", "http://localhost/mcp"])
async def test_spellings_of_the_path_are_served_without_a_redirect(path, peer):
    status, _, body = await peer.exchange(ECHO, path=path)
    assert (status, json.loads(body)["result"]["content"][0]["text"]) == (200, "helhel")


@pytest.mark.parametrize(
    ("data", "status", "words"),
    [
        (http(ECHO, path="/other"), 404, "at /mcp"),
        (http(method="GET"), 405, "need a session"),
        (http(ECHO, method="PUT"), 405, "POST"),
        (http(method="CONNECT"), 405, "POST"),
        (http(ECHO, {"Content-Type": "text/plain"}), 415, "application/json"),
        (http(), 400, "not JSON"),
        (http([ECHO]), 400, "Mcp-Session-Id"),
        (http(call("echo", stateless=False)), 400, "Mcp-Session-Id"),
        (http(request("nothing/such")), 404, "-32601"),
        (http(ECHO, {"Mcp-Name": "other"}), 400, "-32020"),
        (http(ECHO, {"Mcp-Method": "tools/list"}), 400, "-32020"),
        (http(LISTEN, {"Accept": "application/json"}), 406, "text/event-stream"),
        (http(ECHO, {"Transfer-Encoding": "chunked"}), 400, "Content-Length"),
        (
            b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: gzip\r\n\r\n",
            501,
            "not HTTP",
        ),
        (http(ECHO, {"Content-Length": 10**12}), 413, "max_message_size"),
        (http(ECHO, {"Content-Length": "-1"}), 400, "not HTTP"),
        (http(ECHO, {"Cookie": "x" * 200_000}), 431, "not HTTP"),
        (http(ECHO, {"Host": "rebound.example"}), 421, "allowed_hosts"),
        (http(ECHO, {"Origin": "https://page.example"}), 403, "allowed_origins"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
async def test_a_refusal_says_why(data, status, words, peer):
    await peer.write(data)
    got, _, body = await peer.response()
    assert got == status
    assert words in str(json.loads(body)["error"])


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (b"localhost", b"rebound.example", 421),
        (b"localhost", b"\xff\xfe", 421),
        (b"Upgrade\r\n", b"Upgrade\r\nOrigin: https://page.example\r\n", 403),
        (b"Upgrade: websocket", b"Upgrade: h2c", 426),
        (b"Version: 13", b"Version: 8", 426),
        (b"Sec-WebSocket-Key", b"Other", 400),
        (b"GET", b"POST", 400),
    ],
)
async def test_a_websocket_s_opening_is_checked(old, new, status, serve):
    _, place = await serve("ws")
    with await place.dial() as peer:
        await peer.write(UPGRADE.replace(old, new))
        assert (await peer.response())[0] == status
        await peer.rest()
    await place.is_serving()


async def test_a_websocket_agrees_to_the_subprotocol(serve):
    _, place = await serve("ws")
    with await place.dial() as peer:
        await peer.write(UPGRADE[:-2] + b"Sec-WebSocket-Protocol: chat, mcp\r\n\r\n")
        assert (await peer.response())[1]["Sec-WebSocket-Protocol"] == "mcp"


async def test_pipelined_requests_are_answered_in_order(peer):
    await peer.write(b"".join(http(call("echo", text="", number=n)) for n in range(20)))
    assert [json.loads((await peer.response())[2])["id"] for _ in range(20)] == list(range(20))


async def test_a_stray_empty_line_between_requests_is_skipped(peer):
    for stray in (b"\r\n", b"\r\n\r\n", b""):
        await peer.write(http(ECHO) + stray)
        assert (await peer.response())[0] == 200
        await peer.write(stray)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_request_with_a_null_id_gets_an_error(kind, serve):
    _, place = await serve(kind)
    with await place.connect() as peer:
        await peer.send(call("echo", number=None, text="") | {"id": None})
        await peer.expect(b"id must be a string or an integer")


async def test_an_offer_to_upgrade_is_ignored(peer):
    for _ in range(2):
        offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
        assert (await peer.exchange(ECHO, offer))[0] == 200


async def test_expect_100_continue(peer):
    await peer.write(http(ECHO, {"Expect": "100-continue"}).removesuffix(line(ECHO)))
    assert (await peer.response())[0] == 100
    await peer.write(line(ECHO))
    assert (await peer.response())[0] == 200


async def test_http_1_0_gets_a_stream_that_ends_with_the_connection(peer):
    await peer.write(http(call("wait", seconds=0)).replace(b"HTTP/1.1", b"HTTP/1.0"))
    words = await peer.rest()
    assert b"chunked" not in words
    assert words.index(b"begun") < words.index(b"released")


async def test_head_gets_no_body(peer):
    await peer.write(http(method="HEAD") + http(ECHO))
    assert b" 405 " in await peer.expect(b"\r\n\r\n")
    assert (await peer.response())[0] == 200


async def test_a_client_that_takes_only_json_gets_no_events(peer):
    _, headers, body = await peer.exchange(call("wait", seconds=0), {"Accept": "application/json"})
    assert headers["content-type"] == "application/json"
    assert b"released" in body


async def test_a_refusal_reaches_a_client_that_is_still_sending(serve):
    _, place = await serve("http", max_message_size=1000)
    async with httpx.AsyncClient(verify=False) as client:
        reply = await client.post(
            place.target.url, content=bytes(8_000_000), headers=headers_for(ECHO)
        )
    assert reply.status_code == 413


@pytest.mark.parametrize("kind", KINDS)
async def test_large_messages_pass_both_ways(kind, serve):
    _, place = await serve(kind, tls=True)
    text = "é\u2028x" * 500_000
    async with mcp_trio.open_client(place.target) as client:
        assert (await client.call_tool("echo", {"text": text})).text == text


async def test_the_path_can_be_chosen(nursery):
    place = await start(nursery, build().server, "http", None, path="/")
    with await place.connect() as peer:
        assert (await peer.exchange(ECHO, path="/"))[0] == 200
        assert (await peer.exchange(ECHO))[0] == 404


@pytest.mark.parametrize("kind", ["http", "ws", "tcp"])
async def test_only_loopback_is_listened_on(kind, nursery):
    listeners = await nursery.start(SERVE[kind], build().server, 0)
    assert [each.socket.getsockname()[0] for each in listeners] == ["127.0.0.1"]

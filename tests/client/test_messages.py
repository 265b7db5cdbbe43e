"""Odd and broken messages from a real process."""

import logging
import os
import sys
import tracemalloc

import pytest
import trio

from mcp_trio import (
    ConnectionLostError,
    ProtocolError,
    RequestTimeoutError,
    Stdio,
    open_client,
    types,
)

from .scripted import ERAS, HANDSHAKE, PING, PROGRAM, STATELESS, only, run

pytestmark = only(*ERAS)
MIB = 1024 * 1024


def reply(text="ok", reply_id="@ID"):
    result = f'{{"content":[{{"type":"text","text":"{text}"}}]}}'
    return f'{{"jsonrpc":"2.0","id":{reply_id},"result":{result}}}\n'


async def raw(client, *parts):
    return await client.call_tool("raw", {"parts": parts})


async def test_noise_is_skipped_and_logged(server, caplog):
    caplog.set_level(logging.INFO, "mcp_trio")
    noise = ["Welcome!\n", "\xff\xfe\n", "\x1b[2J\n", "42\n", "[]\n", '{"id":@ID,"level":30}\n']
    async with server.open() as client:
        for line in noise:
            caplog.clear()
            assert (await raw(client, line, reply())).text == "ok"
            assert "skipped output" in caplog.text
            assert "\x1b" not in caplog.text


async def test_a_banner_without_a_newline_costs_no_handshake(server, revision):
    banner_first = "import runpy, sys; print('{ready}', end=''); del sys.argv[0]; "
    program = banner_first + "runpy.run_path(sys.argv[0])"
    target = Stdio(sys.executable, ["-S", "-c", program, PROGRAM, revision, os.devnull])
    async with open_client(target, protocol=revision) as client:
        assert client.server_info.name == "scripted"


async def test_a_reply_quoted_in_a_log_line_is_not_taken_for_ours(server, caplog):
    async with server.open() as client:
        assert (await raw(client, "from upstream: " + reply("theirs"), reply())).text == "ok"
    assert "a reply to tools/call behind other output" in caplog.text


async def test_blank_lines_a_bom_and_crlf_do_no_harm(server):
    async with server.open() as client:
        for parts in (["\n\r\n \n", reply()], ["\xef\xbb\xbf", reply()], [reply()[:-1], "\r\n"]):
            assert (await raw(client, *parts)).text == "ok"


async def test_line_separators_and_lone_surrogates_arrive_whole(server):
    text = "a\u2028b\u2029c\x85d"
    async with server.open() as client:
        assert (await raw(client, reply(text.encode().decode("latin-1")))).text == text
        for sent in (text, text + "\ud83d"):
            assert await run(client, "echo", text=sent) == {"text": sent}


@pytest.mark.parametrize(
    "parts", [[reply("x" * 2 * MIB)], [["x" * 65536, 16384]]], ids=["big", "endless"]
)
async def test_a_line_past_the_limit_is_an_error_in_bounded_memory(server, parts):
    async with server.open(max_message_size=MIB) as client:
        tracemalloc.start()
        try:
            with pytest.raises(ConnectionLostError, match=r"max_message_size \(1,048,576 bytes"):
                await raw(client, *parts)
            assert tracemalloc.get_traced_memory()[1] < 20 * MIB
        finally:
            tracemalloc.stop()


async def test_a_large_message_below_the_limit_arrives(server):
    before, after = reply("|").split("|")
    async with server.open() as client:
        assert len((await raw(client, before, ["x" * 1024, 32 * 1024], after)).text) == 32 * MIB


@pytest.mark.parametrize("depth", [300, 100_000])
async def test_a_reply_past_the_nesting_limit_fails_its_call_alone(server, depth):
    start = '{"jsonrpc":"2.0","id":@ID,"result":{"structuredContent":'
    async with server.open() as client:
        with pytest.raises(ProtocolError, match="limit of 200 levels"):
            await raw(client, start, ["[", depth], ["]", depth], "}}\n")
        await client.ping()


async def test_null_is_absent_and_the_unknown_is_kept(server):
    hologram = {"type": "hologram", "depth": 3}
    text = {"type": "text", "text": "hi", "annotations": None}
    sent = {"content": [text, hologram], "isError": None, "_meta": None, "novel": 1}
    async with server.open() as client:
        result = await client.call_tool("give", {"result": sent, "error": None})
    assert result.content[0] == types.TextContent(text="hi")
    assert result.content[1].to_wire() == hologram
    assert (result.is_error, result.extra) == (None, {"novel": 1})


async def test_one_malformed_tool_does_not_hide_the_others(server, caplog):
    tools = [{"name": "a"}, {"name": 5}, None, {"name": "b", "inputSchema": "a"}, {"name": "c"}]
    async with server.open({"tools/list": {"tools": tools}}) as client:
        assert [tool.name for tool in await client.list_tools()] == ["a", "c"]
    assert "name is not a string" in caplog.text


async def test_ids_are_echoed_with_their_type_or_the_request_is_ignored(server, revision):
    pings = [f'{{"jsonrpc":"2.0","id":{each},"method":"ping"}}\n' for each in ('"1"', "1", "0")]
    async with server.open() as client:
        await raw(client, *pings, reply())
        if revision in HANDSHAKE:
            await run(client, "ask", requests=[PING])
        await client.ping()
    answered = {message["id"] for message in server.received() if "result" in message}
    assert answered == set() if revision == STATELESS else answered > {"1", 1, 0}


async def test_a_reply_id_turned_into_a_string_is_matched(server):
    async with server.open() as client:
        assert (await raw(client, reply(reply_id='"@ID"'))).text == "ok"


async def test_unknown_and_repeated_replies_are_ignored(server):
    strays = [reply("stray", each) for each in ("9999", '"x"', "null", "true", "1", "[@ID]")]
    async with server.open() as client:
        assert (await raw(client, *strays, reply("first"), reply("again"))).text == "first"
        assert (await raw(client, reply("next"))).text == "next"


async def test_a_late_reply_is_ignored(server):
    async with server.open() as client:
        with trio.CancelScope() as scope:
            await client.call_tool("hang", on_progress=lambda _: scope.cancel())
        late = reply("late", server.received("tools/call")[0]["id"])
        assert (await raw(client, late, reply())).text == "ok"


async def test_a_malformed_reply_fails_its_call_alone(server):
    endings = [
        "}",
        ',"result":null}',
        ',"result":[1]}',
        ',"error":"no"}',
        ',"error":{"code":"x"}}',
        ',"result":{"content":5}}',
        ',"result":{"content":[{"type":"text"}]}}',
        ',"result":{"resultType":"novel"}}',
        ',"result":{"content":[',
        ',"result":{"x":"\xff"}}',
    ]
    async with server.open() as client:
        for ending in endings:
            with pytest.raises(ProtocolError):
                await raw(client, '{"jsonrpc":"2.0","id":@ID' + ending + "\n")
        await client.ping()


def page(name, cursor):
    return {"tools": [{"name": name}], "nextCursor": cursor}


async def test_an_empty_cursor_is_followed(server):
    async with server.open({"tools/list": page("a", ""), "tools/list ": page("b", None)}) as client:
        assert [tool.name for tool in await client.list_tools()] == ["a", "b"]


async def test_a_cursor_that_repeats_ends_the_listing_without_duplicates(server):
    script = {
        "tools/list": page("a", "1"),
        "tools/list 1": page("b", "2"),
        "tools/list 2": page("a", "1"),
    }
    async with server.open(script) as client:
        assert [tool.name for tool in await client.list_tools()] == ["a", "b"]
    assert len(server.received("tools/list")) == 3


async def test_a_cancel_that_races_the_completion_has_one_outcome(server):
    results, cancelled = [], []

    async def call(scope, number):
        with scope:
            results.append((number, await run(client, "echo", number=number)))
        if scope.cancelled_caught:
            cancelled.append(number)

    async with server.open() as client:
        await client.list_tools()
        for number in range(100):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(call, scope := trio.CancelScope(), number)
                for _ in range(number % 10):
                    await trio.lowlevel.checkpoint()
                if number % 3 == 0:
                    await client.ping()
                scope.cancel()
        assert client.statistics().requests_in_flight == 0
    assert results
    assert cancelled
    assert sorted(cancelled + [number for number, _ in results]) == list(range(100))
    assert all(result == {"number": number} for number, result in results)
    numbers = {m["id"]: m["params"]["arguments"]["number"] for m in server.received("tools/call")}
    notices = [numbers[each["requestId"]] for each in server.params("notifications/cancelled")]
    assert len(notices) == len(set(notices))
    assert set(notices) <= set(cancelled)


async def test_the_opening_request_is_never_cancelled(server, revision, caplog):
    caplog.set_level(logging.DEBUG, "mcp_trio.wire")
    opening = "server/discover" if revision == STATELESS else "initialize"

    def cancel_once_sent(record):
        scope.cancel()
        return True

    caplog.handler.addFilter(cancel_once_sent)
    try:
        with trio.CancelScope() as scope:
            async with server.open({opening: None}, protocol=revision):
                pytest.fail("it connected")
    finally:
        caplog.handler.removeFilter(cancel_once_sent)
    (sent,) = [record.frame for record in caplog.records if record.name == "mcp_trio.wire"]
    assert opening.encode() in sent


async def test_a_call_that_times_out_is_cancelled_at_the_server(server):
    async with server.open({"example/slow": None}, request_timeout=0.3) as client:
        with pytest.raises(RequestTimeoutError, match=r"example/slow within request_timeout \(0.3"):
            await client.request("example/slow")
    (call,) = server.received("example/slow")
    assert server.params("notifications/cancelled") == [{"requestId": call["id"]}]

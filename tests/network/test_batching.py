"""Messages that are read and written together keep their order and their ends."""

import pytest
import trio
import trio.testing
from wsproto.frame_protocol import FrameProtocol

import mcp_trio
from mcp_trio._transports.channel import LineChannel, Outbox

from .helpers import echo
from .service import encode, text_result


async def test_a_long_queue_goes_out_before_the_writer_has_had_its_turn():
    class Stream:
        sent = b""

        def send_nowait(self, data):
            self.sent += data
            return len(data)

    outbox = Outbox(LineChannel(stream := Stream(), 100))
    tickets = [outbox.put(b"%d" % number, eager=False) for number in range(20)]
    assert stream.sent.split() == [b"%d" % number for number in range(16)]
    assert [outbox.withdraw(ticket) for ticket in tickets] == [False] * 16 + [True] * 4


@pytest.mark.parametrize("ending", [b"\x88\x02\x03\xf3", b"\x81\x05[1,2", b"\x89\x00"])
async def test_replies_ahead_of_a_close_a_fragment_or_a_ping_are_delivered(serve, ending):
    server, held = await serve("websocket"), []
    async with mcp_trio.open_client(server.target(), reconnect=False) as client:
        await echo(client)

        async def answer_all_at_once(request, _send):
            held.append(encode(text_result(request, "hi")).decode())
            if len(held) == 5:
                frames = map(FrameProtocol(client=False, extensions=[]).send_data, held)
                await server.exchanges[0].write(b"".join(frames) + ending)

        server.answer = answer_all_at_once
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(echo, client)


@pytest.mark.parametrize("tls", [False, True])
async def test_a_pong_never_lands_inside_a_large_message(serve, tls):
    server = await serve("websocket", tls)

    async def keep_pinging():
        for _ in range(200):
            await server.exchanges[0].write(b"\x89\x01p")

    async with mcp_trio.open_client(server.target()) as client, trio.open_nursery() as nursery:
        await echo(client)
        nursery.start_soon(keep_pinging)
        await echo(client, "x" * 6_000_000)

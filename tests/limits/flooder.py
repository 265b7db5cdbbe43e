"""A server that writes thousands of messages in one go, faster than any real one could."""

import json
import struct
from contextlib import asynccontextmanager, suppress

import h11
import trio
import wsproto

import mcp_trio

KINDS = ["tcp", "ws", "http", "sse"]
NEW, OLD = "2026-07-28", "2025-11-25"
OFFERS = {"tools": {"listChanged": True}, "resources": {"subscribe": True}, "logging": {}}
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"


def frame(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}, separators=(",", ":")).encode()


def reply(request, **result):
    return frame(id=request["id"], result=result)


def notification(name, **params):
    return frame(method=f"notifications/{name}", params=params)


def as_websocket(payload):
    if (size := len(payload)) < 126:
        return struct.pack("!BB", 0x81, size) + payload
    head = (
        struct.pack("!BBH", 0x81, 126, size)
        if size < 65536
        else struct.pack("!BBQ", 0x81, 127, size)
    )
    return head + payload


FRAMING = {
    "tcp": lambda payload: payload + b"\n",
    "ws": as_websocket,
    "http": lambda payload: b"data: %s\n\n" % payload,
    "sse": lambda payload: b"data: %s\n\n" % payload,
}


class Flooder:
    """Scripts map a method to a function from its request to ``(frame, repeats)`` pairs."""

    def __init__(self, kind, scripts):
        self._kind = kind
        self._scripts = scripts
        self._events = None

    def _usual(self, request):
        info = {"name": "flooder", "version": "1"}
        result = {
            "initialize": {"protocolVersion": OLD, "capabilities": OFFERS, "serverInfo": info},
            "server/discover": {"supportedVersions": [NEW], "capabilities": OFFERS},
            "tools/list": {"tools": []},
        }.get(request["method"], {})
        return [(reply(request, **result), 1)]

    async def _answer(self, message, stream):
        if "id" in message and "method" in message:
            for payload, repeats in self._scripts.get(message["method"], self._usual)(message):
                framed = FRAMING[self._kind](payload)
                at_once = max(1, 2**20 // len(framed))
                for sent in range(0, repeats, at_once):
                    await stream.send_all(framed * min(at_once, repeats - sent))

    async def serve(self, stream):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await getattr(self, f"_serve_{self._kind}")(stream)

    async def _serve_tcp(self, stream):
        rest = b""
        async for data in stream:
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                await self._answer(json.loads(line), stream)

    async def _serve_ws(self, stream):
        socket, text = wsproto.WSConnection(wsproto.ConnectionType.SERVER), ""
        async for data in stream:
            socket.receive_data(data)
            for event in socket.events():
                if isinstance(event, wsproto.events.Request):
                    await stream.send_all(socket.send(wsproto.events.AcceptConnection("mcp")))
                elif not isinstance(event, wsproto.events.TextMessage):
                    return
                elif (text := text + event.data) and event.message_finished:
                    await self._answer(json.loads(text), stream)
                    text = ""

    async def _serve_http(self, stream):
        if message := await read_body(stream):
            await stream.send_all(STREAM_HEAD)
            await self._answer(message, stream)
        else:
            await stream.send_all(b"HTTP/1.1 405 No\r\nconnection: close\r\n\r\n")

    async def _serve_sse(self, stream):
        if message := await read_body(stream):
            await stream.send_all(b"HTTP/1.1 202 OK\r\nconnection: close\r\n\r\n")
            await stream.aclose()
            async with self._writing:
                await self._answer(message, self._events)
        else:
            self._events, self._writing = stream, trio.Lock()
            await stream.send_all(STREAM_HEAD + b"event: endpoint\ndata: /\n\n")
            await stream.receive_some()


async def read_body(stream):
    http, body = h11.Connection(h11.SERVER), b""
    while not isinstance(event := http.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
        if event is h11.NEED_DATA:
            http.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Data):
            body += event.data
    return body and json.loads(body)


@asynccontextmanager
async def flooded_client(kind, scripts, *, protocol=OLD, **options):
    async with trio.open_nursery() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, Flooder(kind, scripts).serve, listeners)
        port = listeners[0].socket.getsockname()[1]
        target = {
            "tcp": mcp_trio.Tcp("127.0.0.1", port),
            "ws": f"ws://127.0.0.1:{port}",
            "http": f"http://127.0.0.1:{port}",
            "sse": mcp_trio.Sse(f"http://127.0.0.1:{port}"),
        }[kind]
        async with mcp_trio.open_client(target, protocol=protocol, **options) as client:
            yield client
        nursery.cancel_scope.cancel()

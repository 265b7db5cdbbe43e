"""A scriptable server on every network transport, which counts the requests in flight."""

import itertools
import json
from contextlib import suppress

import h11
import trio
import wsproto
from wsproto import events

import mcp_trio

from .listener import Listener, reset_on_close
from .service import (
    BROKEN,
    STATELESS,
    Conversation,
    Service,
    Writer,
    converse,
    encode,
    error,
    serve_lines,
)

REVISIONS = {
    "http2026": STATELESS,
    "http2025": "2025-11-25",
    "sse": "2024-11-05",
    "websocket": "2025-06-18",
    "tcp": STATELESS,
    "unix": "2025-03-26",
}
KINDS = list(REVISIONS)
WEB_KINDS = KINDS[:4]
HTTP_KINDS = KINDS[:3]
STREAMABLE_KINDS = KINDS[:2]


class Exchange:
    """One HTTP request, and the means to answer it well or badly."""

    def __init__(self, head, body, connection):
        self.head = head
        self.verb = head.method.decode()
        self.path = head.target.decode()
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self.message = json.loads(body) if body else {}
        #: What scripts are chosen by: the method of its message, or else the HTTP verb.
        self.name = self.message.get("method", self.verb)
        self.time = trio.current_time()
        self.connection = connection
        self.write = connection.writer.write

    def _head(self, status, headers):
        lines = [f"HTTP/1.1 {status} X", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
        return "\r\n".join(lines).encode("latin-1")

    async def respond(self, status, body=b"", headers=None):
        headers = dict(headers or {})
        if not isinstance(body, bytes):
            body, headers["content-type"] = encode(body), "application/json"
        if status != 204:
            headers["content-length"] = len(body)
        await self.write(self._head(status, headers) + body)

    async def start_stream(self, headers=None, status=200):
        usual = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        await self.write(self._head(status, usual | (headers or {})))

    async def chunk(self, data):
        await self.write(b"%x\r\n%s\r\n" % (len(data), data))

    async def event(self, message, fields=b""):
        await self.chunk(fields + b"data: " + encode(message) + b"\n\n")

    async def end(self):
        await self.chunk(b"")

    async def fin(self):
        self.connection.nursery.cancel_scope.cancel()
        await trio.sleep_forever()

    async def reset(self):
        reset_on_close(self.connection.socket)
        await self.fin()


class HttpConnection:
    """Always reads, so that a client's leaving ends its request at once."""

    def __init__(self, stream, sock, nursery):
        self.socket = sock
        self.nursery = nursery
        self.writer = Writer(stream, nursery)
        self._sender, self.incoming = trio.open_memory_channel(float("inf"))
        nursery.start_soon(self._read, stream)

    async def _read(self, stream):
        with suppress(*BROKEN):
            async for data in stream:
                self._sender.send_nowait(data)
        self.nursery.cancel_scope.cancel()

    async def next_exchange(self):
        http, body = h11.Connection(h11.SERVER), bytearray()
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                http.receive_data(await self.incoming.receive())
            elif isinstance(event, h11.Request):
                head = event
            else:
                body += event.data
        return Exchange(head, body, self)


class Server(Service):
    def __init__(self, nursery, kind, *, path, tls, client_tls):
        super().__init__(REVISIONS[kind])
        self.kind = kind
        #: HTTP requests that have been read, and neither answered in full nor abandoned.
        self.in_flight = 0
        self.exchanges = []
        self.sessions = {}
        self._ids = itertools.count(1)
        self._scripts = []
        self._nursery = nursery
        self._path = path if kind == "unix" else None
        self._client_tls = client_tls
        self.listener = Listener(nursery, self._serve, self.changed, path=self._path, tls=tls)

    @property
    def url(self):
        scheme = ("ws" if self.kind == "websocket" else "http") + ("s" if self._client_tls else "")
        return f"{scheme}://127.0.0.1:{self.listener.port}/mcp"

    def target(self, **options):
        options = {"ssl_context": self._client_tls} | options
        if self.kind == "tcp":
            return mcp_trio.Tcp("127.0.0.1", self.listener.port, **options)
        if self.kind == "unix":
            return mcp_trio.Unix(self._path, **options)
        cls = {"sse": mcp_trio.Sse, "websocket": mcp_trio.WebSocket}.get(self.kind, mcp_trio.Http)
        return cls(self.url, **options)

    def on(self, name, script, times=float("inf")):
        """Give the next HTTP requests of that name, or of any for "*", to ``script``."""
        self._scripts.append([name, script, times])

    def requests(self, name):
        return [exchange for exchange in self.exchanges if exchange.name == name]

    def is_idle(self):
        return not (self.in_flight or self.hanging or self.listeners or self.listener.connections)

    def forget_sessions(self):
        while self.sessions:
            self.sessions.popitem()[1][0].end()

    async def stop(self):
        self.forget_sessions()
        await self.listener.stop()

    async def start(self):
        await self.listener.start()

    async def _serve(self, stream, sock):
        if self.kind not in WEB_KINDS:
            return await serve_lines(self, stream)
        async with trio.open_nursery() as nursery:
            connection = HttpConnection(stream, sock, nursery)
            while True:
                exchange = await connection.next_exchange()
                self.exchanges.append(exchange)
                self.note(exchange.message)
                with self.counting("in_flight"):
                    await self._script_for(exchange)(exchange)

    def _script_for(self, exchange):
        for entry in self._scripts:
            if entry[0] in (exchange.name, "*") and entry[2] > 0:
                entry[2] -= 1
                return entry[1]
        return self.as_usual

    async def as_usual(self, exchange):
        await getattr(self, f"_{self.kind}")(exchange)

    async def _http2026(self, exchange):
        if exchange.verb != "POST":
            return await exchange.respond(405)
        if exchange.name not in ("tools/call", "subscriptions/listen"):
            return await self.answer(exchange.message, lambda reply: exchange.respond(200, reply))
        await exchange.start_stream()
        await self.answer(exchange.message, exchange.event)
        return await exchange.end()

    async def _http2025(self, exchange):
        session_id = exchange.headers.get("mcp-session-id")
        if exchange.name == "initialize":
            session_id = f"session-{next(self._ids)}"
            self.sessions[session_id] = Conversation(self, self._nursery), None
            head = {"mcp-session-id": session_id}
            await self.answer(exchange.message, lambda reply: exchange.respond(200, reply, head))
        elif session_id not in self.sessions:
            await exchange.respond(404 if session_id else 400)
        elif exchange.verb == "DELETE":
            self.sessions.pop(session_id)[0].end()
            await exchange.respond(200)
        elif exchange.verb == "GET":
            with self.listening(exchange.event):
                await exchange.start_stream()
                await trio.sleep_forever()
        else:
            await self._post_in_session(exchange, self.sessions[session_id][0])

    async def _post_in_session(self, exchange, conversation):
        """The handler outlives its POST, and the stream of a cancelled one never ends."""
        sender, messages = trio.open_memory_channel(float("inf"))
        conversation.receive(exchange.message, sender.send)
        if not {"id", "method"} <= exchange.message.keys():
            return await exchange.respond(202)
        await exchange.start_stream()
        while "id" not in (message := await messages.receive()):
            await exchange.event(message)
        await exchange.event(message)
        return await exchange.end()

    async def _sse(self, exchange):
        session_id = exchange.path.partition("/messages?session=")[2]
        if exchange.verb == "GET":
            session_id = str(next(self._ids))
            conversation = Conversation(self, exchange.connection.nursery)
            self.sessions[session_id] = conversation, exchange.event
            try:
                with self.listening(exchange.event):
                    await exchange.start_stream()
                    link = b"/messages?session=" + session_id.encode()
                    await exchange.chunk(b"event: endpoint\ndata: %s\n\n" % link)
                    await trio.sleep_forever()
            finally:
                self.sessions.pop(session_id, None)
        elif session_id in self.sessions:
            conversation, send = self.sessions[session_id]
            conversation.receive(exchange.message, send)
            await exchange.respond(202, b"Accepted")
        else:
            await exchange.respond(404 if session_id else 405)

    async def _websocket(self, exchange):
        socket = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
        socket.initiate_upgrade_connection(list(exchange.head.headers), exchange.path)
        assert next(socket.events()).subprotocols == ["mcp"]
        await exchange.write(socket.send(events.AcceptConnection(subprotocol="mcp")))
        parts = []

        async def send(message):
            if socket.state is wsproto.connection.ConnectionState.OPEN:
                await exchange.write(socket.send(events.TextMessage(encode(message).decode())))

        async def messages():
            socket.receive_data(await exchange.connection.incoming.receive())
            frames = []
            for event in socket.events():
                if isinstance(event, events.CloseConnection):
                    self.note({"method": "close", "code": event.code})
                    await exchange.write(socket.send(event.response()))
                    return None
                if isinstance(event, events.Pong):
                    continue
                parts.append(event.data)
                if event.message_finished:
                    frames.append("".join(parts))
                    parts.clear()
            return frames

        await converse(self, messages, send, exchange.connection.nursery)


def status(code, body=b"", **headers):
    """A script that answers with this status."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda exchange: exchange.respond(code, body, headers)


def rpc_error(http_status, code):
    return lambda exchange: exchange.respond(http_status, error(exchange.message["id"], code))


async def never_answer(_exchange):
    await trio.sleep_forever()

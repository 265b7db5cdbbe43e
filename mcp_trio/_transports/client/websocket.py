"""Opens a WebSocket as a client, with the proxies, cookies and auth of any HTTP request."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import attrs
import httpx
import trio
import trio_websocket

from ..._errors import ConnectionLostError
from ..._http.parser import Head, headers_of
from ..._http.reply import Reply
from ..._os.sockets import describe
from ..._scopes.nurseries import open_scope
from ..._targets import WebSocket
from ..._text import excerpt
from ..websocket import SUBPROTOCOL, WebSocketChannel
from .base import Transport
from .endpoint import http_client
from .multiplexer import open_multiplexer
from .settings import Settings
from .statuses import error_for, lacking


@asynccontextmanager
async def open_websocket(target: WebSocket, settings: Settings) -> AsyncIterator[Transport]:
    async with open_scope() as nursery:
        http = http_client(target, nursery, settings)
        channel: WebSocketChannel | None = None

        def reply_to(
            request: httpx.Request, status: int, fields: list[tuple[bytes, bytes]], body: bytes
        ) -> Reply:
            head = Head(headers_of(fields), fields, keep_alive=False, version="1.1", status=status)
            # A proxy only ever tunnels a WebSocket, so the answer is the server's own.
            route = attrs.evolve(http.pool.route_to(request.url), proxy=None)
            return Reply(head, body, request.url, route)

        async def upgrade(request: httpx.Request) -> Reply:
            nonlocal channel

            async def handshake(
                readers: trio.Nursery, stream: trio.abc.Stream, limits: dict[str, int]
            ) -> trio_websocket.WebSocketConnection:
                return await trio_websocket.wrap_client_stream(
                    readers,
                    stream,  # type: ignore[arg-type]
                    request.headers["host"],
                    request.url.raw_path.decode(),
                    subprotocols=[SUBPROTOCOL],
                    extra_headers=[h for h in request.headers.raw if h[0].lower() != b"host"],
                    **limits,
                )

            connection = await http.pool.tunnel_to(request.url)
            channel = WebSocketChannel(connection, settings.max_message_size, is_client=True)
            nursery.start_soon(channel.run, handshake)
            await channel.settled.wait()
            if channel.is_open:
                return reply_to(request, 101, [], b"")
            if isinstance(rejection := channel.error, trio_websocket.ConnectionRejected):
                return reply_to(
                    request, rejection.status_code, [*rejection.headers], rejection.body or b""
                )
            cause = f": {excerpt(describe(channel.error))}" if channel.error else ""
            problem = f"the WebSocket handshake broke off{cause}; check the URL's scheme and port"
            raise ConnectionLostError(problem) from channel.error

        reply = await http.send("GET", {}, via=upgrade)
        if reply.ok:
            raise lacking(reply, "WebSocket")
        if channel is None or not channel.is_open:
            raise await error_for(reply)
        async with open_multiplexer(channel) as transport:
            yield transport
        await channel.say_goodbye()

"""The endpoint as an ASGI application, for a web server that runs on Trio."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, MutableMapping
from contextlib import suppress
from typing import Any

import trio

from ..._http.exchange import RETRY_SOON, Exchange, Headers, Rejection, too_slow
from ..._rpc.dispatcher import UNAVAILABLE
from ..._rpc.identity import ProtectedResource
from ..._rpc.running import RunningServer, open_running_server
from ..._scopes.blocks import async_block
from ..._scopes.nurseries import open_scope
from ..._server.server import Server
from .endpoint import Endpoint
from .guard import Guard

_Event = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Event]]
_Send = Callable[[_Event], Awaitable[None]]
AsgiApp = Callable[[_Event, _Receive, _Send], Awaitable[None]]

_UNWINDING = 0.25  # seconds; the web server may shield a write to a client that does not read


class _AsgiExchange(Exchange):
    def __init__(self, scope: _Event, send: _Send, write_timeout: float) -> None:
        self.method, self.path = scope["method"], scope["path"]
        self.root_path = scope.get("root_path", "").rstrip("/")
        self._take_headers(scope["headers"])
        self.lifetime = trio.CancelScope()
        self.begun = False
        self._finishing = False
        self._send = send
        self._write_timeout = write_timeout
        self._pieces, self._body = trio.open_memory_channel[bytes](1)

    @trio.lowlevel.enable_ki_protection
    async def watch(self, receive: _Receive) -> None:
        """The web server does not cancel us when the client leaves; it only says so."""
        while (event := await receive())["type"] == "http.request":
            if piece := event.get("body"):
                with suppress(trio.BrokenResourceError):  # nobody wants the body
                    await self._pieces.send(bytes(piece))
            if not event.get("more_body"):
                self._pieces.close()
        # It says the same from within our last write, which has yet to recycle the connection.
        if not self._finishing:
            self.lifetime.cancel()

    async def read_some(self, deadline: float) -> bytes:
        with trio.move_on_at(deadline):
            piece = await anext(self._body, b"")
            await trio.lowlevel.checkpoint_if_cancelled()  # the service may have ended meanwhile
            return piece
        raise too_slow()

    async def _write(self, event: _Event) -> None:
        try:
            with trio.fail_after(self._write_timeout):
                await self._send(event)
        except (OSError, trio.TooSlowError) as error:
            raise trio.BrokenResourceError from error

    async def _begin(self, status: int, headers: Headers) -> None:
        self.begun = True
        self._body.close()
        fields = [(k.encode(), v.encode()) for k, v in {**headers, **self.reply_headers}.items()]
        await self._write({"type": "http.response.start", "status": status, "headers": fields})

    async def respond(self, status: int, headers: Headers, body: bytes = b"") -> None:
        length = {} if status == 204 else {"content-length": str(len(body))}
        await self._begin(status, {**headers, **length})
        await self.stream(body, last=True)

    async def begin_stream(self, headers: Headers) -> None:
        await self._begin(200, headers)

    async def stream(self, data: bytes, *, last: bool) -> None:
        self._finishing = last
        await self._write({"type": "http.response.body", "body": data, "more_body": not last})


class _App:
    def __init__(self, running: RunningServer, endpoint: Endpoint) -> None:
        self._running = running
        self._endpoint = endpoint
        self._exchanges: set[_AsgiExchange] = set()
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for exchange in self._exchanges:
            exchange.lifetime.cancel()

    async def __call__(self, scope: _Event, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "lifespan":  # ours is the `async with` block
            while (event := await receive())["type"] != "lifespan.shutdown":
                await send({"type": f"{event['type']}.complete"})
            await send({"type": "lifespan.shutdown.complete"})
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            with suppress(trio.BrokenResourceError):
                await self._serve(
                    _AsgiExchange(scope, send, self._running.limits.write_timeout), receive
                )

    @trio.lowlevel.enable_ki_protection
    async def _serve(self, exchange: _AsgiExchange, receive: _Receive) -> None:
        running = self._running
        if self._closed or running.connections >= running.limits.max_connections:
            problem = "shutting down" if self._closed else "at max_connections"
            rejection = Rejection(503, f"the server is {problem}", RETRY_SOON, code=UNAVAILABLE)
            return await rejection.send(exchange)
        running.connections += 1
        self._exchanges.add(exchange)
        try:
            with exchange.lifetime:
                async with open_scope() as nursery:
                    nursery.start_soon(exchange.watch, receive)
                    await self._endpoint.handle(exchange)
        finally:
            self._exchanges.discard(exchange)
            running.connection_ended()
        if self._closed and not exchange.begun:
            await Rejection(500, "the server stopped; the request may have run").send(exchange)
        return None


@async_block
async def open_asgi_app(
    server: Server,
    *,
    path: str = "/mcp",
    allowed_hosts: Iterable[str] = (),
    allowed_origins: Iterable[str] = (),
    auth: ProtectedResource | None = None,
) -> AsyncIterator[AsgiApp]:
    """Yield an ASGI application that serves Streamable HTTP for as long as the block lasts.

    The block holds the lifespan, the sessions and the handlers. Leaving it normally drains them;
    cancellation or an exception cancels them. Afterwards the application answers 503. The sockets
    are the web server's, which must run on Trio.

    ``path`` is matched with and without the prefix at which the application is mounted. The other
    arguments are those of `serve_http`.

    Raises:
        ValueError: An argument is malformed.
    """
    guard = Guard(allowed_hosts, allowed_origins, auth)

    @trio.lowlevel.enable_ki_protection
    async def hold(task_status: trio.TaskStatus[tuple[RunningServer, _App]]) -> None:
        async with open_running_server(server, local=False) as running:
            app = _App(running, Endpoint(running, guard, path))
            try:
                task_status.started((running, app))
                await running.draining.wait()
                await running.wait_idle()
            finally:
                app.close()
                running.nursery.cancel_scope.cancel()
                with trio.move_on_after(_UNWINDING, shield=True):
                    await running.wait_idle()  # requests run in the web server's tasks

    async with open_scope() as nursery:
        running, app = await nursery.start(hold)
        try:
            yield app
            running.drain(running.limits.drain_timeout)
            await running.ended.wait()
        finally:
            app.close()

"""A server as an ASGI application."""

from collections.abc import AsyncIterator, Iterable

import trio

from .._rpc.identity import ProtectedResource
from .._rpc.running import RunningServer
from .._scopes.blocks import async_block
from .._scopes.nurseries import open_scope
from .._transports.server.asgi import AsgiApp, AsgiEndpoint
from .._transports.server.endpoint import Endpoint
from .._transports.server.guard import Guard
from .server import Server

_UNWINDING = 0.25  # seconds; the web server may shield a write to a client that does not read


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
    async def hold(task_status: trio.TaskStatus[tuple[RunningServer, AsgiEndpoint]]) -> None:
        async with server._run(local=False) as running:
            app = AsgiEndpoint(running, Endpoint(server._pipeline, running, guard, path))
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

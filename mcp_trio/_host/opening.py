"""The scope in which a host lives."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeVar

import trio

from .. import types
from .._client.callbacks import Callbacks, Roots
from .._client.options import Options, Reconnect
from .._errors import check_callback
from .._rpc.pipeline import Middleware, check_middleware
from .._scopes.blocks import async_block
from .._scopes.nurseries import open_scope
from .._wire.codec import MAX_MESSAGE_SIZE
from .display import MARKER
from .host import Host
from .managed_server import Settings
from .names import SHORTEST_LIMIT
from .server_table import Servers, ServerTable

_T = TypeVar("_T")
_R = TypeVar("_R")

#: A function of a server's name and its request, synchronous or not.
HostCallback = Callable[[str, _T], Awaitable[_R] | _R]


@async_block
async def open_host(
    servers: Servers | None = None,
    *,
    lazy: bool = False,
    reconnect: Reconnect | bool = True,
    max_name_length: int = 64,
    max_description_length: int | None = 2048,
    protocol: str = "auto",
    client_info: types.Implementation | None = None,
    capabilities: types.ClientCapabilities | None = None,
    connect_timeout: float = 30,
    request_timeout: float = 600,
    max_message_size: int = MAX_MESSAGE_SIZE,
    roots: Roots | None = None,
    on_elicit: HostCallback[types.ElicitRequestParams, types.ElicitResult] | None = None,
    on_sample: HostCallback[types.CreateMessageRequestParams, types.CreateMessageResult]
    | None = None,
    on_log: HostCallback[types.LogMessage, object] | None = None,
    log_level: types.LoggingLevel = "debug",
    on_notification: Callable[[str, str, dict[str, Any]], object] | None = None,
    middleware: Iterable[Middleware] = (),
) -> AsyncIterator[Host]:
    """Keep many named servers for the length of an ``async with`` block.

    The block begins at once, while the servers start in parallel. No server's failure is raised
    here, or cancels the block. When the block ends, in any way and at any instant, all servers are
    stopped together, each as `open_client` stops one.

    The options that are not listed here are those of `open_client`, and apply to every server. A
    `ServerConfig`'s own timeouts come first. Each ``on_*`` callback gets the server's name as its
    first argument, so that the user can be told who is asking.

    Args:
        servers: Targets or `ServerConfig` values by name, such as `load_config` returns.
        lazy: Start each server on its first use. Listing the catalogue uses them all.
        reconnect: How a server that was ready and is lost is brought back; ``False`` for never.
        max_name_length: The longest name of a tool or prompt in the catalogue; at least 32.
        max_description_length: The longest description or instructions in the catalogue, with the
            marker that ends a clipped one; ``None`` for no limit.
        middleware: Async functions that every request to any server passes through, also the
            host's own. `Request.server` names the server, and a tool has its own name.
            A `ServerConfig`'s tool lists are applied to what they send on.

    Raises:
        TypeError, ValueError: An option or a target is unusable.
    """
    if max_name_length < SHORTEST_LIMIT:
        raise ValueError(f"max_name_length must be at least {SHORTEST_LIMIT}")
    if max_description_length is not None and max_description_length < len(MARKER):
        raise ValueError(f"max_description_length must be at least {len(MARKER)}, or None")
    callbacks: dict[str, Any] = {
        "on_elicit": on_elicit,
        "on_sample": on_sample,
        "on_log": on_log,
        "on_notification": on_notification,
    }
    for name, function in callbacks.items():
        check_callback(name, function)
    settings = Settings(
        options=Options(
            protocol=protocol,
            client_info=client_info,
            capabilities=capabilities,
            connect_timeout=connect_timeout,
            request_timeout=request_timeout,
            max_message_size=max_message_size,
            callbacks=Callbacks(roots=roots),
            log_level=log_level,
            reconnect=Reconnect() if reconnect is True else reconnect or None,
            middleware=check_middleware(middleware),
        ),
        callbacks={name: function for name, function in callbacks.items() if function is not None},
        lazy=lazy,
        max_name_length=max_name_length,
        max_description_length=max_description_length,
    )
    await trio.lowlevel.checkpoint()
    table = None
    try:
        async with open_scope() as nursery:
            table = ServerTable(nursery, settings)
            try:
                table.replace_all({} if servers is None else servers)
                yield Host(table)
            except Exception:
                await _close_normally(table)
                raise
            else:
                await _close_normally(table)
                await trio.lowlevel.checkpoint_if_cancelled()
            finally:
                table.close()  # the scope cancels the servers, which is the hurried close
    finally:
        for watcher in table.watchers if table else ():
            watcher._end()


async def _close_normally(table: ServerTable) -> None:
    # Cancellation still reaches the servers and hurries them, but must not replace the user's
    # exception.
    with trio.CancelScope(shield=True):
        for stopped in table.close():
            await stopped.wait()

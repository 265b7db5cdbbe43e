"""One log line for each HTTP request, for an operator who has turned that on."""

import logging
from collections.abc import Awaitable, Callable

import trio

from ..._http.exchange import Exchange
from ..._text import excerpt

#: At DEBUG, so that a program which logs at INFO gets no such lines unasked.
access_log = logging.getLogger("mcp_trio.access")


async def handle_and_log(exchange: Exchange, handle: Callable[[Exchange], Awaitable[None]]) -> None:
    """The line has no query, header or argument, since any of those may be a secret."""
    began, client = trio.current_time(), exchange.client_address()
    exchange.status, exchange.summary = None, "-"
    try:
        await handle(exchange)
    finally:
        access_log.debug(
            "%s %s %r %s %s %.1f ms",
            client or "-",
            excerpt(exchange.method, 20),
            excerpt(exchange.path),
            exchange.status or "-",
            exchange.summary,
            (trio.current_time() - began) * 1000,
        )

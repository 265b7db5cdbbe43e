"""Sends auth requests: those that a flow of `mcp_trio.auth` makes for itself, as for a token.

They go to URLs that a peer chose. So they get no cookies, follow no redirects, have limits of
their own, and reach no address that is nearer to us than the server's.
"""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress

import httpx
import trio

from .._errors import (
    AuthError,
    ConnectionLostError,
    McpError,
    NeverRanError,
    NotTheServersFaultError,
    ProtocolError,
)
from .._os.sockets import describe
from .._text import public_url
from .address_scopes import AddressScope, address_scope_of, addresses_of
from .pool import Pool
from .routes import origin_of

#: Keys of ``httpx.Request.extensions``. We set the first two on the request that a flow is given.
FETCHER = "mcp_trio.fetcher"
BACKGROUND = "mcp_trio.background"  # nobody waits for it, so it must trouble no person
AUTH_REQUEST = "mcp_trio.auth_request"  # "guarded", or "trusted" if the user chose its URL
#: A key of ``httpx.Response.extensions``: the `Route` that the reply came by.
ROUTE = "mcp_trio.route"

AUTH_REQUEST_TIMEOUT = 30
MAX_AUTH_REPLY_SIZE = 1024 * 1024

Flow = AsyncGenerator[httpx.Request, httpx.Response]


class AuthFetcher:
    """The sender of one client's auth requests, which guards where they may go."""

    def __init__(
        self, server: httpx.URL, headers: Mapping[str, str], pool: Pool, nursery: trio.Nursery
    ) -> None:
        self.server = server
        self._headers = {k: v for k, v in headers.items() if k not in ("host", "authorization")}
        self._pool = pool
        self._nursery = nursery
        self._running = 0
        self._watchers = trio.lowlevel.ParkingLot()

    async def answer(self, flow: Flow, request: httpx.Request) -> httpx.Request:
        """Give the flow the outcome of its auth request, and return its next request."""
        try:
            response = await self._fetch(request)
        except McpError as error:
            return await flow.athrow(error)
        return await flow.asend(response)

    async def run(self, flow: Flow) -> None:
        """Run a flow that has nothing but auth requests."""
        async with aclosing(flow):
            with suppress(StopAsyncIteration):
                request = await anext(flow)
                while True:
                    request = await self.answer(flow, request)

    async def run_to_end(self, flow: Flow) -> None:
        """Like `run`, in a task of the connection's. Cancelling the caller ends only its wait."""
        done, errors = trio.Event(), []

        @trio.lowlevel.enable_ki_protection
        async def run() -> None:
            try:
                await self.run(flow)
            except Exception as error:  # noqa: BLE001
                errors.append(error)
            finally:
                done.set()
                self._running -= 1
                self._watchers.unpark_all()

        await trio.lowlevel.checkpoint_if_cancelled()
        if self._nursery.cancel_scope.cancel_called:
            raise NeverRanError("the client closed the connection")
        self._running += 1
        self._nursery.start_soon(run)
        await done.wait()
        if errors:
            raise errors.pop()

    async def wait_idle(self) -> None:
        while self._running:
            await self._watchers.park()

    async def vet(self, url: httpx.URL) -> None:
        """Raise `AuthError` if a URL for the browser leads nearer to us than the server is."""
        with suppress(OSError, UnicodeError):  # the browser may know names that we do not
            await self._permitted_addresses(url)

    async def _fetch(self, request: httpx.Request) -> httpx.Response:
        url, where = request.url, public_url(str(request.url))
        at_home = origin_of(url) == origin_of(self.server)
        names = self._headers if at_home else ("user-agent", "accept-encoding")
        headers = {name: self._headers[name] for name in names} | dict(request.headers)
        # Its own connection: a peer may close an idle one under a request that we cannot repeat.
        headers["connection"] = "close"
        try:
            with trio.move_on_after(AUTH_REQUEST_TIMEOUT):
                guarded = request.extensions[AUTH_REQUEST] != "trusted"
                addresses = await self._permitted_addresses(url) if guarded else None
                with await self._pool.send(
                    request.method,
                    url,
                    headers.items(),
                    request.content,
                    addresses=addresses,
                    fresh=True,
                ) as reply:
                    body = b"" if reply.is_event_stream else await reply.buffer(MAX_AUTH_REPLY_SIZE)
                response = reply.as_httpx(request, body)
                response.extensions[ROUTE] = reply.route
                return response
        except (OSError, UnicodeError) as error:
            raise NotTheServersFaultError(f"could not reach {where}: {describe(error)}") from error
        except ConnectionLostError as error:
            raise NotTheServersFaultError(f"could not reach {where}: {error}") from error
        except ProtocolError:  # its text may quote a token
            raise AuthError(f"the reply of {where} is not HTTP, or is over 1 MiB") from None
        raise NotTheServersFaultError(f"{where} did not answer within {AUTH_REQUEST_TIMEOUT} s")

    async def _permitted_addresses(self, url: httpx.URL) -> list[str] | None:
        """Return the only addresses to dial, so that no second look-up can give another answer."""
        if (nearest := await self._server_scope()) is AddressScope.LOOPBACK:
            return None
        _, host, port = origin_of(url)
        proxied = self._pool.is_proxied(url)  # then it is the proxy that resolves names
        addresses = [host] if proxied else await addresses_of(host, port)
        if permitted := [address for address in addresses if address_scope_of(address) >= nearest]:
            return None if proxied else permitted
        raise AuthError(
            f"refused {public_url(str(url))}: a server with a {nearest!s} address points to a"
            f" {address_scope_of(addresses[0])!s} one;"
            " if that is its authorization server, name the issuer"
        )

    async def _server_scope(self) -> AddressScope:
        _, host, port = origin = origin_of(self.server)
        if (scope := self._pool.address_scopes.get(origin)) is not None:
            return scope
        if not self._pool.is_proxied(self.server):
            with suppress(OSError, UnicodeError):
                return max(map(address_scope_of, await addresses_of(host, port)))
        return address_scope_of(host)

"""The way to an origin: direct or through a proxy, with or without TLS."""

import base64
import functools
import ipaddress
import os
import ssl
import urllib.request
from collections.abc import Sequence
from contextlib import suppress

import attrs
import h11
import httpx
import trio

from .._errors import ConnectError
from .._os.sockets import Connection, dial_tcp, start_tls
from .._targets import WebTarget
from .._urls import parse_url

Origin = tuple[str, str, int]

_DEFAULT_PORTS = {"http": 80, "https": 443}
_ADDRESS_TIMEOUT = 2  # seconds for one address while there are others to try


def origin_of(url: httpx.URL) -> Origin:
    return url.scheme, url.raw_host.decode(), url.port or _DEFAULT_PORTS.get(url.scheme, 0)


def basic_credentials(url: httpx.URL) -> str:
    return "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()


@functools.lru_cache(maxsize=1)
def _load_default_context(*_settings: str | None) -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _default_context() -> ssl.SSLContext:
    try:
        return _load_default_context(
            os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
        )
    except OSError as error:
        raise ConnectError(f"could not load SSL_CERT_FILE or SSL_CERT_DIR: {error}") from error


def _proxy_from_environment(origin: Origin) -> str | None:
    scheme, host, port = origin
    proxies = urllib.request.getproxies_environment()
    if not (proxy := proxies.get(scheme) or proxies.get("all")):
        return None
    for entry in proxies.get("no", "").lower().replace(",", " ").split():
        name = entry.removeprefix("*.").lstrip(".")
        if entry == "*" or any(f".{h}".endswith(f".{name}") for h in (host, f"{host}:{port}")):
            return None
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        parse_url(proxy, ("http", "https"), "the proxy in the environment")
    except ValueError as error:
        raise ConnectError(str(error)) from None
    return proxy


@trio.lowlevel.enable_ki_protection
async def _dial_any(hosts: Sequence[str], port: int) -> Connection:
    for host in hosts[:-1]:
        with trio.move_on_after(_ADDRESS_TIMEOUT), suppress(trio.BrokenResourceError):
            return await dial_tcp(host, port)
    return await dial_tcp(hosts[-1], port)


@attrs.frozen
class Route:
    """The way to one origin: the proxy, if there is one, and the TLS settings."""

    origin: Origin
    proxy: httpx.URL | None
    ssl_context: ssl.SSLContext | None

    @classmethod
    def to(cls, origin: Origin, target: WebTarget) -> "Route":
        proxy = _proxy_from_environment(origin) if target.proxy is None else target.proxy
        try:
            return cls(origin, httpx.URL(proxy) if proxy else None, target.ssl_context)
        except (httpx.InvalidURL, ValueError):
            raise ConnectError("the proxy's URL is invalid") from None

    @property
    def is_forwarded(self) -> bool:
        """Whether a proxy reads each request, as it does for plain HTTP, or only a tunnel."""
        return self.proxy is not None and self.origin[0] == "http"

    def proxy_headers(self) -> list[tuple[str, str]]:
        if self.proxy is None or not self.proxy.userinfo:
            return []
        return [("proxy-authorization", basic_credentials(self.proxy))]

    @trio.lowlevel.enable_ki_protection
    async def dial(self, *, tunnel: bool, addresses: Sequence[str] | None = None) -> Connection:
        """Raises `trio.BrokenResourceError`, and leaves nothing open, even if cancelled."""
        if self.proxy is None:
            return await self._dial(self.origin, addresses)
        try:
            connection = await self._dial(origin_of(self.proxy))
        except trio.BrokenResourceError as error:
            raise trio.BrokenResourceError(f"the proxy cannot be reached: {error}") from None
        if not tunnel:
            return connection
        try:
            await self._ask_for_tunnel(connection)
            return await self._secure(connection, self.origin)
        except BaseException:
            connection.close()
            raise

    async def _dial(self, origin: Origin, addresses: Sequence[str] | None = None) -> Connection:
        if origin[0] == "https" and self.ssl_context is None:
            _default_context()  # may fail, so before there is a socket
        return await self._secure(await _dial_any(addresses or [origin[1]], origin[2]), origin)

    async def _secure(self, connection: Connection, origin: Origin) -> Connection:
        if origin[0] != "https":
            return connection
        return await start_tls(connection, self.ssl_context or _default_context(), origin[1])

    async def _ask_for_tunnel(self, connection: Connection) -> None:
        _, host, port = self.origin
        authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        headers = [("host", authority), *self.proxy_headers()]
        http = h11.Connection(h11.CLIENT)
        request = http.send(h11.Request(method="CONNECT", target=authority, headers=headers))
        await connection.send_all(request + http.send(h11.EndOfMessage()))
        try:
            while not isinstance(event := http.next_event(), h11.Response):
                if event is h11.NEED_DATA:
                    http.receive_data(await connection.receive_some())
        except h11.RemoteProtocolError:
            raise trio.BrokenResourceError("the proxy gave no HTTP reply to CONNECT") from None
        if not 200 <= event.status_code < 300:
            raise trio.BrokenResourceError(f"the proxy refused a tunnel: HTTP {event.status_code}")

"""Who may come in: the Host and Origin checks, CORS, and bearer tokens."""

import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

import trio

from ..._http.exchange import Exchange
from ..._log import log
from ..._rpc.identity import (
    FORBIDDEN,
    Identity,
    ProtectedResource,
    is_scope,
    seconds_left,
    with_implied_scopes,
)
from ..._text import excerpt
from ..._urls import is_loopback
from ..._wire import codec
from .rejections import JSON, EarlyAnswer, Rejection

_METADATA = "/.well-known/oauth-protected-resource"
_VERIFY_TIMEOUT = 30
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+?)\.?)(?::\d{1,5})?")
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_HEADER_LIST = re.compile(r"[\w \t,!#$%&'*+.^`|~-]*", re.ASCII)
_TOKEN = re.compile(r"[!-~]+")  # wider than RFC 6750 has it, as some API keys are


def _names(names: Iterable[str], role: str) -> frozenset[str]:
    if isinstance(names, str):
        raise TypeError(f"{role} is a list of strings, not one string")
    return frozenset(name.lower().rstrip("/") for name in names)


def _hostname(authority: str) -> str:
    match = _AUTHORITY.fullmatch(authority)
    return (match[1] or match[2]) if match else ""


def _is_address(hostname: str) -> bool:
    try:
        ipaddress.ip_address(hostname)
    except ValueError:
        return False
    return True


def _allowed_host(entry: str) -> str:
    """Refuse what could never match, since the operator would see only the refusals."""
    name = _hostname(entry.removeprefix("*."))
    pattern_has_port = entry.startswith("*.") and ":" in entry
    if entry != "*" and not _is_address(entry) and (not name or pattern_has_port):
        raise ValueError(
            "allowed_hosts takes ASCII names such as example.com, example.com:8443 "
            f"or *.example.com, not {entry!r}"
        )
    return entry.removesuffix(".")


def _allowed_origin(entry: str) -> str:
    scheme, _, authority = entry.partition("://")
    if entry != "*" and not (_SCHEME.fullmatch(scheme) and _hostname(authority)):
        raise ValueError(
            "an origin has a scheme and a host, as in https://app.example.com, "
            f"and no path or pattern: {entry!r}"
        )
    return entry.removesuffix(_DEFAULT_PORTS.get(scheme, ""))  # as browsers send it


class Guard:
    """The checks that an HTTP request must pass before its body is read."""

    def __init__(
        self, hosts: Iterable[str], origins: Iterable[str], auth: ProtectedResource | None
    ) -> None:
        self._hosts = {"localhost", *map(_allowed_host, _names(hosts, "allowed_hosts"))}
        self._origins = set(map(_allowed_origin, _names(origins, "allowed_origins")))
        self._auth = auth
        self._last_good_host: str | None = None
        #: An endpoint that takes fixed tokens has no issuer, and so no metadata.
        self._metadata_paths: set[str] = set()
        self._metadata_url: str | None = None
        if auth is not None and auth.authorization_servers:
            url = urlsplit(auth.resource)
            self._hosts.add((url.hostname or "").removesuffix("."))
            path = _METADATA + ("" if url.path == "/" else url.path)
            self._metadata_paths = {unquote(path).rstrip("/"), _METADATA}
            scheme = url.scheme.replace("ws", "http")
            self._metadata_url = url._replace(scheme=scheme, path=path).geturl()

    async def admit(self, exchange: Exchange) -> Identity | None:
        """Return the caller, if we check tokens. Raises `Rejection`."""
        host = exchange.headers.get("host", "").lower()
        # The origin comes first: the specification wants 403 for a page that has rebound its name.
        origin = exchange.headers.get("origin")
        shares = origin is not None and self._check_origin(origin.lower(), host)
        if host != self._last_good_host:
            if not self._knows(host):
                raise Rejection(421, f"the host {excerpt(host)} is not in allowed_hosts")
            self._last_good_host = host
        if origin and shares:
            _share(exchange, origin)
        if (auth := self._auth) is None:
            return None
        # An ASGI router may have taken a part of the path off.
        for path in (exchange.path, exchange.root_path + exchange.path):
            if path.rstrip("/") in self._metadata_paths:
                if exchange.method not in ("GET", "HEAD"):
                    raise Rejection(405, "GET this document", {"allow": "GET, HEAD"})
                raise EarlyAnswer(200, JSON, _metadata(auth))
        if exchange.path.startswith("/.well-known/"):  # a 401 would end a client's search
            where = self._metadata_url
            raise Rejection(404, f"the metadata is at {where}" if where else "there is no login")
        return await self._authenticate(auth, exchange.headers.get("authorization", ""))

    def _knows(self, host: str) -> bool:
        name = _hostname(host)
        # DNS rebinding needs a name, so any address will do.
        if "*" in self._hosts or (name and self._hosts & {host, name}) or _is_address(name):
            return True
        return any(p.startswith("*.") and name.endswith(p[1:]) for p in self._hosts)

    def _check_origin(self, origin: str, host: str) -> bool:
        """Return whether it is listed, and so gets CORS headers. Raises `Rejection`."""
        scheme, _, authority = origin.partition("://")
        name = _hostname(authority)
        if name and _SCHEME.fullmatch(scheme) and self._origins & {origin, "*"}:
            return True
        # With any host allowed, a rebound name would pass as our own.
        is_ours = authority == host and "*" not in self._hosts and self._knows(host)
        if scheme not in ("http", "https") or not (is_loopback(name) or is_ours):
            raise Rejection(403, f"the origin {excerpt(origin)} is not in allowed_origins")
        return False

    async def _authenticate(self, auth: ProtectedResource, credentials: str) -> Identity:
        scheme, _, token = credentials.partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Rejection(401, "a bearer token is needed", self.challenge(None), code=FORBIDDEN)
        if not _TOKEN.fullmatch(token):
            challenge = self.challenge("invalid_request")
            raise Rejection(400, "send one Authorization header, with one token", challenge)
        try:
            with trio.fail_after(_VERIFY_TIMEOUT):
                identity = await auth.verify(token)
            if identity is not None and not isinstance(identity, Identity):
                raise TypeError("verify must return an Identity or None")
        except Exception as error:  # noqa: BLE001
            detail = excerpt(str(error).replace(token, "..."))
            log.error("could not verify a token: %s: %s", type(error).__name__, detail)
            raise Rejection(503, "the token could not be checked", {"retry-after": "5"}) from None
        if identity is None or not seconds_left(identity):
            challenge = self.challenge("invalid_token")
            raise Rejection(401, "the token is invalid or has expired", challenge, code=FORBIDDEN)
        identity = with_implied_scopes(identity, auth)
        if not identity.scopes.issuperset(auth.scopes):
            challenge = self.challenge("insufficient_scope")
            raise Rejection(403, "the token lacks a scope", challenge, code=FORBIDDEN)
        return identity

    def challenge(self, error: str | None, scopes: object = ()) -> dict[str, str]:
        if self._auth is None:
            return {}
        # They come from an error's data, which a handler may have filled.
        more = filter(is_scope, scopes) if isinstance(scopes, list | tuple) else ()
        fields = {
            "error": error,
            "scope": " ".join(dict.fromkeys([*self._auth.scopes, *more])),
            "resource_metadata": self._metadata_url,
        }
        details = ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)
        return {"www-authenticate": f"Bearer {details}".rstrip()}


def _share(exchange: Exchange, origin: str) -> None:
    """Let a web page read the response, and answer its preflight, which carries no token."""
    exchange.reply_headers |= {
        "access-control-allow-origin": origin,
        "access-control-expose-headers": "mcp-session-id, www-authenticate, retry-after",
        "vary": "origin",
    }
    if exchange.method == "OPTIONS":
        wanted = exchange.headers.get("access-control-request-headers", "")
        permission = {
            "access-control-allow-methods": "GET, POST, DELETE",
            "access-control-allow-headers": wanted if _HEADER_LIST.fullmatch(wanted) else "",
            "access-control-max-age": "600",
        }
        raise EarlyAnswer(204, permission)


def _metadata(auth: ProtectedResource) -> bytes:
    return codec.encode(
        {
            "resource": auth.resource,
            "authorization_servers": auth.authorization_servers,
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": auth.scopes} if auth.scopes else {}),
        }
    )

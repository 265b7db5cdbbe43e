"""The settings of one server."""

from collections.abc import AsyncIterator, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import attrs
from attrs.converters import optional
from attrs.validators import gt

from .._client.client import Client
from .._client.opening import open_client
from .._log import log
from .._rpc.pipeline import check_middleware
from .._scopes.blocks import async_block
from .._targets import WebTarget
from .._text import excerpt
from .._transports.client.opening import Reachable, Target, resolve
from .errors import ConfigError
from .names import plain
from .tool_filter import ToolFilter


def _names(names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        raise TypeError(f"expected a list of strings, not the one string {names!r}")
    return tuple(names)


def _target(target: Target | None) -> Reachable | None:
    return None if target is None else resolve(target)


def _has_credentials(target: WebTarget) -> bool:
    in_header = "authorization" in map(str.lower, target.headers)
    return in_header or target.auth is not None or "@" in urlsplit(target.url).netloc


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in patterns)


@attrs.frozen(kw_only=True)
class OAuthConfig:
    """The login settings of a server in a config file. Those that it leaves out are ``None``.

    Attributes:
        enabled: False if the file turns OAuth off for this server.
        client_id: The id of a client that is registered already.
        client_secret: Its secret, which stays out of ``repr``.
        scopes: The scopes to ask for.
        callback_port: The local port for the browser's return.
        redirect_uri: The whole address for the browser's return.
        resource: The resource indicator, if it is not the server's URL.
        metadata_url: Where the authorization server's metadata is.
        authorization_url: The authorization endpoint.
        token_url: The token endpoint.
        issuer: As for `auth.OAuth`.
        issuer_alias: As for `auth.OAuth`.
        assume_pkce: As for `auth.OAuth`.
        send_resource: As for `auth.OAuth`.
        authorization_params: As for `auth.OAuth`.
        token_params: As for `auth.OAuth`.
    """

    enabled: bool = True
    client_id: str | None = None
    client_secret: str | None = attrs.field(default=None, repr=False)
    scopes: tuple[str, ...] | None = attrs.field(default=None, converter=optional(_names))
    callback_port: int | None = None
    redirect_uri: str | None = None
    resource: str | None = None
    metadata_url: str | None = None
    authorization_url: str | None = None
    token_url: str | None = None
    issuer: str | None = None
    issuer_alias: str | None = None
    assume_pkce: bool | None = None
    send_resource: bool | None = None
    authorization_params: Mapping[str, str] | None = attrs.field(
        default=None, repr=False, hash=False
    )
    token_params: Mapping[str, str] | None = attrs.field(default=None, repr=False, hash=False)

    def _options(self) -> dict[str, Any]:
        """Return these settings as options of `OAuth`."""
        # The host and path that the applications with this setting have people register.
        at_port = self.callback_port and f"http://localhost:{self.callback_port}/callback"
        urls = {"authorization_endpoint": self.authorization_url, "token_endpoint": self.token_url}
        endpoints = {name: url for name, url in urls.items() if url}
        options = {
            "client_id": self.client_id,
            "client_secret": self.client_secret,
            "scopes": self.scopes,
            "redirect_uri": self.redirect_uri or at_port,
            "resource": self.resource,
            "issuer_metadata": self.metadata_url or endpoints,
            "issuer": self.issuer,
            "issuer_alias": self.issuer_alias,
            "assume_pkce": self.assume_pkce,
            "send_resource": self.send_resource,
            "authorization_params": self.authorization_params,
            "token_params": self.token_params,
        }
        return {name: value for name, value in options.items() if value or value is False}


@attrs.frozen
class ServerConfig:
    """A target with its settings. `load_config` makes these, and `open_host` takes them.

    Attributes:
        target: The server; ``None`` if the entry could not be read.
        connect_timeout: Seconds, as for `open_client`; ``None`` for the default.
        request_timeout: Likewise.
        allow_tools: The only tools that may be listed and called; ``None`` for all. ``*`` and
            ``?`` are wildcards.
        deny_tools: Tools that may not, even if ``allow_tools`` has them. Here ``_`` also stands for
            any character but a letter, a digit or ``-``, as in the rules of applications.
        disabled: The server is never started.
        oauth: The entry's OAuth settings, if it has any.
        error: Why the entry cannot be used, if it cannot.
        warnings: Settings that only the file's own application can act on. They are logged when
            the server is opened.
        source: The file that the entry came from. Comparisons ignore it.

    Raises:
        TypeError, ValueError: The target or a setting is unusable.
    """

    target: Reachable | None = attrs.field(converter=_target)
    connect_timeout: float | None = attrs.field(
        default=None, kw_only=True, validator=attrs.validators.optional(gt(0))
    )
    request_timeout: float | None = attrs.field(
        default=None, kw_only=True, validator=attrs.validators.optional(gt(0))
    )
    allow_tools: tuple[str, ...] | None = attrs.field(
        default=None, kw_only=True, converter=optional(_names)
    )
    deny_tools: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=_names)
    disabled: bool = attrs.field(default=False, kw_only=True)
    oauth: OAuthConfig | None = attrs.field(default=None, kw_only=True)
    error: str | None = attrs.field(default=None, kw_only=True)
    warnings: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=_names)
    source: Path | None = attrs.field(default=None, kw_only=True, eq=False)

    def __attrs_post_init__(self) -> None:
        if self.target is None and not (self.error or self.disabled):
            raise TypeError("a server needs a target, unless it is disabled or has an error")

    def allows(self, tool: str) -> bool:
        """Return whether the tool lists let a tool of this name be used."""
        wanted = self.allow_tools is None or _matches(tool, self.allow_tools)
        return wanted and not any(_matches(name, self.deny_tools) for name in (tool, plain(tool)))

    def with_oauth(self, **options: Any) -> "ServerConfig":
        """Return a copy whose target has an `auth.OAuth`, made from the entry's settings.

        An entry with such settings gets one in any case when it is opened; this lets you choose
        the rest. An entry that turns OAuth off, has credentials of its own, or has no HTTP or
        WebSocket URL is returned as it is. Unusable values become the copy's ``error``.

        Args:
            options: Those of `auth.OAuth`, such as ``store``. They replace the entry's.
        """
        target, settings = self.target, self.oauth or OAuthConfig()
        if not (isinstance(target, WebTarget) and settings.enabled) or _has_credentials(target):
            return self
        from ..auth import OAuth

        try:
            auth = OAuth(**settings._options() | options)
        except ValueError as error:
            return attrs.evolve(self, error=f"unusable OAuth settings{self._where()}: {error}")
        return attrs.evolve(self, target=attrs.evolve(target, auth=auth))

    def _as_opened(self) -> "ServerConfig":
        return self if self.oauth is None else self.with_oauth()

    @async_block
    async def open(self, **options: Any) -> AsyncIterator[Client]:
        """Do as `open_client` does, keeping to this entry's timeouts and tool lists.

        Cancellation, and the errors of connecting, are the same too.

        Args:
            options: Those of `open_client`. A timeout given here replaces the entry's.

        Raises:
            ConfigError: The entry is disabled or has an error. The client raises it too, for a
                call to a tool that is not allowed.
        """
        if (error := self._why_unusable()) is not None:
            raise error
        options["middleware"] = (*check_middleware(options.get("middleware", ())), ToolFilter(self))
        async with open_client(self._prepare(), **(self._timeouts() | options)) as client:
            yield client

    def _why_unusable(self, name: str | None = None) -> ConfigError | None:
        if self.disabled:
            server = "the server" if name is None else f"the server '{excerpt(name)}'"
            return ConfigError(f"{server} is disabled{self._where()}")
        error = self.error or self._as_opened().error
        return ConfigError(error) if error else None

    def _where(self) -> str:
        return "" if self.source is None else f" in {excerpt(str(self.source), 1000)}"

    def _timeouts(self) -> dict[str, Any]:
        both = {"connect_timeout": self.connect_timeout, "request_timeout": self.request_timeout}
        return {name: seconds for name, seconds in both.items() if seconds is not None}

    def _prepare(self) -> Reachable:
        """Return the target to connect to."""
        target = self._as_opened().target
        assert target is not None
        for warning in self.warnings:
            log.warning("%s", warning)
        return target

"""Receives the answer that the browser brings back: at a loopback listener, or by hand."""

import hmac
import secrets
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from urllib.parse import parse_qsl

import h11
import httpx
import trio

from .._client.callbacks import call
from .._errors import AuthError
from .._log import log
from .._os.listeners import accept_forever, close_listeners, listen_tcp
from .._os.sockets import Connection
from .._scopes.nurseries import open_scope
from .._text import excerpt
from . import _urls
from ._discovery import Authority
from ._quirks import resource_hint
from ._requests import describe_error
from ._steps import Steps

OnLogin = Callable[[str], Awaitable[object] | object]

_DEFAULT_URI = "http://127.0.0.1:0/callback"
_MAX_CONNECTIONS = 64  # browsers open a few connections ahead of need
_REQUEST_TIMEOUT = 30
_PAGES = {
    200: "You can close this page and go back to the application.",
    400: "This is not the answer to the login in progress.",
}


def check_redirect_uri(uri: str | None) -> str:
    url = _urls.parse(uri := uri or _DEFAULT_URI)
    if url is None or url.fragment or not _urls.is_secure(url):
        raise ValueError("redirect_uri must be https, or http on this machine, with no fragment")
    return uri


class RedirectListener:
    """The redirect URI of one login. We hold its port from `listen` to `close`."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.state = secrets.token_urlsafe(24)
        self._url = httpx.URL(uri)
        self._listeners: list[trio.SocketListener] = []
        self._connections = 0
        self._answer: dict[str, str] | None = None

    def listen(self) -> Steps[None]:
        if self._url.scheme != "http":
            return
        port = 80 if self._url.port is None else self._url.port
        try:
            self._listeners = yield listen_tcp(self._url.host, port)
        except OSError as error:
            raise AuthError(f"could not listen at {self.uri}: {error.strerror}") from error
        if port == 0:
            self.uri = str(self._url.copy_with(port=self._listeners[0].socket.getsockname()[1]))

    def close(self) -> None:
        close_listeners(self._listeners)

    @trio.lowlevel.enable_ki_protection
    async def follow(self, page: str, on_login: OnLogin) -> dict[str, str]:
        """Send the person to ``page``, and return the fields of the answer."""
        async with open_scope() as nursery:
            for listener in self._listeners:
                nursery.start_soon(self._accept, listener, nursery)
            outcome = await call(on_login, page)
            if isinstance(outcome, str):
                self._answer = self._read(outcome.strip())
                if self._answer is None:
                    raise AuthError("that URL is not the answer to this login: its state differs")
                return self._answer
            if not self._listeners:
                raise AuthError("on_login must return the answer, since redirect_uri is not local")
            if outcome is False:
                log.warning("found no browser; to log in, open %s", page)
            await trio.sleep_forever()
        assert self._answer is not None
        return self._answer

    def _read(self, url: str) -> dict[str, str] | None:
        fields = dict(parse_qsl(url.partition("#")[0].partition("?")[2], keep_blank_values=True))
        state = fields.get("state", "").encode(errors="replace")
        return fields if hmac.compare_digest(state, self.state.encode()) else None

    @trio.lowlevel.enable_ki_protection
    async def _accept(self, listener: trio.SocketListener, nursery: trio.Nursery) -> None:
        def take(connection: Connection) -> None:
            self._connections += 1
            nursery.start_soon(self._receive, connection, nursery.cancel_scope)

        try:
            await accept_forever(
                listener, take, has_room=lambda: self._connections < _MAX_CONNECTIONS
            )
        finally:
            close_listeners([listener])  # now, since `on_login` may be slow to notice

    @trio.lowlevel.enable_ki_protection
    async def _receive(self, connection: Connection, login: trio.CancelScope) -> None:
        with (
            closing(connection),
            trio.move_on_after(_REQUEST_TIMEOUT),
            suppress(trio.BrokenResourceError, h11.ProtocolError),
        ):
            http = h11.Connection(h11.SERVER, max_incomplete_event_size=65536)
            while (request := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await connection.receive_some())
            if isinstance(request, h11.Request):
                # A stray or forged visit is turned away, and the login goes on.
                target = request.target.decode("latin-1")
                answer = self._read(target) if request.method == b"GET" else None
                if answer is not None and self._answer is None:
                    self._answer = answer
                    login.cancel()
                connection.send_nowait(_page(200 if answer else 400))
        self._connections -= 1


def code_in(answer: dict[str, str], authority: Authority) -> str:
    # RFC 9207. It comes first, since another issuer's error must not even be shown.
    if "iss" not in answer and authority.supports("authorization_response_iss_parameter"):
        raise AuthError(
            f"the answer to the login lacks the iss that {excerpt(authority.issuer)} sends"
        )
    if not authority.is_named(answer.get("iss", authority.issuer)):
        raise AuthError(f"the answer to the login is not from {excerpt(authority.issuer)}")
    if "error" in answer or not answer.get("code"):
        reason = describe_error(answer, [answer.get("code")]) or "the answer has no code"
        hint = resource_hint(reason) if authority.quirks.send_resource else ""
        raise AuthError(f"the login failed: {reason}{hint}")
    return answer["code"]


def _page(status: int) -> bytes:
    return (
        f"HTTP/1.1 {status} \r\ncontent-type: text/plain\r\ncache-control: no-store\r\n"
        f"connection: close\r\ncontent-length: {len(_PAGES[status])}\r\n\r\n{_PAGES[status]}"
    ).encode()

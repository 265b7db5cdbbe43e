"""The authorization code grant: a person logs in, in a browser."""

import base64
import hashlib
import secrets
from collections.abc import Iterable, Mapping
from contextlib import closing

import attrs
import httpx
import trio

from .._errors import AuthError, McpError, check_callback, check_type
from .._log import log
from .._targets import Http, Sse, WebSocket, WebTarget
from .._text import excerpt
from .._transports.client.opening import resolve
from . import _urls
from ._bearer import Attempt, BearerAuth
from ._browser import open_browser
from ._challenge import Challenge, read_challenge, scope_list
from ._discovery import Authority, Overrides
from ._grant import Grant, Registration
from ._quirks import Quirks, spellings, with_params
from ._redirect import OnLogin, RedirectListener, check_redirect_uri, code_in
from ._registration import register
from ._requests import AuthRequests, describe_status, run_auth_requests
from ._steps import Steps
from ._store import FileStore, MemoryStore
from ._tokens import GrantRefusedError, auth_method, request_tokens, revoke


class LoginRequiredError(AuthError):
    """The error when a person must log in, and ``on_login`` is ``None``.

    Attributes:
        scopes: If a token exists and lacks a scope, all that the new login must ask for.
    """

    def __init__(self, message: str, scopes: tuple[str, ...] = ()) -> None:
        super().__init__(message, scopes)
        self.scopes = scopes

    def __str__(self) -> str:
        return str(self.args[0])


class OAuth(BearerAuth):
    """An OAuth client that acts for a person. Pass it as a target's ``auth``.

    It logs in when a server first asks, refreshes the token, and logs in again if a call needs
    more scopes. A failure is an `AuthError` from the call that needed the token. Cancelling that
    call ends its login and closes the listener. One object may serve many targets and tasks.

    Args:
        store: Where tokens are kept. By default, in this object.
        on_login: Shows the person a URL; synchronous or not. If it returns a string, that is
            the URL to which the browser was sent back. It is cancelled once the browser has
            reached our listener. With ``None``, `LoginRequiredError` is raised instead.
        login_timeout: Seconds that the person may take. They count towards no other limit of ours.
        scopes: Ask for exactly these, rather than for what the server says that it needs.
        client_id: Of a client that is registered already.
        client_secret: That client's secret, if it has one.
        client_metadata_url: Of your client ID metadata document. It is the client ID wherever
            such documents are supported.
        client_name: What the person is told, if the client has to register itself.
        redirect_uri: Where the browser is sent back to. By default ``/callback`` at a free port
            of 127.0.0.1. We listen there if it is ``http``; otherwise ``on_login`` must return it.
        issuer: The only authorization server to use. It may have a private address.
        issuer_metadata: Where discovery does not work: the URL of the authorization server's
            metadata, or fields that replace those found, such as ``token_endpoint``.
        resource: The resource indicator to send, in place of the one that the server publishes.
        send_resource: ``False`` sends none, for an issuer that rejects it, as Entra ID does. Then
            only the scopes say whom the token is for, so name them in ``scopes``.
        assume_pkce: Use PKCE with S256 although the issuer's metadata lists no method, as that of
            Entra ID and Cognito does not.
        issuer_alias: Another name, on the issuer's own origin, that its metadata and answers may
            give it. ``{tenantid}`` in it stands for any one segment of the path.
        authorization_params: More parameters for the page that the browser opens, such as
            ``access_type`` or ``audience``. An empty ``prompt`` removes ours.
        token_params: More parameters for each request to the token endpoint.

    Raises:
        TypeError, ValueError: An argument is unusable.
    """

    def __init__(
        self,
        *,
        store: FileStore | None = None,
        on_login: OnLogin | None = open_browser,
        login_timeout: float = 600,
        scopes: Iterable[str] | None = None,
        client_id: str | None = None,
        client_secret: str | None = None,
        client_metadata_url: str | None = None,
        client_name: str = "mcp-trio",
        redirect_uri: str | None = None,
        issuer: str | None = None,
        issuer_metadata: str | Mapping[str, object] | None = None,
        resource: str | None = None,
        send_resource: bool = True,
        assume_pkce: bool = False,
        issuer_alias: str | None = None,
        authorization_params: Mapping[str, str] | None = None,
        token_params: Mapping[str, str] | None = None,
    ) -> None:
        check_type("store", store, FileStore | None, "a FileStore")
        check_type("client_secret", client_secret, str | None, "a string")
        check_type("client_name", client_name, str, "a string")
        check_type("login_timeout", login_timeout, int | float, "a number of seconds")
        check_callback("on_login", on_login)
        quirks = Quirks.checked(
            assume_pkce=assume_pkce,
            send_resource=send_resource,
            issuer_alias=issuer_alias,
            authorization_params=authorization_params,
            token_params=token_params,
        )
        overrides = Overrides.checked(issuer, resource, issuer_metadata, quirks)
        super().__init__(store or MemoryStore(), client_id or None, overrides, scopes)
        if client_secret and not client_id:
            raise ValueError("a client_secret needs its client_id")
        if client_metadata_url is not None:
            url = _urls.parse(client_metadata_url)
            if url is None or url.scheme != "https" or url.path == "/":
                raise ValueError("client_metadata_url must be an https URL with a path")
        if not login_timeout > 0:
            raise ValueError("login_timeout must be more than 0")
        self._on_login = on_login
        self._login_timeout = login_timeout
        self._secret = client_secret or None
        self._metadata_url = client_metadata_url
        self._client_name = client_name
        self._redirect_uri = check_redirect_uri(redirect_uri)

    async def login(self, target: Http | Sse | WebSocket | str) -> None:
        """Log in now, even if there is a token or the server has asked for none.

        If this fails or is cancelled, the earlier token stays. The target's own ``auth`` is
        not used.

        Raises:
            AuthError: The login failed, or the server offers none.
            ConnectError: The server or its authorization server could not be reached.
        """
        web = _web_target(target)
        await run_auth_requests(web, lambda request: self._log_in(request, isinstance(web, Http)))

    async def logout(self, target: Http | Sse | WebSocket | str) -> bool:
        """Remove the tokens for a server from the store, and return whether there were any.

        Their issuer is then asked to revoke them. If that fails, a warning is logged; if it is
        cancelled, they are gone from the store all the same.

        Raises:
            AuthError: The store is damaged, or cannot be written.
        """
        removed: list[Grant] = []
        await run_auth_requests(
            _web_target(target), lambda request: self._log_out(request, removed)
        )
        return any(grant.access_token or grant.refresh_token for grant in removed)

    def _log_in(self, request: httpx.Request, streamable: bool) -> Steps[None]:
        attempt = self._begin(request)
        headers = {"accept": "application/json, text/event-stream"}
        ping = {"jsonrpc": "2.0", "id": 0, "method": "ping"} if streamable else None
        requests = attempt.requests.trusting(False)  # the server chooses where its redirects lead
        response = yield from requests.send(
            "POST" if ping else "GET", str(requests.server), "server", headers=headers, json=ping
        )
        challenge = read_challenge(response) or Challenge()
        yield lambda: attempt.account.renewal.wait(interactive=True)
        with attempt.account.renewal.taken():
            earlier = attempt.account.reload()
            authority = yield from self._discover(attempt, challenge)
            if authority.guessed and response.status_code != 401:
                where = _urls.shown(request.url)
                raise AuthError(
                    f"{where} asks for no login, and publishes no OAuth metadata;"
                    f" it answered with {describe_status(response)}"
                )
            yield from self._new_grant(attempt, authority, challenge, earlier)

    def _log_out(self, request: httpx.Request, removed: list[Grant]) -> Steps[None]:
        attempt = self._begin(request)
        account = attempt.account
        if account.stored():
            with account.lock() as lock:
                yield lock.acquire
                removed += account.stored()
                account.forget()
        account.reload()
        account.asked, account.unproven_since = (), None
        for grant in removed:
            try:
                yield from revoke(attempt.requests, grant)
            except McpError as error:
                log.warning("the token is removed, but may still be valid: %s", error)

    def _can_renew(self, grant: Grant) -> bool:
        return grant.refresh_token is not None

    def _renew(self, requests: AuthRequests, grant: Grant) -> Steps[Grant]:
        if self._secret is not None:  # it may have been changed since the login
            grant = attrs.evolve(
                grant, client=attrs.evolve(grant.client, client_secret=self._secret)
            )
        grant = attrs.evolve(grant, quirks=self._overrides.quirks or grant.quirks)
        form = {"grant_type": "refresh_token", "refresh_token": grant.refresh_token or ""}
        try:
            return (yield from request_tokens(requests, grant, form))
        except GrantRefusedError as error:
            log.info("the login has ended: %s", error)
            return attrs.evolve(grant, refresh_token=None)

    def _authorize(
        self, attempt: Attempt, authority: Authority, scopes: tuple[str, ...]
    ) -> Steps[bool]:
        requests, account = attempt.requests, attempt.account
        if not requests.interactive:
            return False
        # Alone, it would take the place of the issuer's default scopes.
        if scopes and self._scopes is None and "offline_access" in authority.offers("scopes"):
            scopes = scope_list(scopes, "offline_access")
        if (on_login := self._on_login) is None:
            raise _login_required(attempt, authority, scopes)
        _check_pkce(authority)
        page = requests.check(authority.endpoint("authorization"), "authorization endpoint")
        token_endpoint = requests.check(authority.endpoint("token"), "token endpoint")
        yield from requests.vet(page)
        verifier = secrets.token_urlsafe(48)
        digest = hashlib.sha256(verifier.encode()).digest()
        client = self._registered_client(account.grant, authority)
        with closing(
            RedirectListener((client and client.redirect_uri) or self._redirect_uri)
        ) as redirect:
            yield from redirect.listen()
            if client is None:
                name = self._client_name
                client = yield from register(requests, authority, name, redirect.uri, scopes)
            query = {
                "response_type": "code",
                "client_id": client.client_id,
                "redirect_uri": redirect.uri,
                "state": redirect.state,
                "code_challenge": base64.urlsafe_b64encode(digest).rstrip(b"=").decode(),
                "code_challenge_method": "S256",
                "resource": authority.resource if authority.quirks.send_resource else "",
                "scope": " ".join(scopes),
                # OpenID Connect has an issuer ignore offline_access without this.
                "prompt": "consent" if "offline_access" in scopes else "",
            }
            query = with_params(query, authority.quirks.authorization_params)

            async def visit() -> dict[str, str]:
                with account.renewal.with_user(), trio.move_on_after(self._login_timeout):
                    return await redirect.follow(str(page.copy_merge_params(query)), on_login)
                raise AuthError(f"no login within login_timeout ({self._login_timeout:g} s)")

            code = code_in((yield visit), authority)
        grant = Grant(
            issuer=authority.issuer,
            resource=authority.resource,
            issuer_named=attempt.overrides.issuer is not None,
            servers=(),
            client=client,
            token_endpoint=str(token_endpoint),
            revocation_endpoint=authority.endpoint("revocation"),
            scopes=scopes,
            resource_named=attempt.overrides.resource is not None,
            quirks=authority.quirks,
        )
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": verifier,
            "redirect_uri": redirect.uri,
        }
        with account.lock() as lock:
            yield lock.acquire
            account.save((yield from request_tokens(requests, grant, form)))
        log.info("logged in to %s", _urls.shown(requests.server))
        return True

    def _registered_client(
        self, earlier: Grant | None, authority: Authority
    ) -> Registration | None:
        if self._client_id is not None:
            return Registration(
                client_id=self._client_id,
                client_secret=self._secret,
                auth_method=auth_method(
                    self._secret, authority.offers("token_endpoint_auth_methods")
                ),
                redirect_uri=self._redirect_uri,
            )
        if earlier and earlier.issuer == authority.issuer and earlier.client.redirect_uri:
            return earlier.client
        if self._metadata_url is not None and authority.supports("client_id_metadata_document"):
            return Registration(client_id=self._metadata_url)
        return None


def _check_pkce(authority: Authority) -> None:
    methods = authority.offers("code_challenge_methods")
    if "S256" in methods or (authority.quirks.assume_pkce and not methods):
        return
    problem = f"{excerpt(authority.issuer)} does not offer PKCE with S256"
    if not methods:
        option = spellings("assume_pkce", "--assume-pkce", '"assumePkce": true')
        problem += f"; if you know that it supports it without saying so, set {option}"
    raise AuthError(problem)


def _web_target(target: Http | Sse | WebSocket | str) -> WebTarget:
    if not isinstance(resolved := resolve(target), WebTarget):
        raise TypeError(f"only servers with a URL have a login, and {resolved!r} has none")
    return resolved


def _login_required(attempt: Attempt, authority: Authority, scopes: tuple[str, ...]) -> AuthError:
    where = _urls.shown(attempt.requests.server)
    if attempt.step_ups:
        wanted = excerpt(" ".join(scopes))
        return LoginRequiredError(
            f"HTTP 403: {where} needs a login with the scopes {wanted}", scopes
        )
    if authority.guessed:
        return LoginRequiredError(
            f"{authority.challenge_summary} ({where} publishes no OAuth metadata)"
        )
    return LoginRequiredError(f"HTTP 401: {where} needs a login")

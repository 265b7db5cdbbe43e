"""The client credentials grant: a program that acts for itself, with no person and no browser."""

import abc
from collections.abc import Iterable, Mapping
from typing import get_args

from .._errors import check_type
from ._assertions import AssertionAudience, Signer
from ._bearer import Attempt, BearerAuth
from ._discovery import Authority, Overrides
from ._grant import Grant, Registration
from ._quirks import Quirks
from ._requests import AuthRequests
from ._steps import Steps
from ._store import MemoryStore
from ._tokens import auth_method, request_tokens


class BrowserlessAuth(BearerAuth):
    """The base of the clients that get each token with one grant, and keep it in memory."""

    _renewal_spends_a_token = False

    def __init__(
        self,
        client_id: str,
        overrides: Overrides,
        scopes: Iterable[str] | None,
        *,
        client_secret: str | None,
        private_key: str | bytes | None,
        algorithm: str | None,
        key_id: str | None,
        assertion_audience: AssertionAudience,
    ) -> None:
        super().__init__(MemoryStore(), client_id, overrides, scopes)
        check_type("client_secret", client_secret, str | None, "a string")
        if assertion_audience not in get_args(AssertionAudience):
            raise ValueError('assertion_audience must be "issuer" or "token_endpoint"')
        if assertion_audience != "issuer" and not (overrides.issuer or overrides.metadata_url):
            raise ValueError(
                'assertion_audience="token_endpoint" needs the issuer to be named: otherwise a'
                " server could obtain an assertion that is good at another issuer"
            )
        self._secret = client_secret or None
        self._signer = (
            Signer(private_key, algorithm, key_id, assertion_audience) if private_key else None
        )

    @abc.abstractmethod
    def _grant_fields(self, requests: AuthRequests, grant: Grant) -> Steps[dict[str, str]]:
        """Return the ``grant_type`` of the token request, and the fields that go with it."""

    def _can_renew(self, grant: Grant) -> bool:
        return True

    def _renew(self, requests: AuthRequests, grant: Grant) -> Steps[Grant]:
        form = yield from self._grant_fields(requests, grant)
        if grant.scopes:
            form["scope"] = " ".join(grant.scopes)
        if self._signer is not None:
            form |= self._signer.fields(grant)
        return (yield from request_tokens(requests, grant, form))

    def _authorize(
        self, attempt: Attempt, authority: Authority, scopes: tuple[str, ...]
    ) -> Steps[bool]:
        assert self._client_id is not None
        grant = empty_grant(authority, self._client_id, self._secret, scopes)
        with attempt.account.lock() as lock:
            yield lock.acquire
            attempt.account.save((yield from self._renew(attempt.requests, grant)))
        return True


def empty_grant(
    authority: Authority, client_id: str, secret: str | None, scopes: tuple[str, ...] = ()
) -> Grant:
    """Return a grant that has all that it takes to ask for a token, and no token yet."""
    method = auth_method(secret, authority.offers("token_endpoint_auth_methods"))
    return Grant(
        issuer=authority.issuer,
        resource=authority.resource,
        servers=(),
        client=Registration(client_id=client_id, client_secret=secret, auth_method=method),
        token_endpoint=authority.endpoint("token") or "",
        scopes=scopes,
        quirks=authority.quirks,
    )


class ClientCredentials(BrowserlessAuth):
    """An OAuth client that acts for itself, by a secret or a key. Pass it as a target's ``auth``.

    Tokens are kept in memory, and fetched anew when they expire or lack a scope. A failure is
    an `AuthError` from the call that needed the token; cancelling that call is always safe.

    Args:
        client_id: As registered with the authorization server.
        client_secret: The secret, unless there is a ``private_key``.
        private_key: An unencrypted key in PEM, with which to sign a JWT (``private_key_jwt``).
        algorithm: For that signature. By default RS256, ES256, ES384, ES512 or EdDSA, by the key.
        key_id: The ``kid`` of that key.
        assertion_audience: What that JWT's ``aud`` names. Okta wants ``"token_endpoint"``, which
            needs ``issuer``.
        issuer: The only authorization server that may see these credentials. Without it they go
            to the one that the MCP server names.
        scopes: Ask for exactly these, rather than for what the server says that it needs.
        issuer_metadata: As for `OAuth`.
        issuer_alias: As for `OAuth`.
        resource: As for `OAuth`.
        send_resource: As for `OAuth`.
        token_params: As for `OAuth`.

    Raises:
        TypeError, ValueError: An argument is unusable.
    """

    def __init__(
        self,
        client_id: str,
        *,
        client_secret: str | None = None,
        private_key: str | bytes | None = None,
        algorithm: str | None = None,
        key_id: str | None = None,
        assertion_audience: AssertionAudience = "issuer",
        issuer: str | None = None,
        scopes: Iterable[str] | None = None,
        issuer_metadata: str | Mapping[str, object] | None = None,
        issuer_alias: str | None = None,
        resource: str | None = None,
        send_resource: bool = True,
        token_params: Mapping[str, str] | None = None,
    ) -> None:
        if not client_id or bool(client_secret) == bool(private_key):
            raise ValueError("give a client_id, and either a client_secret or a private_key")
        quirks = Quirks.checked(
            send_resource=send_resource, issuer_alias=issuer_alias, token_params=token_params
        )
        super().__init__(
            client_id,
            Overrides.checked(issuer, resource, issuer_metadata, quirks),
            scopes,
            client_secret=client_secret,
            private_key=private_key,
            algorithm=algorithm,
            key_id=key_id,
            assertion_audience=assertion_audience,
        )

    def _grant_fields(self, requests: AuthRequests, grant: Grant) -> Steps[dict[str, str]]:
        yield from ()
        return {"grant_type": "client_credentials"}

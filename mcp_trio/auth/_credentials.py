"""The client credentials grant: a program that acts for itself, with no person and no browser."""

import secrets
import time
from collections.abc import Iterable
from typing import Any

from .._errors import check_type
from ._bearer import Attempt, BearerAuth
from ._discovery import Authority, Overrides
from ._grant import Grant, Registration
from ._requests import AuthRequests
from ._steps import Steps
from ._store import MemoryStore
from ._tokens import auth_method, request_tokens

_ASSERTION_LIFETIME = 300
_CURVE_ALGORITHMS = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class ClientCredentials(BearerAuth):
    """An OAuth client that acts for itself, by a secret or a key. Pass it as a target's ``auth``.

    Tokens are kept in memory, and fetched anew when they expire or lack a scope. A failure is
    an `AuthError` from the call that needed the token; cancelling that call is always safe.

    Args:
        client_id: As registered with the authorization server.
        client_secret: The secret, unless there is a ``private_key``.
        private_key: An unencrypted key in PEM, with which to sign a JWT (``private_key_jwt``).
        algorithm: For that signature. By default RS256, ES256, ES384, ES512 or EdDSA, by the key.
        key_id: The ``kid`` of that key.
        issuer: The only authorization server that may see these credentials. Without it they go
            to the one that the MCP server names.
        scopes: Ask for exactly these, rather than for what the server says that it needs.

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
        issuer: str | None = None,
        scopes: Iterable[str] | None = None,
    ) -> None:
        super().__init__(MemoryStore(), client_id, Overrides.checked(issuer, None, None), scopes)
        check_type("client_secret", client_secret, str | None, "a string")
        if not client_id or bool(client_secret) == bool(private_key):
            raise ValueError("give a client_id, and either a client_secret or a private_key")
        self._secret = client_secret or None
        self._signer = _Signer(private_key, algorithm, key_id) if private_key else None

    def _can_renew(self, grant: Grant) -> bool:
        return True

    def _renew(self, requests: AuthRequests, grant: Grant) -> Steps[Grant]:
        form = {"grant_type": "client_credentials"}
        if grant.scopes:
            form["scope"] = " ".join(grant.scopes)
        if self._signer is not None:
            form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            form["client_assertion"] = self._signer.assertion(grant.client.client_id, grant.issuer)
        return (yield from request_tokens(requests, grant, form))

    def _authorize(
        self, attempt: Attempt, authority: Authority, scopes: tuple[str, ...]
    ) -> Steps[bool]:
        assert self._client_id is not None
        method = auth_method(self._secret, authority.offers("token_endpoint_auth_methods"))
        grant = Grant(
            issuer=authority.issuer,
            resource=authority.resource,
            servers=(),
            client=Registration(
                client_id=self._client_id, client_secret=self._secret, auth_method=method
            ),
            token_endpoint=authority.endpoint("token") or "",
            scopes=scopes,
        )
        with attempt.account.lock() as lock:
            yield lock.acquire
            attempt.account.save((yield from self._renew(attempt.requests, grant)))
        return True


class _Signer:
    """A private key that signs client assertions (RFC 7523)."""

    def __init__(self, pem: str | bytes, algorithm: str | None, key_id: str | None) -> None:
        import jwt
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        try:
            self._key: Any = load_pem_private_key(
                pem.encode() if isinstance(pem, str) else pem, None
            )
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise ValueError("private_key is not an unencrypted private key in PEM") from None
        self._algorithm = algorithm or _algorithm_for(self._key)
        self._headers = {"kid": key_id} if key_id else None
        try:
            self.assertion("", "")
        except (jwt.PyJWTError, ValueError, TypeError, NotImplementedError):
            raise ValueError(f"private_key cannot sign with {self._algorithm}") from None

    def assertion(self, client_id: str, issuer: str) -> str:
        import jwt

        now = int(time.time())
        claims = {
            "iss": client_id,
            "sub": client_id,
            "aud": issuer,  # not the token endpoint, which another issuer could claim as its own
            "iat": now,
            "exp": now + _ASSERTION_LIFETIME,
            "jti": secrets.token_urlsafe(16),
        }
        return jwt.encode(claims, self._key, self._algorithm, self._headers)


def _algorithm_for(key: Any) -> str:
    if hasattr(key, "curve"):
        return _CURVE_ALGORITHMS.get(key.curve.name, "ES256")
    return "RS256" if hasattr(key, "key_size") else "EdDSA"

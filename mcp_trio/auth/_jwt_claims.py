"""What an access token must say (RFC 9068), in the dialects that issuers speak."""

import re
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any

from .._rpc.identity import Identity
from .._text import excerpt
from ._quirks import ANY_TENANT

_CLOCK_SKEW = 60  # for the start of a token's life; one that ends early is merely renewed early
_CLIENT_CLAIMS = ("client_id", "azp", "cid", "appid")
_SCOPE_CLAIMS = ("scope", "scp", "scopes")
_TENANT = re.compile(r"[A-Za-z0-9-]{1,64}")
_WEB_URL = re.compile(r"((?:http|ws)s?://[^/?#]+)(.*)", re.IGNORECASE | re.DOTALL)


class InvalidTokenError(Exception):
    """The reason to reject a token. Its text is for the log, and never holds the token."""


def comparable(audience: str) -> str:
    """Clients differ in the case of a URL's host, and in the slash after a bare origin."""
    if match := _WEB_URL.fullmatch(audience):
        return match[1].lower() + ("" if match[2] == "/" else match[2])
    return audience


def check_header(header: Mapping[str, Any], algorithms: tuple[str, ...], typed: bool) -> None:
    if header.get("alg") not in algorithms:
        raise InvalidTokenError(f"its algorithm, {_shown(header.get('alg'))}, is not allowed")
    if "crit" in header:
        raise InvalidTokenError("it needs extensions")
    kind = str(header.get("typ", "jwt")).lower().removeprefix("application/")
    if kind != "at+jwt" and (typed or kind != "jwt"):
        raise InvalidTokenError(f"its type, {_shown(header.get('typ'))}, is not at+jwt")


def issuer_of_tenant(claims: Mapping[str, Any], template: str, tenants: frozenset[str]) -> str:
    """Return the issuer that the token's tenant has, if that tenant is one of ``tenants``."""
    tenant = claims.get("tid")
    if not (isinstance(tenant, str) and _TENANT.fullmatch(tenant) and {tenant, "*"} & tenants):
        raise InvalidTokenError(f"its tenant, {_shown(tenant)}, is not among the tenants")
    return template.replace(ANY_TENANT, tenant)


def identity_in(
    claims: Mapping[str, Any], issuer: str, audiences: frozenset[str], audience_claim: str
) -> Identity:
    """Return whom the claims name, if they hold here and now. The signature is not looked at."""
    if claims.get("iss") != issuer:
        raise InvalidTokenError(f"its issuer is {_shown(claims.get('iss'))}, not {issuer}")
    audience = claims.get(audience_claim)
    if audiences.isdisjoint(map(comparable, _strings(audience))):
        if audience is None:
            hint = "have the issuer add one, or name another claim in audience_claim"
        else:
            hint = "if that stands for this server, add it to audience"
        raise InvalidTokenError(f"its audience is {_shown(audience)}, not {min(audiences)}; {hint}")
    now, expires_at = time.time(), _time(claims, "exp")
    if expires_at is None or expires_at <= now:
        raise InvalidTokenError("it has no expiry" if expires_at is None else "it has expired")
    if any((_time(claims, name) or 0) > now + _CLOCK_SKEW for name in ("nbf", "iat")):
        raise InvalidTokenError("it is not valid yet; is this machine's clock right?")
    if claims.get("cnf"):
        raise InvalidTokenError("it is bound to a key, and so is no bearer token")
    if claims.get("token_use") == "id" or claims.get("typ") in ("ID", "Refresh", "Offline"):
        raise InvalidTokenError("it is no access token")
    client_id = _first(claims, _CLIENT_CLAIMS)
    subject = _first(claims, ("sub", *_CLIENT_CLAIMS))  # a machine's token may name no user
    if not (subject and isinstance(subject, str) and isinstance(client_id, str | None)):
        raise InvalidTokenError("it names no subject, or not in text")
    granted = _first(claims, _SCOPE_CLAIMS)
    return Identity(
        subject=subject,
        issuer=issuer,
        client_id=client_id,
        scopes=granted if isinstance(granted, str) else _strings(granted),
        expires_at=expires_at,
        claims=claims,
    )


def _first(claims: Mapping[str, Any], names: Iterable[str]) -> object:
    return next((claims[name] for name in names if claims.get(name) is not None), None)


def _strings(value: object) -> list[str]:
    return [v for v in (value if isinstance(value, list) else [value]) if isinstance(v, str)]


def _time(claims: Mapping[str, Any], name: str) -> float | None:
    if (value := claims.get(name)) is None:
        return None
    if type(value) not in (int, float) or not abs(value) < sys.maxsize:
        raise InvalidTokenError(f"its {name} is no time")
    return float(value)


def _shown(value: object) -> str:
    return "missing" if value is None else excerpt(str(value))

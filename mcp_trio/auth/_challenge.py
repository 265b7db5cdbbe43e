"""Reads the ``Bearer`` challenge of a 401 or 403 (RFC 9110 section 11, RFC 6750)."""

import re
from collections.abc import Iterable

import attrs
import httpx

from .._text import excerpt

_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
# Unquoted values may be more than tokens: servers do send URLs so.
_PART = re.compile(rf'({_TOKEN})(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,"]*)))?')
_SCOPE = re.compile(r"[!#-\[\]-~]+")


def scope_list(*groups: str | Iterable[object] | None) -> tuple[str, ...]:
    """Join lists of scopes, in order, without repeats or what cannot be a scope."""
    names = (
        n for group in groups for n in (group.split() if isinstance(group, str) else group or ())
    )
    return tuple(dict.fromkeys(n for n in names if isinstance(n, str) and _SCOPE.fullmatch(n)))


@attrs.frozen
class Challenge:
    """The ``Bearer`` challenge of a 401 or 403 reply."""

    error: str | None = None
    scopes: tuple[str, ...] = ()
    resource_metadata: str | None = None
    #: The status and the start of the body, for when OAuth turns out not to be the answer.
    summary: str = attrs.field(default="", eq=False)


def read_challenge(response: httpx.Response, token: str | None = None) -> Challenge | None:
    """Return None if the server asks only for other schemes. Old servers name no scheme at all."""
    schemes: dict[str, dict[str, str]] = {}
    current: dict[str, str] = {}
    for part in _PART.finditer(", ".join(response.headers.get_list("www-authenticate"))):
        name, quoted, bare = part.groups()
        if quoted is None and bare is None:
            current = schemes.setdefault(name.lower(), {})
        else:
            current.setdefault(name.lower(), bare or re.sub(r"\\(.)", r"\1", quoted or ""))
    if schemes and "bearer" not in schemes:
        return None
    found = schemes.get("bearer", {})
    body = response.content.replace(token.encode(), b"[secret]") if token else response.content
    summary = f"HTTP {response.status_code}: {excerpt(body)}".removesuffix(": ")
    return Challenge(
        found.get("error"), scope_list(found.get("scope")), found.get("resource_metadata"), summary
    )

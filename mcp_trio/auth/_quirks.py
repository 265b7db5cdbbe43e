"""The ways in which a user lets us depart from the specification, to suit one issuer."""

import re
from collections.abc import Mapping

import attrs

from .._errors import check_type
from . import _urls

Params = tuple[tuple[str, str], ...]

#: What Entra ID writes in an issuer's URL where any tenant's id may stand.
ANY_TENANT = "{tenantid}"

# The flow's safety rests on these, or they have an option of their own.
_RESERVED = {
    *("client_id", "client_secret", "client_assertion", "client_assertion_type", "resource"),
    *("response_type", "response_mode", "redirect_uri", "state", "request", "request_uri"),
    *("code_challenge", "code_challenge_method"),
    *("grant_type", "code", "code_verifier", "refresh_token", "assertion"),
}


@attrs.frozen(kw_only=True)
class Quirks:
    """The opt-ins for one issuer. They are stored with its grant: never rename a field."""

    assume_pkce: bool = False
    send_resource: bool = True
    issuer_alias: str | None = None
    authorization_params: Params = attrs.field(default=(), repr=False)
    token_params: Params = attrs.field(default=(), repr=False)

    def __bool__(self) -> bool:
        return self != Quirks()

    @classmethod
    def checked(
        cls,
        *,
        assume_pkce: bool = False,
        send_resource: bool = True,
        issuer_alias: str | None = None,
        authorization_params: Mapping[str, str] | None = None,
        token_params: Mapping[str, str] | None = None,
    ) -> "Quirks":
        """Make them from a user's arguments, or raise `TypeError` or `ValueError`."""
        check_type("assume_pkce", assume_pkce, bool, "True or False")
        check_type("send_resource", send_resource, bool, "True or False")
        if issuer_alias is not None and _urls.parse(issuer_alias) is None:
            raise ValueError("issuer_alias must be a URL")
        return cls(
            assume_pkce=assume_pkce,
            send_resource=send_resource,
            issuer_alias=issuer_alias,
            authorization_params=_params("authorization_params", authorization_params, "scope"),
            token_params=_params("token_params", token_params),
        )


def _params(option: str, given: Mapping[str, str] | None, *also_reserved: str) -> Params:
    check_type(option, given, Mapping | None, "a mapping")
    for name, value in (given or {}).items():
        check_type(f"each name in {option}", name, str, "a string")
        check_type(f"{option}[{name!r}]", value, str, "a string")
        if name in _RESERVED or name in also_reserved:
            hint = "; to leave it out, set send_resource=False" if name == "resource" else ""
            raise ValueError(f"{option} cannot set {name!r}, which the flow sets itself{hint}")
    return tuple((given or {}).items())


def with_params(fields: Mapping[str, str], params: Params) -> dict[str, str]:
    """Add the user's parameters to a request's. An empty value removes one."""
    return {name: value for name, value in {**fields, **dict(params)}.items() if value}


def fits_alias(issuer: str, alias: str | None) -> bool:
    """Return whether ``issuer`` is the alias, with any one path segment for ``{tenantid}``."""
    if alias is None:
        return False
    pattern = "[^/?#]+".join(map(re.escape, alias.split(ANY_TENANT, 1)))
    return re.fullmatch(pattern, issuer) is not None


def spellings(option: str, flag: str, key: str) -> str:
    """Name an option for an error, which may be read in a program, a terminal or a host's log."""
    return f"{option} (mcp-trio login {flag}; {key} in a config file)"


def resource_hint(error: str) -> str:
    """Return what to add to an issuer's error, if it seems to be about the ``resource`` we sent."""
    if not re.search(r"invalid_target|\bresource\W+(request )?param", error, re.IGNORECASE):
        return ""
    option = spellings("send_resource=False", "--no-resource", '"sendResource": false')
    return f"; if the issuer takes no resource parameter, set {option}"

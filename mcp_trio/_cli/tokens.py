"""Makes a listening command demand one of a few fixed bearer tokens."""

import hashlib
import os
import re
from typing import TYPE_CHECKING

import click

from .files import read_lines

if TYPE_CHECKING:
    from mcp_trio.auth import ProtectedResource

TOKEN_OPTIONS = [
    click.Option(
        ["--token-file"],
        metavar="FILE",
        help="Demand a bearer token from this file. Each line is one caller's.",
    ),
    click.Option(
        ["--token-env"], metavar="NAME", help="Demand the bearer token that this variable holds."
    ),
]


def take_tokens(file: str | None, variable: str | None, *, on_web: bool) -> list[str]:
    """Return the tokens. The variable leaves the environment, so that no child inherits it."""
    if (file is not None or variable is not None) and not on_web:
        raise click.UsageError("--token-file and --token-env need --http or --ws.")
    tokens = []
    if file is not None and not (tokens := [line for _, line in read_lines(file)]):
        raise click.UsageError(f"--token-file: {file} holds no token.")
    if variable is not None:
        if not (token := os.environ.pop(variable, "").strip()):
            raise click.UsageError(f"--token-env: {variable} is not set, or is empty.")
        tokens.append(token)
    if not all(re.fullmatch("[!-~]+", token) for token in tokens):
        raise click.UsageError("A token is one word of ASCII, without 'Bearer' before it.")
    return tokens


def demanding(tokens: list[str]) -> "ProtectedResource":
    """Return the ``auth`` of an endpoint at which each of these tokens is one identity."""
    from mcp_trio.auth import Identity, ProtectedResource

    class FixedTokens(ProtectedResource):
        """A resource without a URL or an issuer, since nobody logs in to it."""

        def __attrs_post_init__(self) -> None:
            pass

    # The time that a look-up takes says nothing of a token, since it compares digests.
    identities = {
        _digest(token): Identity(subject=f"token {n}") for n, token in enumerate(tokens, 1)
    }

    async def verify(token: str) -> Identity | None:
        return identities.get(_digest(token))

    return FixedTokens(resource="", authorization_servers=(), verify=verify)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()

"""``mcp-trio login`` and ``logout``."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

import mcp_trio

from ..._text import public_url
from ..files import read_text
from ..output import aside
from ..running import run
from ..signing_in import show_login
from ..targets import TARGET_OPTIONS, WebTarget, take_server

_F = TypeVar("_F", bound=Callable[..., Any])

_WEB_OPTIONS = [each for each in TARGET_OPTIONS if each.name not in ("env", "cwd")]
#: The options of `login` that go to `OAuth` as they are.
_OAUTH_OPTIONS = (
    *("client_id", "redirect_uri", "issuer", "issuer_alias", "assume_pkce", "resource"),
    *("authorization_params", "token_params"),
)


def _params_option(flag: str, where: str) -> Callable[[_F], _F]:
    def parse(ctx: click.Context, option: click.Parameter, words: list[str]) -> dict[str, str]:
        pairs = [word.partition("=") for word in words]
        if not all(name and equals for name, equals, _ in pairs):
            raise click.UsageError(f"{flag} takes NAME=VALUE.")
        return {name: value for name, _, value in pairs}

    return click.option(
        flag,
        flag.removeprefix("--").replace("-", "_") + "s",
        metavar="NAME=VALUE",
        multiple=True,
        callback=parse,
        help=f"Add this to {where}. May be repeated.",
    )


def _web_server(params: dict[str, Any]) -> tuple[mcp_trio.ServerConfig, WebTarget]:
    if all(params[name] is None for name in ("url", "server", "config")):
        raise click.UsageError("No server given. Use --url URL or --server NAME.")
    server = take_server(params | {"env": (), "cwd": None}, [])
    if server.target is None:
        raise mcp_trio.ConfigError(server.error or "the server is disabled")
    if not isinstance(server.target, WebTarget):
        raise click.UsageError("Only HTTP and WebSocket servers have a login.")
    return server, server.target


@click.command(params=list(_WEB_OPTIONS), short_help="Log in to a server with OAuth.")
@click.option("--no-browser", is_flag=True, help="Only print the URL, to open on any machine.")
@click.option("--scope", multiple=True, help="Ask for just this scope. May be repeated.")
@click.option("--client-id", metavar="ID", help="Log in as a client that is registered already.")
@click.option("--client-secret", metavar="SECRET", help="Its secret, or @FILE to read it.")
@click.option("--redirect-uri", metavar="URL", help="Where the browser is sent back to.")
@click.option("--issuer", metavar="URL", help="The only authorization server to use.")
@click.option("--issuer-alias", metavar="URL", help="Another name that it gives itself.")
@click.option("--assume-pkce", is_flag=True, help="It supports PKCE, though it does not say so.")
@click.option("--resource", metavar="URI", help="The resource indicator to send.")
@click.option("--no-resource", is_flag=True, help="Send none, for an issuer that rejects it.")
@_params_option("--authorization-param", "the login page's address")
@_params_option("--token-param", "each token request")
def login(
    no_browser: bool,
    scope: tuple[str, ...],
    client_secret: str | None,
    no_resource: bool,
    **params: Any,
) -> None:
    """Log in to a server with OAuth, and keep the tokens for other commands.

    Without a browser here, open the URL elsewhere, and paste the address that the login ends at.
    The client, the issuer and the options that suit it are remembered until `logout`.
    """
    from mcp_trio.auth import FileStore, OAuth

    given = {name: value for name in _OAUTH_OPTIONS if (value := params.pop(name))}
    server, target = _web_server(params)
    if client_secret and client_secret.startswith("@"):
        client_secret = read_text(client_secret[1:]).strip()
    if client_secret:
        given["client_secret"] = client_secret
    if scopes := " ".join(scope).split():
        given["scopes"] = scopes
    if no_resource:
        given["send_resource"] = False
    server = server.with_oauth(
        store=FileStore(),
        on_login=lambda url: show_login(url, browser=not no_browser),
        **given,
    )
    if server.error:
        raise mcp_trio.ConfigError(server.error)
    assert isinstance(server.target, WebTarget)
    if not isinstance(auth := server.target.auth, OAuth):
        raise click.UsageError("This server has OAuth turned off, or has an Authorization header.")
    run(lambda: auth.login(target))
    aside.note(f"Logged in to {public_url(target.url)}.")


@click.command(params=list(_WEB_OPTIONS))
def logout(**params: Any) -> None:
    """Remove a server's tokens, and ask their issuer to revoke them."""
    from mcp_trio.auth import FileStore, OAuth

    _, target = _web_server(params)
    removed = run(lambda: OAuth(store=FileStore()).logout(target))
    aside.note(
        f"{'Logged out of' if removed else 'Was not logged in to'} {public_url(target.url)}."
    )

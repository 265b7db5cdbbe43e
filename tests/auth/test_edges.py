"""Logins at their edges: redirects, outages, other processes, and peers that echo secrets."""

import json
from urllib.parse import urlencode

import pytest
import trio

import mcp_trio
from mcp_trio import AuthError
from mcp_trio.auth import ClientCredentials, FileStore, LoginRequiredError, OAuth
from tests.network.helpers import echo


async def test_login_follows_a_redirect_to_the_challenge(site):
    async def without_the_slash(exchange):
        del site.scripts["ping"]
        await exchange.respond(307, b"", {"location": "/mcp"})

    site.scripts["ping"] = without_the_slash
    await site.oauth().login(f"{site.server.url}/")
    assert len(site.issuer.access) == 1


async def test_logout_minds_no_trailing_slash(site, tmp_path):
    auth = site.oauth(store=FileStore(tmp_path))
    await auth.login(site.server.url)
    assert await auth.logout(f"{site.server.url}/")
    assert not site.issuer.refresh
    assert not list(tmp_path.glob("*.json"))


async def test_a_server_without_metadata_cannot_echo_the_token_into_an_error(site, tmp_path):
    await site.oauth(store=FileStore(tmp_path)).login(site.server.url)
    (token,) = site.issuer.access

    async def refuse(exchange):
        await exchange.respond(401, json.dumps({"bad": token}).encode())

    site.scripts["tools/call"] = refuse
    async with site.open(OAuth(store=FileStore(tmp_path), on_login=None)) as client:
        with pytest.raises(LoginRequiredError, match=r'"bad": "\[secret\]"'):
            await echo(client)


async def test_an_issuer_cannot_echo_a_secret_as_the_form_encoded_it(site, issuer):
    async def refuse(exchange):
        description = urlencode({"client_secret": exchange.form["client_secret"]})
        await exchange.respond(400, {"error": "no", "error_description": description})

    issuer.metadata["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
    issuer.scripts["/token"] = refuse
    with pytest.raises(AuthError, match=r"client_secret=\[secret\]$"):
        async with site.open(ClientCredentials("job", client_secret="a+b/c d=")):
            pass


async def test_a_scope_is_asked_for_again_after_a_logout_elsewhere(site, tmp_path):
    site.needs["tools/call"] = "write"
    async with site.open(site.oauth(store=FileStore(tmp_path))) as client:
        await echo(client)
        await OAuth(store=FileStore(tmp_path)).logout(site.server.url)
        await client.list_tools()
        await echo(client)
    assert [visit["scope"] for visit in site.browser.visits] == ["read", "read write"] * 2


@pytest.mark.parametrize("kind", ["person", "program"])
async def test_shared_credentials_stay_with_the_issuer_that_took_them(site, protect, kind):
    other = await protect()
    site.issuer.clients["mine"] = other.issuer.clients["mine"] = {"client_secret": "s"}
    make = site.oauth if kind == "person" else ClientCredentials
    auth = make(client_id="mine", client_secret="s")
    async with site.open(auth) as client:
        await echo(client)
    with pytest.raises(AuthError, match="may not belong"):
        async with other.open(auth):
            pass
    assert not [exchange for exchange in other.issuer.log if exchange.form]


async def test_named_metadata_must_be_of_the_named_issuer(site, issuer):
    metadata = f"{issuer.url}/.well-known/oauth-authorization-server"
    auth = site.oauth(issuer=f"{issuer.url}/tenant", issuer_metadata=metadata)
    with pytest.raises(AuthError, match="claims another issuer"):
        await auth.login(site.server.url)


@pytest.mark.parametrize("kind", ["http2026", "http2025"])
async def test_an_unreachable_issuer_ends_neither_the_connection_nor_other_calls(protect, kind):
    site = await protect(kind)
    async with site.open() as client, trio.open_nursery() as calls:
        calls.start_soon(client.call_tool, "hang")
        await site.server.until(lambda: site.server.hanging)
        site.issuer.access.clear()
        await site.issuer.listener.stop()
        for _ in range(4):
            with pytest.raises(mcp_trio.ConnectionLostError, match="could not reach"):
                await echo(client)
        statistics = client.statistics()
        assert (statistics.connected, statistics.requests_in_flight) == (True, 1)
        calls.cancel_scope.cancel()


@pytest.mark.parametrize(
    "options",
    [{"on_login": True}, {"client_id": 7}, {"client_id": "a", "client_secret": b"hidden"}],
)
def test_an_option_of_the_wrong_type_is_named_at_once(options):
    with pytest.raises(TypeError, match=f"{[*options][-1]} must be") as caught:
        OAuth(**options)
    assert "hidden" not in str(caught.value)


async def test_a_folder_out_of_reach_matters_only_once_a_token_is_wanted(site, serve, tmp_path):
    (tmp_path / "home").touch()
    auth = site.oauth(store=FileStore(tmp_path / "home" / "tokens"))
    unprotected = await serve("http2026")
    async with mcp_trio.open_client(unprotected.target(auth=auth)) as client:
        await echo(client)
    with pytest.raises(AuthError, match="could not read the token file"):
        async with site.open(auth):
            pass
    assert not site.browser.visits


async def test_a_login_at_a_moved_url_names_the_new_one(site):
    moved = {"location": "https://notes.example/mcp?key=s3cret"}
    site.scripts["ping"] = lambda exchange: exchange.respond(301, b"", moved)
    with pytest.raises(AuthError, match=r"HTTP 301, a redirect to https://notes.example/mcp$"):
        await site.oauth().login(site.server.url)


async def test_a_proxys_failure_is_not_blamed_on_the_server(site, new_issuer):
    proxy = await new_issuer()
    proxy.decide = lambda _: (502,)
    with pytest.raises(AuthError, match=f"HTTP 502 by way of the proxy {proxy.url}; to go without"):
        await site.oauth().login(site.server.target(proxy=proxy.url))


async def test_failed_discovery_does_not_hide_the_servers_own_answer(site):
    site.scripts["GET"] = lambda exchange: exchange.respond(503)
    with pytest.raises(AuthError, match=r"^HTTP 401: .*refused.*could not get .*HTTP 503"):
        async with site.open():
            pass

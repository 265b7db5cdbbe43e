"""Where a server's metadata may send us. Names and dialling are stubbed: nothing here connects."""

import socket

import httpx
import pytest
import trio

import mcp_trio
from mcp_trio import AuthError, ConnectError
from mcp_trio._http import routes
from mcp_trio._http.address_scopes import AddressScope, address_scope_of
from mcp_trio.auth import OAuth, _urls
from mcp_trio.auth._challenge import Challenge
from mcp_trio.auth._requests import AuthRequests, run_auth_requests

PUBLIC, PRIVATE, LINK_LOCAL, LOOPBACK = "11.0.0.1", "10.0.0.1", "169.254.0.1", "127.0.0.1"


@pytest.mark.parametrize(
    ("zone", "hosts"),
    [
        (
            AddressScope.LOOPBACK,
            "127.9.0.1 ::1 0.0.0.0 :: ::ffff:127.0.0.1 0x7f.1 2130706433 a.LocalHost.",
        ),
        (AddressScope.LINK_LOCAL, "169.254.0.1 fe80::1 fe80::1%eth0 64:ff9b::a9fe:1"),
        (
            AddressScope.PRIVATE,
            "10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 fd00::1 2002:a00:1:: 224.0.0.1",
        ),
        (
            AddressScope.PUBLIC,
            "11.0.0.1 2a00::1 ::ffff:11.0.0.1 64:ff9b::b00:1 localhost.example.com",
        ),
    ],
)
def test_every_spelling_of_an_address_is_judged_alike(zone, hosts):
    assert {host: address_scope_of(host) for host in hosts.split()} == dict.fromkeys(
        hosts.split(), zone
    )


@pytest.mark.parametrize(
    ("resource", "covers"),
    [
        ("HTTPS://A.example:443/x/mcp", True),
        ("https://a.example/x/mcp/", True),
        ("https://a.example", True),
        ("wss://a.example/x", True),
        ("https://a.example/x/m", False),
        ("https://a.example/x/mcp/more", False),
        ("https://a.example:444/x/mcp", False),
        ("http://a.example/x/mcp", False),
        ("https://a.example.org/x/mcp", False),
        ("urn:a", False),
    ],
)
def test_a_resource_covers_only_the_urls_below_it(resource, covers):
    assert _urls.covers(resource, httpx.URL("https://a.example/x/mcp?q")) == covers


class Network:
    def __init__(self):
        self.names, self.dialled = {}, []

    async def getaddrinfo(self, host, port, *_):
        found = self.names[host.decode()]
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (each, port)) for each in found]

    async def dial(self, host, _port):
        self.dialled.append(host)
        raise trio.BrokenResourceError("stubbed")


@pytest.fixture
async def network(monkeypatch):
    trio.socket.set_custom_hostname_resolver(network := Network())
    monkeypatch.setattr(routes, "dial_tcp", network.dial)
    return network


async def fetch(url, *, trusted=False, **options):
    def steps(request):
        yield from AuthRequests.of(request).trusting(trusted).send("GET", url, "metadata")

    await run_auth_requests(mcp_trio.Http("https://mcp.invalid/mcp", **options), steps)


@pytest.mark.parametrize(
    ("server", "issuer", "dialled"),
    [
        ([PUBLIC], [PUBLIC], [PUBLIC]),
        ([PUBLIC], [LOOPBACK], []),
        ([PUBLIC], [PRIVATE], []),
        ([PUBLIC], [LINK_LOCAL], []),
        ([PUBLIC], [LOOPBACK, PUBLIC, PRIVATE, "11.0.0.2"], [PUBLIC, "11.0.0.2"]),
        ([LOOPBACK, PUBLIC], [LOOPBACK], []),
        ([PRIVATE], [PRIVATE, PUBLIC], [PRIVATE, PUBLIC]),
        ([PRIVATE], [LOOPBACK, LINK_LOCAL], []),
    ],
)
async def test_only_addresses_as_distant_as_the_servers_are_dialled(
    network, server, issuer, dialled
):
    network.names = {"mcp.invalid": server, "auth.invalid": issuer}
    with pytest.raises(ConnectError if dialled else AuthError, match=r"stubbed|name the issuer"):
        await fetch("https://auth.invalid/")
    assert network.dialled == dialled  # the very addresses that were checked, and never the name


@pytest.mark.parametrize("proxy", [False, "http://proxy.invalid"])
@pytest.mark.parametrize(
    "url", ["http://localhost/", "https://[::1]/", "https://10.0.0.1/", "http://11.0.0.1/"]
)
async def test_literal_addresses_are_refused_with_or_without_a_proxy(network, url, proxy):
    network.names = {"mcp.invalid": [PUBLIC]}
    with pytest.raises(AuthError, match="refused"):
        await fetch(url, proxy=proxy)
    assert not network.dialled


async def test_an_issuer_that_the_user_named_may_be_private(network):
    with pytest.raises(ConnectError, match="stubbed"):
        await fetch("https://10.0.0.1/", trusted=True)
    assert network.dialled == [PRIVATE]


async def test_no_login_begins_for_a_remote_server_without_tls(network):
    def steps(request):
        auth = OAuth(on_login=pytest.fail)
        yield from auth._discover(auth._begin(request), Challenge())

    with pytest.raises(AuthError, match="OAuth needs https"):
        await run_auth_requests(mcp_trio.Http("http://mcp.invalid/mcp"), steps)
    assert not network.dialled


async def test_the_browser_is_held_to_the_same_rule(network):
    network.names = {"mcp.invalid": [PUBLIC], "auth.invalid": [PRIVATE]}
    with pytest.raises(AuthError, match="points to a private"):
        await run_auth_requests(
            mcp_trio.Http("https://mcp.invalid/mcp"),
            lambda request: AuthRequests.of(request).vet(httpx.URL("https://auth.invalid/")),
        )


@pytest.mark.parametrize("seems_remote", [True, False])
async def test_a_server_is_judged_by_the_address_that_was_dialled(site, monkeypatch, seems_remote):
    """This one does connect, to its own servers. Only the socket's report is stubbed."""
    if seems_remote:
        monkeypatch.setattr(socket.socket, "getpeername", lambda _: (PUBLIC, 443))
    with pytest.raises(AuthError, match="points to a loopback" if seems_remote else "a login"):
        async with site.open(site.oauth(on_login=None)):
            pass
    assert bool(site.issuer.log) != seems_remote

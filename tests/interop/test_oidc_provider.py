"""Our client, command line and verifier with a real OpenID provider."""

import json
import re
from functools import partial
from pathlib import Path

import httpx
import jwt
import pytest
import trio
from cryptography.hazmat.primitives.asymmetric import ed25519

import mcp_trio
from mcp_trio.auth import ClientCredentials, JwtVerifier, ProtectedResource
from tests.auth.issuer import token_file
from tests.auth.test_command_line import logging_in, run, suggested
from tests.auth.test_credentials import pem
from tests.cli.conftest import home  # noqa: F401
from tests.interop import npm
from tests.network.conftest import _no_proxy_from_outside  # noqa: F401
from tests.peers.listening import free_port, listening
from tests.protection.sites import notes_server

pytestmark = pytest.mark.interop

KEY = ed25519.Ed25519PrivateKey.generate()


class Setting:
    """The provider, and a server of ours that takes its tokens."""

    def __init__(self, issuer, url):
        self.issuer, self.url = issuer, url
        self.tokens, self.expired = [], set()
        self._verify = JwtVerifier(issuer=issuer, audience=url, require_at_jwt=True)

    async def verify(self, token):
        self.tokens.append(token)
        return None if token in self.expired else await self._verify(token)

    def expire(self):
        self.expired.update(self.tokens)

    def algorithm(self):
        return jwt.get_unverified_header(self.tokens[-1])["alg"]


@pytest.fixture
async def setting(nursery):
    module = npm.PREFIX / "node_modules" / "oidc-provider" / "lib" / "index.js"
    assert module.exists(), f"{module} is missing: run `make interop`"
    url = f"http://127.0.0.1:{(port := free_port())}/mcp"
    key = jwt.get_algorithm_by_name("EdDSA").to_jwk(KEY.public_key())
    script = Path(__file__).with_name("oidc_provider.cjs")
    async with listening([*npm.NODE_ON_LOOPBACK, script, module, url, key]) as issuer_port:
        setting = Setting(f"http://127.0.0.1:{issuer_port}", url)
        auth = ProtectedResource(
            resource=url,
            authorization_servers=[setting.issuer],
            verify=setting.verify,
            scopes=["read"],
        )
        await nursery.start(partial(mcp_trio.serve_http, notes_server()[0], port, auth=auth))
        yield setting


def browse(url):
    """Fill in the provider's login and consent forms, and follow its redirect to the command."""
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
        page = browser.get(url)
        for _ in range(2):
            prompt = re.search(r'name="prompt" value="(\w+)"', page.text)[1]
            form = {"prompt": prompt, "login": "ada", "password": "any"}
            page = browser.post(page.url, data=form)
    assert "You can close this page" in page.text


async def log_in(failure):
    status, output = failure
    assert status == 6, output
    async with logging_in(*suggested(output)[1:]) as (process, url):
        await trio.to_thread.run_sync(browse, url)
    assert process.returncode == 0


async def test_the_command_line_registers_logs_in_refreshes_steps_up_and_logs_out(setting, home):  # noqa: F811
    target, folder = ["--url", setting.url], home / "mcp-trio" / "tokens"
    await log_in(await run("call", "whoami", *target))
    for _ in range(2):  # The second refresh needs the token that the first one was given.
        setting.expire()
        assert await run("call", "whoami", *target) == (0, "ada read\n")
    assert setting.algorithm() == "Ed25519"

    await log_in(await run("call", "erase", *target))
    setting.expire()
    assert await run("call", "whoami", *target) == (0, "ada read write\n")

    (grant,) = json.loads(token_file(folder).read_text())["grants"]
    assert await run("logout", *target) == (0, f"Logged out of {setting.url}.\n")
    form = {"grant_type": "refresh_token", "refresh_token": grant["refresh_token"]}
    form["client_id"] = grant["client"]["client_id"]
    post = partial(httpx.post, grant["token_endpoint"], data=form, trust_env=False)
    assert (await trio.to_thread.run_sync(post)).json()["error"] == "invalid_grant"
    assert (await run("call", "whoami", *target))[0] == 6


async def test_client_credentials_work_with_a_secret_and_with_a_key(setting):
    for name, algorithm, proof in [
        ("with-secret", "RS256", {"client_secret": "a secret: 100%"}),
        ("with-key", "Ed25519", {"private_key": pem(KEY)}),
        ("with-key", "Ed25519", {"private_key": pem(KEY), "algorithm": "Ed25519"}),
    ]:
        auth = ClientCredentials(name, issuer=setting.issuer, **proof)
        async with mcp_trio.open_client(mcp_trio.Http(setting.url, auth=auth)) as client:
            await client.call_tool("erase")
            setting.expire()
            assert (await client.call_tool("whoami")).text == f"{name} read write"
        assert setting.algorithm() == algorithm

"""``mcp-trio proxy --url`` at a server that wants a login."""

import pytest

from tests.auth.conftest import *  # noqa: F403
from tests.auth.test_command_line import home, tokens  # noqa: F401
from tests.proxy.test_command import open_proxy
from tests.serving.peers import call, initialize

pytestmark = pytest.mark.interop


async def test_it_logs_in_through_the_browser_and_the_next_run_needs_none(site, monkeypatch):
    for browser in (True, False):
        if not browser:
            monkeypatch.delenv("BROWSER")
        async with open_proxy("--url", site.server.url) as proxy:
            assert "result" in await proxy.ask(initialize())
            assert "hello" in str(await proxy.ask(call("echo", stateless=False, text="hello")))

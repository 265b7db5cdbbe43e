import json
import re
import shlex
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, nullcontext

import pytest
import trio

from tests.cli.conftest import home  # noqa: F401
from tests.cli.running import PROGRAM, invoke
from tests.cli.terminal import CTRL_C, CTRL_D, on_a_terminal

from .issuer import get, query_of, token_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="BROWSER must be the only browser")

URL = r"http://\S+/auth\S+(?=\s)"

BROWSER = """#!{python} -IS
import sys, urllib.request
urllib.request.urlopen(sys.argv[1], timeout=60)
"""


@pytest.fixture(autouse=True)
def tokens(home, tmp_path, monkeypatch):  # noqa: F811
    browser = tmp_path / "browser"
    browser.write_text(BROWSER.format(python=sys.executable))
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    monkeypatch.setenv("PATH", str(tmp_path))
    return home / "mcp-trio" / "tokens"


async def run(*words):
    done = await trio.run_process(
        [*PROGRAM, *words], capture_stdout=True, capture_stderr=True, check=False
    )
    return done.returncode, (done.stdout + done.stderr).decode()


def suggested(output):
    return shlex.split(re.search("Log in with: mcp-trio (.*)", output)[1])


async def test_the_suggested_commands_log_in_and_step_up_and_logout_ends_it(site, issuer, tokens):
    call = ["call", "echo", "text=hello", "--trace", "--url", site.server.url]
    site.needs["tools/call"] = "write"
    outputs = []
    for scopes in ([], ["--scope=read", "--scope=write"]):
        status, output = await run(*call)
        assert (status, suggested(output)) == (6, ["login", "--url", site.server.url, *scopes])
        outputs += [await run(*suggested(output))]
    issuer.access.clear()
    outputs += [await run(*call)]
    assert "hello" in outputs[-1][1]
    (grant,) = json.loads(token_file(tokens).read_text())["grants"]
    outputs += [await run("logout", "--url", site.server.url)]
    assert [status for status, _ in outputs] == [0] * 4
    assert not [secret for secret in issuer.secrets if secret in str(outputs)]
    assert grant["refresh_token"] not in issuer.refresh
    assert not list(tokens.glob("*.json"))


@asynccontextmanager
async def logging_in(*words):
    """Yield the process and the URL that it shows."""
    async with trio.open_nursery() as nursery:

        async def start(task_status):
            pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
            command = [*PROGRAM, "login", "--no-browser", *words]
            await trio.run_process(command, **pipes, check=False, task_status=task_status)

        process, shown = await nursery.start(start), ""
        while not (found := re.search(URL, shown)):
            more = await process.stderr.receive_some()
            assert more, shown
            shown += more.decode()
        yield process, found[0]
        await process.wait()


async def test_a_configured_server_logs_in_without_a_browser(site, issuer, tmp_path):
    issuer.clients["mine"] = {}
    entry = {"url": site.server.url, "oauth": {"clientId": "mine", "scopes": ["read", "all"]}}
    (config := tmp_path / "my servers.json").write_text(json.dumps({"mcpServers": {"n": entry}}))
    check = ["servers", "--check", "--config", config]
    status, output = await run(*check)
    assert (status, suggested(output)) == (6, ["login", "--server", "n", "--config", str(config)])
    async with logging_in(*suggested(output)[1:]) as (process, url):
        assert (query_of(url)["client_id"], query_of(url)["scope"]) == ("mine", "read all")
        back = await site.browser.consent(url)
        await process.stdin.send_all(f"noise\n{url}\n{back}\n".encode())
    assert process.returncode == 0
    assert (await run(*check))[0] == 0


@pytest.mark.parametrize(("ending", "status"), [("denied", 6), ("stopped", 143)])
async def test_a_login_that_fails_stores_nothing(site, issuer, tokens, ending, status):
    issuer.redirect["error"] = "access_denied"
    async with logging_in("--url", site.server.url) as (process, url):
        await process.stdin.aclose()
        if ending == "denied":
            await site.browser(url)
        else:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == status
    assert not tokens.exists()


@pytest.fixture
def at_a_terminal(site, monkeypatch):
    """Our servers keep connections open meanwhile, which the terminal's leak check would count."""
    monkeypatch.setattr("tests.cli.terminal.assert_no_leaks", nullcontext)

    async def at_a_terminal(command, script):
        def use():
            with on_a_terminal(command, "--url", site.server.url) as terminal:
                script(terminal)
                return terminal.status(), terminal.text

        return await trio.to_thread.run_sync(use)

    return at_a_terminal


@pytest.mark.parametrize(("keys", "status"), [("\n", 0), ("no\n", 6), (CTRL_D, 6), (CTRL_C, 130)])
async def test_a_terminal_offers_the_login(at_a_terminal, issuer, keys, status):
    ended, text = await at_a_terminal("tools", lambda t: t.answer(r"Log in now\? \S+ ", keys))
    assert ended == status
    assert ("echo" in text) == bool(issuer.access) == (status == 0)
    assert ("mcp-trio login --url" in text) == (status == 6)


async def test_the_shell_steps_up_by_a_pasted_address(at_a_terminal, site, monkeypatch):
    monkeypatch.delenv("BROWSER")
    site.needs["tools/call"] = "write"

    def log_in(terminal, scopes):
        terminal.answer(rf"login for {scopes}\. Log in now\? \S+ ", "y\n")
        url = terminal.expect(URL)[0]
        terminal.answer("address here", trio.from_thread.run(get, url)[1] + "\n")

    def script(terminal):
        log_in(terminal, "read")
        terminal.answer("> ", "call echo text=Hello\n")
        log_in(terminal, "read, write")
        terminal.expect("\nHello\n")
        terminal.answer("> ", CTRL_D)

    assert (await at_a_terminal("shell", script))[0] == 0


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "No server given"),
        (["--url", "unix:/a"], "Only HTTP and WebSocket"),
        (["--url", "https://a.invalid", "--client-secret", "s"], "needs its client_id"),
        (["--url", "https://a.invalid", "-H", "Authorization: t"], "Authorization header"),
    ],
)
def test_a_login_that_cannot_work_is_a_usage_error(words, complaint):
    result = invoke("login", *words)
    assert (result.exit_code, complaint in result.stderr) == (2, True)

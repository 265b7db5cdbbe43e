"""With no disk space, descriptor or thread left, errors are plain and no login is lost."""

import errno
import json
import sys

import pytest
import trio

from mcp_trio import AuthError
from mcp_trio.auth import FileStore, _store
from tests.network.helpers import echo

from .issuer import token_file

# Each step runs in a fork that has imported nothing yet, with one more descriptor than the last.
SHORT = """
import os, resource, sys, threading, traceback, trio, mcp_trio
from mcp_trio.auth import FileStore, OAuth

url, folder, action, lacking = sys.argv[1:]

async def main(spare):
    auth, held = OAuth(store=FileStore(folder), on_login=None), []
    if lacking == "threads" and not spare:
        def start(*_):
            raise RuntimeError("can't start new thread")
        threading.Thread.start = start
    elif lacking == "descriptors":
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        try:
            while True:
                held.append(os.dup(2))
        except OSError:
            for descriptor in held[:spare]:
                os.close(descriptor)
    try:
        if action == "logout":
            await auth.logout(url)
        else:
            async with mcp_trio.open_client(mcp_trio.Http(url, auth=auth), protocol="2026-07-28"):
                pass
    except mcp_trio.McpError as error:
        print(error, flush=True)
        return 1
    except BaseException as error:
        print("unexplained", repr(error), flush=True)
        return 2
    return 0

for spare in range(12):
    if not (pid := os.fork()):
        os._exit(trio.run(main, spare))
    if (status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) != 1:
        sys.exit(status)
sys.exit("no number of descriptors was enough")
"""


class Disk:
    def __init__(self, monkeypatch):
        self.is_full, write = False, _store._write_draft

        def write_draft(draft, data):
            write(draft, data[: 1 if self.is_full else None])
            if self.is_full:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(_store, "_write_draft", write_draft)


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)


def refresh_token_in(folder):
    return json.loads(token_file(folder).read_text())["grants"][0]["refresh_token"]


async def test_a_refresh_token_is_not_spent_while_the_disk_is_full(
    site, issuer, stored, disk, tmp_path
):
    async with site.open(stored(on_login=None)) as client:
        issuer.access.clear()
        disk.is_full = True
        with pytest.raises(AuthError, match=r"could not write the token file .*No space"):
            await echo(client)
        assert refresh_token_in(tmp_path) in issuer.refresh
        assert not list(tmp_path.glob("*.new"))
        disk.is_full = False
        await echo(client)


@pytest.mark.parametrize("failing", ["write", "read"])
async def test_a_token_that_cannot_be_saved_is_used_and_saved_later(
    site, issuer, stored, disk, tmp_path, monkeypatch, caplog, failing
):
    def fail_once(*_):
        monkeypatch.setattr(_store, "_parse", parse)
        disk.is_full = True
        raise OSError(errno.EMFILE, "Too many open files")

    async def run_short(exchange):
        if failing == "read":
            monkeypatch.setattr(_store, "_parse", fail_once)
        disk.is_full = True
        await issuer.as_usual(exchange)

    parse, issuer.scripts["/token"] = _store._parse, run_short
    async with site.open(stored(on_login=None)) as client:
        issuer.access.clear()
        await echo(client)
        assert refresh_token_in(tmp_path) not in issuer.refresh
        async with site.open(stored(on_login=None)) as other:  # another store on the same folder
            await echo(other)
        disk.is_full = False
        await echo(client)
    assert refresh_token_in(tmp_path) in issuer.refresh
    assert len(issuer.grants("refresh_token")) == caplog.text.count("kept in memory") == 1


async def test_an_unsaved_token_does_not_undo_a_logout_elsewhere(
    site, issuer, stored, disk, tmp_path
):
    async def run_short(exchange):
        disk.is_full = True
        await issuer.as_usual(exchange)

    issuer.scripts["/token"] = run_short
    async with site.open(stored(on_login=None)) as client:
        issuer.access.clear()
        await echo(client)
        token_file(tmp_path).unlink()
        disk.is_full = False
        await echo(client)
    assert not list(tmp_path.glob("*.json"))


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and lowers a resource limit")
@pytest.mark.parametrize(
    ("action", "lacking"),
    [("refresh", "descriptors"), ("logout", "descriptors"), ("refresh", "threads")],
)
async def test_a_machine_that_runs_short_loses_no_login(site, issuer, tmp_path, action, lacking):
    if lacking == "threads":  # Looking up a name takes one.
        issuer.metadata["token_endpoint"] = f"http://localhost:{issuer.listener.port}/token"
    await site.oauth(store=FileStore(tmp_path)).login(site.server.url)
    issuer.access.clear()
    command = [sys.executable, "-c", SHORT, site.server.url, tmp_path, action, lacking]
    done = await trio.run_process(command, capture_stdout=True, check=False)
    assert done.returncode == 0, done.stdout.decode()
    assert "raised" not in done.stdout.decode()
    if action == "refresh":
        assert refresh_token_in(tmp_path) in issuer.refresh
        assert len(issuer.grants("refresh_token")) == 1
    else:
        assert not list(tmp_path.glob("*.json"))

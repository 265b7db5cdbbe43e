"""``mcp-trio proxy`` as a process, seen by a host that makes no effort to clear up."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress

import psutil
import pytest
import trio
from click.testing import CliRunner

from mcp_trio._cli import cli
from tests.serving.peers import PATIENCE, call, initialize, line, until
from tests.serving.running import Program

from .helpers import alive, unruly

PROXY = [sys.executable, "-W", "error", "-m", "mcp_trio", "proxy"]


class Proxy(Program):
    async def ask(self, message):
        await self.process.stdin.send_all(line(message))
        reply = b""
        with trio.fail_after(PATIENCE):
            while not reply.endswith(b"\n"):
                reply += (data := await self.process.stdout.receive_some())
                assert data, await self.status()
        return json.loads(reply)

    async def call(self, tool, **arguments):
        reply = await self.ask(call(tool, stateless=False, **arguments))
        return json.loads(reply["result"]["content"][0]["text"])


@asynccontextmanager
async def open_proxy(*args, env=None, launcher=()):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [*launcher, *PROXY, *map(str, args)]
    process = await trio.lowlevel.open_process(command, env=os.environ | (env or {}), **pipes)
    try:
        yield Proxy(process)
    finally:
        with trio.CancelScope(shield=True):
            process.kill()
            await process.wait()
            for stream in (process.stdin, process.stdout, process.stderr):
                await stream.aclose()


async def seconds_until_gone(pids):
    began = time.monotonic()
    try:
        await until(lambda: not alive(pids))
    finally:
        for pid in alive(pids):
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
    return time.monotonic() - began


async def test_when_it_is_killed_a_stubborn_tree_ends_too():
    await check_ending(signal.SIGKILL, -9)


async def check_ending(ending, status):
    async with open_proxy("--", *unruly("stubborn=1")) as proxy:
        await proxy.ask(initialize())
        tree = await proxy.call("spawn")
        if ending == "end of input":
            await proxy.process.stdin.aclose()
        else:
            proxy.process.send_signal(ending)
        assert await proxy.process.wait() == status
        assert ending == signal.SIGKILL or not alive(tree)
        assert await seconds_until_gone(tree) < 5  # It is 0.5 s on a quiet machine.


async def test_a_host_that_never_reads_standard_error_can_still_use_it_and_end_it():
    chatter = "import os, sys; os.write(2, b'x' * 300_000); os.execv(sys.argv[1], sys.argv[1:])"
    async with open_proxy("--", sys.executable, "-S", "-c", chatter, *unruly()) as proxy:
        await proxy.ask(initialize())
        tree = await proxy.call("spawn")
        proxy.process.terminate()
        with trio.fail_after(PATIENCE):
            assert await proxy.process.wait() == 128 + signal.SIGTERM
        assert not alive(tree)


async def test_it_ends_with_its_parent_though_its_input_stays_open():
    launcher = [sys.executable, "-S", "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
    async with open_proxy("--", *unruly(), launcher=launcher, env={"SECRET": "kept"}) as proxy:
        await proxy.ask(initialize())
        assert (await proxy.call("environment"))["SECRET"] == "kept"
        await proxy.process.stdin.send_all(line(call("hold", number=2, stateless=False)))
        await proxy.says("holding\n")
        tree = [each.pid for each in psutil.Process(proxy.process.pid).children(recursive=True)]
        assert len(tree) == 3
        proxy.process.kill()
        await seconds_until_gone(tree)


async def test_an_exclusive_proxy_waits_for_the_tree_of_one_that_was_killed(tmp_path):
    assert await check_succession(tmp_path, "--exclusive") == ["alone", "alone"]


async def check_succession(tmp_path, *flags):
    """Kill a proxy, use its successor at once, and return what each server found on starting."""
    server = unruly("stubborn=1", f"journal={tmp_path / 'journal'}")
    state = {"XDG_STATE_HOME": str(tmp_path)}
    async with (
        open_proxy(*flags, "--", *server, env=state) as first,
        open_proxy(*flags, "--", *server, env=state) as second,
    ):
        await second.ask({"jsonrpc": "2.0", "id": 1, "method": "ping"})
        await first.ask(initialize())
        tree = await first.call("spawn")
        keeper = psutil.Process(tree[0])
        first.process.kill()
        await first.process.wait()
        assert "result" in await second.ask(initialize())
        assert not (flags and alive(tree[1:]))
        await seconds_until_gone([keeper.pid])
        tree = await second.call("spawn")
    await seconds_until_gone(tree)
    return (tmp_path / "journal").read_text().split()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "No server given"),
        ("server", "-- before a server's command"),
        ("--shared -- x", "--shared needs"),
        ("--idle-timeout 0 -- x", "more than 0"),
        ("--exclusive --url tcp://127.0.0.1:1", "started by a command"),
        ("--tcp 0 --token-env T -- x", "need --http or --ws"),
        ("--http 0 --token-env NO_SUCH_VARIABLE -- x", "is not set"),
        ("--config a --url b", "Give one server"),
        ("--config a --env B=c", "add --server"),
    ],
)
def test_a_mistake_is_named(arguments, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(cli, ["proxy", *arguments.split()])
    assert (result.exit_code, complaint in result.output) == (2, True), result.output

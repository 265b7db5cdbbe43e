"""``call --detach`` and ``task``, against a server in a thread of this process."""

import json
import sys
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
import trio
from click.testing import CliRunner

from mcp_trio._cli import cli

from ..cli.conftest import home  # noqa: F401 - It keeps the user's own files out.
from .jobs import Jobs


@pytest.fixture
def run():
    started = Future()

    async def serve():
        async with trio.open_nursery() as nursery:
            url = (await jobs.serve(nursery)).url
            started.set_result((url, trio.lowlevel.current_trio_token()))

    def run(*words):
        return CliRunner().invoke(cli, [*words, "--url", url], catch_exceptions=False)

    jobs = Jobs()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(trio.run, serve)
        url, token = started.result(30)
        try:
            yield run
        finally:
            token.run_sync_soon(jobs.scope.cancel)


def test_a_detached_task_is_looked_at_and_cancelled(run):
    task_id = run("call", "hold", "--detach").stdout.strip()
    assert run("task", "get", task_id).stdout == "working: holding\n"
    assert json.loads(run("task", "get", task_id, "--json").stdout)["taskId"] == task_id
    assert run("task", "cancel", task_id).stdout == "cancelled: its caller asked\n"
    waited = run("task", "wait", task_id)
    assert (waited.exit_code, waited.stdout) == (4, "")
    assert "the task was cancelled" in waited.stderr


def test_waiting_prints_what_the_call_would_have(run):
    task_id = json.loads(run("call", "repeat", "times=3", "--detach", "--json").stdout)["taskId"]
    assert run("task", "wait", task_id).stdout == "xxx\n"


def test_a_task_that_asks_gets_its_answers(run):
    assert run("call", "ask", "--answer", "{}").stdout == "accept\n"


def test_a_server_that_makes_no_task_gives_the_result(run):
    called = run("call", "plain", "--detach")
    assert (called.exit_code, called.stdout) == (0, "plain\n")
    assert "made no task" in called.stderr


def test_mistakes_are_named(run):
    unknown = run("task", "get", "nonsense")
    assert (unknown.exit_code, "no such task" in unknown.stderr) == (4, True)
    assert run("task", "stop", "x").exit_code == 2
    assert run("task", "get", "x", "--save", "f").exit_code == 2
    assert run("call", "hold", "--detach", "--save", "f").exit_code == 2


def test_detaching_from_a_child_is_warned_of():
    program = (
        "import mcp_trio, trio; server = mcp_trio.Server('s');"
        " server.tool(name='job', task=True)(lambda: 1); trio.run(mcp_trio.serve_stdio, server)"
    )
    called = CliRunner().invoke(
        cli, ["call", "job", "--detach", "--", sys.executable, "-c", program]
    )
    assert "was a child process and has ended" in called.stderr

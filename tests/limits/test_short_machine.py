"""With no descriptor or thread left, a failure is a plain `McpError` that names the cause."""

import sys
from pathlib import Path

import pytest
import trio

import mcp_trio
from tests.network import service
from tests.os.children import linux_only
from tests.serving import app, running

PROGRAM = Path(__file__).with_name("short_machine.py")


@linux_only
@pytest.mark.parametrize(
    ("stage", "kind"),
    [
        ("calling", "memory"),
        *(
            pytest.param(stage, kind, marks=pytest.mark.fuzz)
            for stage, kinds in [
                ("opening", ["memory", "stdio", "tcp", "http", "ws"]),
                ("calling", ["stdio", "tcp", "http", "ws"]),
            ]
            for kind in kinds
        ),
    ],
)
async def test_any_shortage_of_descriptors_gives_a_plain_error(stage, kind, nursery):
    address = service.__file__
    if kind in running.SERVE:
        address = (await running.start(nursery, app.build().server, kind, None)).address
    done = await trio.run_process(
        [sys.executable, PROGRAM, stage, kind, str(address)], capture_stdout=True
    )
    *failures, last = done.stdout.decode().splitlines()
    assert [line for line in failures if not line.startswith("plain")] == []
    assert [line for line in failures if "Too many open files" not in line] == []
    assert last == "done"


@pytest.fixture
def no_threads(monkeypatch):
    """The error is that of ``RLIMIT_NPROC``, which does not bind root."""

    def refuse(*_, **__):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("trio._threads.start_thread_soon", refuse)


@pytest.mark.parametrize(
    "target", [mcp_trio.Tcp("localhost", 1), "http://localhost:1", "ws://localhost:1"], ids=str
)
@pytest.mark.usefixtures("no_threads")
async def test_a_name_lookup_without_a_thread_fails_the_connect(target):
    with pytest.raises(mcp_trio.ConnectError, match="no thread could be started"):
        async with mcp_trio.open_client(target):
            pass


@pytest.mark.usefixtures("no_threads")
async def test_a_name_lookup_without_a_thread_fails_to_listen():
    with pytest.raises(OSError, match="no thread could be started"):
        await mcp_trio.serve_tcp(mcp_trio.Server("s"), 0, host="localhost")


@pytest.mark.usefixtures("no_threads")
async def test_a_synchronous_tool_without_a_thread_is_refused_as_one_that_did_not_run():
    server = mcp_trio.Server("s")

    @server.tool()
    def work() -> None:
        raise AssertionError("it has no thread to run in")

    async with mcp_trio.open_client(server) as client:
        with pytest.raises(mcp_trio.RemoteError, match="no thread") as refusal:
            await client.call_tool("work")
        await client.ping()
    assert refusal.value.code == -31503

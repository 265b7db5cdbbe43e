"""Things that happen to a program from outside: silence, restarts, forks and job control."""

import os
import signal
import socket
import sys
from contextlib import ExitStack

import psutil
import pytest
import trio

import mcp_trio
from mcp_trio.testing import assert_no_leaks
from tests.os.children import is_running, linux_only, read_lines, wait_for_exit
from tests.serving import app, running
from tests.serving.peers import until

pytestmark = linux_only

TARGETS = {
    "tcp": lambda port: mcp_trio.Tcp("127.0.0.1", port),
    "http": lambda port: f"http://127.0.0.1:{port}/mcp",
    "https": lambda port: f"https://127.0.0.1:{port}/mcp",
    "ws": lambda port: f"ws://127.0.0.1:{port}/mcp",
    "sse": lambda port: mcp_trio.Sse(f"http://127.0.0.1:{port}/sse"),
}


@pytest.fixture(params=["drops the SYN", "accepts and says nothing"])
def black_hole(request):
    """A port on loopback. Linux drops a SYN that finds the listener's backlog full."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, ExitStack() as stack:
        if request.param == "drops the SYN":
            stack.enter_context(socket.create_connection(listener.getsockname()))
        else:
            listener.listen(16)
        yield listener.getsockname()[1]


@pytest.mark.parametrize("kind", TARGETS)
async def test_a_black_hole_fails_the_connect_in_time_and_leaves_nothing(
    kind, black_hole, mock_clock
):
    mock_clock.autojump_threshold = 0.02
    with assert_no_leaks(), pytest.raises(mcp_trio.ConnectError, match="connect_timeout"):
        async with mcp_trio.open_client(TARGETS[kind](black_hole), connect_timeout=30):
            pass
    assert trio.current_time() <= 33


@pytest.mark.parametrize("kind", ["http", "ws", "tcp"])
async def test_many_clients_that_lose_a_server_at_once_all_come_back(kind):
    built, clients = app.build(max_connections=1000), []
    policy = mcp_trio.Reconnect(initial_delay=0.02, max_delay=0.1, attempts=10_000)

    async def hold(target, task_status):
        async with (
            mcp_trio.open_client(target, reconnect=policy) as client,
            client.listen(tools_list_changed=True),
        ):
            clients.append(client)
            task_status.started()
            await trio.sleep_forever()

    with assert_no_leaks():
        async with trio.open_nursery() as users:
            async with trio.open_nursery() as first:
                place = await running.start(first, built.server, kind, None)
                for _ in range(20):
                    await users.start(hold, place.target)
                first.cancel_scope.cancel()
            for _ in range(2):
                async with trio.open_nursery() as later:
                    await later.start(running.SERVE[kind], built.server, place.address)
                    await until(lambda: built.counts[2] == 20)  # each has its subscription again
                    assert built.counts[0] <= 40
                    later.cancel_scope.cancel()
            users.cancel_scope.cancel()


HOST = """
import multiprocessing, os, select, sys, trio, mcp_trio
from tests.network import service

async def main():
    target = mcp_trio.Stdio(sys.executable, [service.__file__, "2026-07-28"])
    async with mcp_trio.open_client(target) as client:
        {after_opening}
        print(client.statistics().pid, flush=True)
        await trio.lowlevel.wait_readable(0)
        print((await client.call_tool("echo", {{"text": "works"}})).text, flush=True)

trio.run(main)
"""
FORK_THAT_EXITS = "with multiprocessing.get_context('fork').Pool(2) as pool: pool.map(abs, [1, 2])"
#: This one holds its copies of our descriptors until the test closes its standard error.
FORK_THAT_STAYS = "os.fork() or (os.close(1), select.select([2], [], [], 60), os._exit(0))"


@pytest.fixture
async def start_host():
    async def start_host(after_opening="pass"):
        source = HOST.format(after_opening=after_opening)
        host = await trio.lowlevel.open_process(
            [sys.executable, "-W", "ignore", "-c", source],
            stdin=-1,
            stdout=-1,
            stderr=-1,
            process_group=0,
        )
        hosts.append(host)
        return host, int(*await read_lines(host.stdout.receive_some))

    hosts = []
    yield start_host
    with trio.CancelScope(shield=True):
        for host in hosts:
            host.kill()
            await host.wait()
            for stream in (host.stdin, host.stdout, host.stderr):
                await stream.aclose()


async def finishes_its_work(host, server):
    await host.stdin.send_all(b"\n")
    with trio.fail_after(30):
        assert await read_lines(host.stdout.receive_some) == ["works"]
        assert await host.wait() == 0
    assert not is_running(server)


@pytest.mark.parametrize("fork", [FORK_THAT_EXITS, FORK_THAT_STAYS], ids=["exits", "stays"])
async def test_a_fork_after_opening_neither_stops_the_server_nor_keeps_it(fork, start_host):
    await finishes_its_work(*await start_host(fork))


async def test_after_ctrl_z_and_fg_a_host_goes_on(start_host):
    host, server = await start_host()
    os.killpg(host.pid, signal.SIGTSTP)
    await until(lambda: psutil.Process(host.pid).status() == psutil.STATUS_STOPPED)
    assert psutil.Process(server).status() != psutil.STATUS_STOPPED
    os.killpg(host.pid, signal.SIGCONT)
    await finishes_its_work(host, server)


async def test_a_host_that_is_killed_after_ctrl_z_takes_even_a_stopped_server_along(start_host):
    host, server = await start_host()
    os.killpg(host.pid, signal.SIGTSTP)
    os.kill(server, signal.SIGSTOP)
    host.kill()
    with trio.fail_after(30):
        await wait_for_exit(server)

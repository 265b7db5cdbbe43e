"""Keepers share their scans of /proc, so stopping many servers costs no more for each than one."""

import os

import psutil
import pytest
import trio

from mcp_trio._os.process import open_child
from mcp_trio._targets import Shutdown
from mcp_trio.testing import assert_no_leaks

from .children import AT_ONCE, is_running, linux_only, read_lines, shell, wait_for_exit

pytestmark = linux_only

# A keeper whose scans are counted, and as slow as on a machine with thousands of processes.
COUNTING_KEEPER = """
import posix, time
def listdir(path, real=posix.listdir):
    if path == "/proc":
        with open({log!r}, "a") as log:
            log.write("scan\\n")
        time.sleep(0.2)
    return real(path)
posix.listdir = listdir
exec(open({script!r}).read())
"""
STUBBORN = "trap '' INT TERM; setsid sh -c 'echo $$; exec sleep 600' & exec sleep 600"


@pytest.fixture
def scans(tmp_path, monkeypatch):
    from mcp_trio._os import keeper

    script, log = tmp_path / "keeper.py", tmp_path / "scans"
    script.write_text(COUNTING_KEEPER.format(log=str(log), script=str(keeper.SCRIPT)))
    monkeypatch.setattr(keeper, "SCRIPT", script)
    return lambda: len(log.read_text().split())


async def run_together(target, count):
    """Start ``count`` children, and stop them at once. Return each with its first line."""
    children = []

    async def hold(task_status):
        async with open_child(target) as child:
            children.append((child, *await read_lines(child.receive_some)))
            task_status.started()
            await trio.sleep_forever()

    with assert_no_leaks():
        async with trio.open_nursery() as nursery:
            for _ in range(count):
                await nursery.start(hold)
            nursery.cancel_scope.cancel()
    return children


async def test_servers_that_stop_together_take_fewer_scans_than_there_are_servers(scans):
    children = await run_together(shell(STUBBORN, shutdown=AT_ONCE), 20)
    assert not any(is_running(int(detached)) for _, detached in children)
    assert scans() < 20


@pytest.mark.usefixtures("scans")
async def test_another_keepers_scan_brings_a_gentle_signal_to_a_detached_descendant():
    worker = "trap 'echo stopped >&2; exit' TERM; sleep 600 & echo; wait"
    target = shell(f'setsid sh -c "{worker}" & wait', shutdown=Shutdown(cancelled=(0, 0, 600)))
    for child, _ in await run_together(target, 4):
        assert child.stderr_tail == "stopped\n"


async def test_a_scan_that_never_ends_delays_only_detached_descendants():
    with assert_no_leaks():
        async with (
            trio.open_nursery() as nursery,
            open_child(shell(STUBBORN, shutdown=AT_ONCE)) as child,
        ):
            [detached] = map(int, await read_lines(child.receive_some))
            keeper = psutil.Process(child.pid).parent()
            table = os.open(f"/proc/{keeper.pid}/fd/{keeper.cmdline()[-1]}", os.O_RDWR)
            os.lockf(table, os.F_LOCK, 0)

            @nursery.start_soon
            async def the_server_goes_first():
                await wait_for_exit(child.pid)
                assert is_running(detached)

        os.close(table)
    assert not is_running(detached)

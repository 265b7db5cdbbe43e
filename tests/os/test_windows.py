"""What only Windows has: Job Objects, batch files, Winsock and code pages."""

import json
import os
import socket
import subprocess
import sys

import psutil
import pytest
import trio

import mcp_trio
from mcp_trio._os.process import open_child
from mcp_trio.testing import assert_no_leaks, cancel_sweep
from tests.serving.peers import until

from .children import AT_ONCE, is_running, python, read_all, read_lines

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")

#: It starts a process that has neither its console nor its pipes, and prints that one's id.
WITH_A_DETACHED_CHILD = """
import subprocess, sys, time
flags = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
nowhere = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
sleeper = [sys.executable, "-IS", "-c", "import time; time.sleep(120)"]
print(subprocess.Popen(sleeper, creationflags=flags, **nowhere).pid)
"""
STUBBORN = WITH_A_DETACHED_CHILD + "time.sleep(120)"
SERVER = """
import mcp_trio, subprocess, sys, trio
server = mcp_trio.Server("windows")

@server.tool()
async def echo(text: str) -> str:
    print("noise")
    subprocess.run([sys.executable, "-IS", "-c", "print('noise'); input()"])
    return text

@server.tool()
async def hold(ctx: mcp_trio.Context) -> None:
    await ctx.report_progress(1)
    await trio.sleep_forever()

trio.run(mcp_trio.serve_stdio, server)
"""


@pytest.mark.parametrize("source", [STUBBORN, WITH_A_DETACHED_CHILD], ids=["stays", "exits"])
async def test_a_detached_descendant_ends_with_the_block(source):
    async with open_child(python(source, shutdown=AT_ONCE)) as child:
        [detached] = map(int, await read_lines(child.receive_some))
        assert is_running(detached)
    await until(lambda: not (is_running(detached) or is_running(child.pid)))


async def test_a_daemon_is_left_alone_on_request():
    async with open_child(python(STUBBORN, shutdown=AT_ONCE, kill_descendants=False)) as child:
        [detached] = map(int, await read_lines(child.receive_some))
    assert child.returncode is not None
    psutil.Process(detached).kill()  # which raises if it is gone
    await until(lambda: not is_running(detached))


async def test_the_tree_ends_when_its_host_is_killed():
    source = f"""if True:
        import trio
        from mcp_trio._os.process import open_child
        from tests.os.children import python, read_lines

        async def main():
            async with open_child(python({STUBBORN!r})) as child:
                print(child.pid, *await read_lines(child.receive_some), flush=True)
                await trio.sleep_forever()

        trio.run(main)
    """
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    host = await trio.lowlevel.open_process([sys.executable, "-c", source], **pipes)
    async with host.stdin, host.stdout, host.stderr:
        try:
            [line] = await read_lines(host.stdout.receive_some)
        finally:
            host.kill()
            await host.wait()
    await until(lambda: not any(is_running(int(pid)) for pid in line.split()))


async def test_cancelling_at_any_step_leaves_nothing():
    async def use():
        async with open_child(python("import time; time.sleep(120)", shutdown=AT_ONCE)) as child:
            await child.send_all(b"hello")

    assert await cancel_sweep(use) > 0


async def test_the_last_output_and_the_exit_status_are_kept():
    source = "import sys; print('x' * 200_000); print('why', file=sys.stderr); sys.exit(3)"
    with assert_no_leaks():
        async with open_child(python(source)) as child:
            assert len((await read_all(child)).strip()) == 200_000
    assert (child.returncode, child.stderr_tail.strip()) == (3, "why")


async def test_a_child_gets_the_variables_that_windows_programs_need(monkeypatch):
    needed = ["PROGRAMDATA", "PROGRAMFILES(X86)", "PROGRAMW6432", "WINDIR"]
    for name in [*needed[:3], "API_KEY"]:
        monkeypatch.setenv(name, r"C:\Somewhere")
    async with open_child(python("import os; print(*os.environ)")) as child:
        names = (await read_all(child)).decode().split()
    assert set(needed) <= set(names)
    assert "API_KEY" not in names


async def test_a_batch_file_is_found_without_its_suffix_and_gets_its_arguments(tmp_path):
    program = "import json, sys; print(json.dumps(sys.argv[1:]))"
    (tmp_path / "shim.cmd").write_text(f'@"{sys.executable}" -IS -c "{program}" %*\n')
    arguments = ["plain", "two words", "a&b", "c|d"]
    target = mcp_trio.Stdio("shim", arguments, env={"PATH": f"{tmp_path};{os.environ['PATH']}"})
    async with open_child(target) as child:
        assert json.loads(await read_all(child)) == arguments


async def test_a_file_that_is_no_program_says_so(tmp_path):
    (program := tmp_path / "server.exe").write_text("not a program")
    with assert_no_leaks(), pytest.raises(mcp_trio.ConnectError, match="not a program for this"):
        async with open_child(mcp_trio.Stdio(str(program))):
            pass


@pytest.mark.parametrize("protocol", ["2026-07-28", "2025-11-25"])
async def test_our_server_on_stdio_keeps_noise_off_the_wire_and_ends_with_its_input(protocol):
    shutdown = mcp_trio.Shutdown(normal=(60, 0, 0))
    target = mcp_trio.Stdio(sys.executable, ["-c", SERVER], shutdown=shutdown)
    text = "日本\r\n\x1a" * 50_000
    with assert_no_leaks(), trio.fail_after(50):
        async with mcp_trio.open_client(target, protocol=protocol) as client:
            assert (await client.call_tool("echo", {"text": text})).text == text
            with trio.CancelScope() as scope:
                await client.call_tool("hold", on_progress=lambda _: scope.cancel())
            await client.ping()


async def test_a_winsock_error_has_its_own_text():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(mcp_trio.ConnectError, match="refused"):
            async with mcp_trio.open_client(mcp_trio.Tcp(*unused.getsockname())):
                pass


def test_the_commands_piped_output_is_utf_8():
    command = [sys.executable, "-m", "mcp_trio", "call", "echo", "text=日本"]
    done = subprocess.run(
        [*command, "--", sys.executable, "-c", SERVER], input=b"", capture_output=True, check=True
    )
    assert done.stdout.decode().strip() == "日本"

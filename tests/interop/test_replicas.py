"""Two replicas behind a real nginx, set up as docs/replicas.md says."""

import os
import re
import secrets
import shutil
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import attrs
import pytest
import trio

import mcp_trio

from ..serving.peers import NEW, OLD, until
from ..serving.running import open_program

pytestmark = [
    pytest.mark.interop,
    pytest.mark.skipif(sys.platform == "win32", reason="the set-up is for Unix"),
]

PAGE = (Path(__file__).parents[2] / "docs" / "replicas.md").read_text("utf-8")
ACCEPT = mcp_trio.types.ElicitResult(action="accept")

EXTRA_TOOLS = """
import sys, trio

@server.tool()
async def where() -> int:
    return os.getpid()

@server.tool()
async def wait(ctx: mcp_trio.Context):
    try:
        await ctx.report_progress(os.getpid())
        await trio.sleep_forever()
    finally:
        print("unwound", file=sys.stderr, flush=True)
"""

MAIN_CONFIG = """
daemon off;
pid nginx.pid;
events {}
http {
    log_format routes '$http_mcp_name $status $upstream_addr';
    access_log routes.log routes;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    include mcp.conf;
}
"""


def block_after(opening):
    return re.search(rf"{re.escape(opening)}\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)[1]


def same_user():
    """Under root, nginx would become a user that may not exist, and cannot enter our folder."""
    import grp

    return f"user root {grp.getgrgid(0).gr_name};" if os.geteuid() == 0 else ""


@attrs.define
class Site:
    url: str
    replicas: dict
    log: Path

    async def routes(self, tool, count):
        """Which replica answered each request, as nginx saw it."""

        def read():
            return re.findall(rf"^{tool} 200 .*:(\d+)$", self.log.read_text(), re.MULTILINE)

        await until(lambda: len(read()) >= count)
        return read()

    async def kill(self, pid):
        self.replicas[pid].process.kill()
        await self.replicas.pop(pid).process.wait()


@asynccontextmanager
async def open_site(folder, keys=None, program=None):
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    assert nginx, "nginx is missing: install it, or run .ci/run"
    source = folder / "replica.py"
    source.write_text(program or block_after("<!-- file: replica.py -->\n```python") + EXTRA_TOOLS)
    async with AsyncExitStack() as stack:
        ports, replicas = {}, {}
        for name, key in zip(("8001", "8002"), keys or [secrets.token_hex(32)] * 2, strict=True):
            replica = await stack.enter_async_context(
                open_program("--http", 0, source=source, env={"STATE_KEY": key})
            )
            ports[name] = (await replica.place("http")).address
            replicas[replica.process.pid] = replica
            replica.url = f"http://127.0.0.1:{ports[name]}/mcp"
        # nginx inherits the socket, so nobody can take its port meanwhile.
        front = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        front.setblocking(False)
        ports["8000"] = front.getsockname()[1]
        config = re.sub(r"(?<=:)800\d", lambda port: str(ports[port[0]]), block_after("```nginx"))
        (folder / "mcp.conf").write_text(config)
        (folder / "nginx.conf").write_text(same_user() + MAIN_CONFIG)
        process = await trio.lowlevel.open_process(
            [nginx, "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"],
            pass_fds=[front.fileno()],
            env={**os.environ, "NGINX": f"{front.fileno()};"},
        )
        front.close()
        try:
            yield Site(f"http://127.0.0.1:{ports['8000']}/mcp", replicas, folder / "routes.log")
        finally:
            process.terminate()  # its master ends the worker
            with trio.CancelScope(shield=True):
                await process.wait()


async def where(client):
    return int((await client.call_tool("where")).text)


async def test_the_rounds_of_a_call_land_on_different_replicas(tmp_path):
    async with (
        open_site(tmp_path) as site,
        mcp_trio.open_client(site.url, on_elicit=lambda _: ACCEPT) as client,
    ):
        assert client.protocol_version == NEW
        assert (await client.call_tool("order", {"item": "tea"})).text == "ordered tea"
        first, second, third = await site.routes("order", 3)
        assert first != second != third


async def test_replicas_with_different_keys_refuse_each_other_s_rounds(tmp_path):
    async with (
        open_site(tmp_path, [secrets.token_hex(32) for _ in range(2)]) as site,
        mcp_trio.open_client(site.url, on_elicit=lambda _: ACCEPT) as client,
    ):
        with pytest.raises(mcp_trio.RemoteError, match="requestState"):
            await client.call_tool("order", {"item": "tea"})


async def test_a_call_outlives_a_replica_that_is_killed_between_its_rounds(tmp_path):
    async def answer(_):
        if len(site.replicas) == 2:
            await site.kill(next(iter(site.replicas)))
        return ACCEPT

    async with (
        open_site(tmp_path) as site,
        mcp_trio.open_client(site.url, on_elicit=answer) as client,
    ):
        assert {await where(client) for _ in range(4)} == set(site.replicas)
        for _ in range(5):
            assert (await client.call_tool("order", {"item": "tea"})).text == "ordered tea"
        assert [await where(client)] == list(site.replicas)


async def test_progress_and_cancellation_pass_through_and_a_killed_call_fails(tmp_path):
    async def cancel(progress):
        serving.append(site.replicas[progress.progress])
        scope.cancel()

    serving = []
    async with open_site(tmp_path) as site, mcp_trio.open_client(site.url) as client:
        with trio.move_on_after(30) as scope:
            await client.call_tool("wait", on_progress=cancel)
        await serving[0].says("unwound")
        with pytest.raises(mcp_trio.ConnectionLostError):
            await client.call_tool("wait", on_progress=lambda p: site.kill(p.progress))
        assert [await where(client)] == list(site.replicas)


async def test_a_session_sticks_to_its_replica_and_begins_anew_when_that_dies(tmp_path):
    async with (
        open_site(tmp_path) as site,
        mcp_trio.open_client(site.url, protocol=OLD, on_elicit=lambda _: ACCEPT) as client,
    ):
        (home,) = {await where(client) for _ in range(6)}
        await site.kill(home)
        assert (await client.call_tool("order", {"item": "tea"})).text == "ordered tea"
        assert [await where(client)] == list(site.replicas)

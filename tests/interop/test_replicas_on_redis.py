"""Two replicas behind a real nginx, which share a real Redis."""

import sys

import pytest
import trio

import mcp_trio
from mcp_trio import RemoteError, open_client, types

from ..peers.redis_server import running_redis
from ..serving.running import open_program
from ..tasks.jobs import accept, status_becomes
from .test_replicas import open_site

pytestmark = [
    pytest.mark.interop,
    pytest.mark.skipif(sys.platform == "win32", reason="the set-up is for Unix"),
]

REPLICA_TIMEOUT = 3
PROGRAM = """
import os, sys, mcp_trio, trio

store = mcp_trio.redis.RedisStore(URL, timeout=30, replica_timeout=REPLICA_TIMEOUT)
server = mcp_trio.Server("orders", store=store)

@server.tool()
async def touch(uri: str):
    server.notify_resource_updated(uri)

@server.tool(task="required")
async def ask(ctx: mcp_trio.Context) -> str:
    await ctx.elicit("Go on?")
    return str(os.getpid())

@server.tool(task="required")
async def hold(name: str, ctx: mcp_trio.Context):
    print(name, "began", file=sys.stderr, flush=True)
    try:
        await ctx.report_progress(0, message=str(os.getpid()))
        await trio.sleep_forever()
    finally:
        print(name, "unwound", file=sys.stderr, flush=True)
"""


async def test_tasks_are_shared_and_outlast_a_restart_of_redis_and_of_every_replica(tmp_path):
    with running_redis(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as redis:
        program = f"URL, REPLICA_TIMEOUT = {redis.url!r}, {REPLICA_TIMEOUT}\n{PROGRAM}"
        async with open_site(tmp_path, program=program) as site:
            (home_pid, home), (_, other) = site.replicas.items()
            async with (
                open_client(home.url, on_elicit=accept) as at_home,
                open_client(other.url, on_elicit=accept) as elsewhere,
                open_client(site.url, on_elicit=accept) as through_nginx,
            ):
                # Each is started on one replica, and answered, watched or cancelled on the other.
                finished = await at_home.start_task("ask")
                await status_becomes(elsewhere, finished, "input_required")
                assert (await elsewhere.task(finished.id).result()).text == str(home_pid)
                cancelled = await at_home.start_task("hold", {"name": "first"})
                await home.says("first began")
                await elsewhere.task(cancelled.id).cancel()
                await home.says("first unwound")
                for _ in range(4):
                    assert int((await through_nginx.call_tool("ask")).text) in site.replicas
                    await through_nginx.task(finished.id).status()
                    await through_nginx.task(finished.id).status()
                assert len(set(await site.routes(finished.id, 8))) == 2

                # Redis stays away for longer than a replica may be silent.
                held = await at_home.start_task("hold", {"name": "second"})
                async with elsewhere.listen(resource_subscriptions=["notes://a"]) as events:
                    redis.kill()
                    await through_nginx.call_tool("touch", {"uri": "notes://b"})
                    with pytest.raises(RemoteError, match="store is unavailable"):
                        await through_nginx.task(held.id).status()
                    await trio.sleep(REPLICA_TIMEOUT)
                    await redis.start()
                    assert await anext(events) == types.EventsMissed()
                await status_becomes(elsewhere, held, "working")
                await trio.sleep(REPLICA_TIMEOUT)
                assert (await elsewhere.task(held.id).status()).status == "working"

                await site.kill(home_pid)
                with (
                    trio.fail_after(REPLICA_TIMEOUT + 20),
                    pytest.raises(RemoteError, match="replica that ran this task has died"),
                ):
                    await through_nginx.task(held.id).result()
            other.process.terminate()
            await other.status()
            assert "began" not in other.errors

        async with open_program("--http", 0, source=tmp_path / "replica.py") as successor:
            port = (await successor.place("http")).address
            async with open_client(f"http://127.0.0.1:{port}/mcp") as client:
                assert (await client.task(finished.id).result()).text == str(home_pid)
                assert (await client.task(held.id).status()).status == "failed"
                with pytest.raises(mcp_trio.TaskCancelledError):
                    await client.task(cancelled.id).result()

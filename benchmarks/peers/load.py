"""What every Python client does for the harness; typescript_client.cjs does the same.

A client says that it has started, is told its target, and then answers each line of JSON on its
standard input with one on its standard output.
"""

import json
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

Json = dict[str, Any]

QUERY = json.loads(Path(__file__).with_name("query.json").read_bytes())


def say(reply: Json) -> None:
    print(json.dumps(reply), flush=True)


def hear() -> Json:
    return json.loads(sys.stdin.readline() or "{}")


def ask_for_target() -> Json:
    say({})
    return hear()


class Load:
    """A runner of jobs for any Python client, since all have the same method names."""

    def __init__(
        self, client: Any, open_group: Callable[[], Any], in_thread: Callable[..., Awaitable[Json]]
    ) -> None:
        self._client = client
        self._open_group = open_group
        self._in_thread = in_thread

    async def work(self) -> None:
        await self._client.list_tools()
        await self._echo("hello")
        say({"revision": self._client.protocol_version})
        while job := await self._in_thread(hear):
            say(await getattr(self, job.pop("job"))(**job))

    async def check(self) -> Json:
        good = await self._client.call_tool("echo", {"message": "hello"})
        try:
            refused = (await self._client.call_tool("echo", {"message": 1})).is_error
        except Exception:  # noqa: BLE001 - each stack raises its own
            refused = True
        return {"validates": refused, "structured": good.structured_content is not None}

    async def echo(self, callers: int, size: int, seconds: float) -> Json:
        return await self._repeat(partial(self._echo, "x" * size), callers, seconds)

    async def search(self, callers: int, size: int, seconds: float) -> Json:
        return await self._repeat(self._search, callers, seconds)

    async def _repeat(
        self, job: Callable[[], Awaitable[None]], callers: int, seconds: float
    ) -> Json:
        latencies = []

        async def keep_calling() -> None:
            while True:
                before = perf_counter()
                await job()
                latencies.append((now := perf_counter()) - before)
                if now - began >= seconds:
                    return

        began = perf_counter()
        async with self._open_group() as group:
            for _ in range(callers):
                group.start_soon(keep_calling)
        return {"seconds": perf_counter() - began, "latencies": latencies}

    async def call(self, name: str, arguments: Json) -> Json:
        began = perf_counter()
        result = await self._client.call_tool(name, arguments)
        if result.is_error:
            raise RuntimeError(result.content)
        return {"seconds": perf_counter() - began}

    async def list_tools(self) -> Json:
        began = perf_counter()
        tools = await self._client.list_tools()
        return {"seconds": perf_counter() - began, "count": len(tools)}

    async def _search(self) -> None:
        result = await self._client.call_tool("search", {"query": QUERY})
        if len(result.structured_content["hits"]) != QUERY["page"]["size"]:
            raise RuntimeError("not all hits have come")

    async def _echo(self, message: str) -> None:
        result = await self._client.call_tool("echo", {"message": message})
        if result.content[0].text != message:
            raise RuntimeError(f"not an echo: {result.content[0].text[:200]}")

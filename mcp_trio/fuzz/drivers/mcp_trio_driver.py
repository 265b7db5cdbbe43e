"""The fuzz driver for mcp-trio's own client."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import trio

import mcp_trio

GREETING = {
    "driver": 1,
    "pid": os.getpid(),
    "transports": ["stdio", "http", "sse", "websocket", "tcp", "unix"],
    "protocols": ["2026-07-28", "2025-11-25"],
    "listen": True,
}

Json = dict[str, Any]


def _target(order: Json) -> Any:
    if order["transport"] == "stdio":
        return mcp_trio.Stdio(order["command"][0], order["command"][1:])
    url = urlsplit(order["url"])
    if order["transport"] == "tcp":
        return mcp_trio.Tcp(url.hostname or "", url.port or 0)
    if order["transport"] == "unix":
        return mcp_trio.Unix(url.path)
    kind = {"http": mcp_trio.Http, "sse": mcp_trio.Sse, "websocket": mcp_trio.WebSocket}
    return kind[order["transport"]](order["url"], proxy=False)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


class Driver:
    """The interpreter of the fuzzer's orders, which holds at most one open client."""

    client: mcp_trio.Client

    def __init__(self, nursery: trio.Nursery, report: Callable[[Json], object]) -> None:
        self._nursery = nursery
        self._report = report
        self._calls: dict[int, trio.CancelScope] = {}
        self._scope: trio.CancelScope | None = None
        self._leave = trio.Event()
        self._closers: list[Json] = []

    def obey(self, order: Json) -> None:
        match order["op"]:
            case "connect":
                self._scope, self._leave = trio.CancelScope(), trio.Event()
                self._nursery.start_soon(self._live, order, self._scope)
            case "call" | "listen":
                self._calls[order["id"]] = trio.CancelScope()
                self._nursery.start_soon(self._request, order, self.client)
            case "cancel" if order["target"] in self._calls:
                self._calls[order["target"]].cancel()
            case "close" | "abort":
                self._closers.append(order)
                if self._scope is None:
                    self._report_closed()
                elif order["op"] == "abort":
                    self._scope.cancel()
                self._leave.set()

    async def _live(self, order: Json, scope: trio.CancelScope) -> None:
        outcome: Json | None = {"outcome": "cancelled"}
        try:
            with scope:
                async with mcp_trio.open_client(
                    _target(order), protocol=order["protocol"], connect_timeout=order["timeout"]
                ) as self.client:
                    outcome = None
                    self._report({"id": order["id"], "outcome": "ok"})
                    await self._leave.wait()
        except mcp_trio.ConnectError as error:
            outcome = {"outcome": "error", "text": str(error)}
        self._scope = None
        if outcome is not None:
            self._report({"id": order["id"], **outcome})
        self._report_closed()

    def _report_closed(self) -> None:
        while self._closers:
            order = self._closers.pop(0)
            alive = [pid for pid in order["watch"] if _exists(pid)]
            self._report({"id": order["id"], "outcome": "ok", "alive": alive})

    async def _request(self, order: Json, client: mcp_trio.Client) -> None:
        outcome = {"outcome": "cancelled"}
        try:
            with self._calls[order["id"]]:
                if order["op"] == "call":
                    result = await client.call_tool(order["tool"], order["arguments"])
                    outcome = {"outcome": "ok", "text": result.text}
                else:
                    async with client.listen(tools_list_changed=True) as events:
                        async for _ in events:
                            pass
                    outcome = {"outcome": "ok"}
        except (mcp_trio.McpError, trio.ClosedResourceError) as error:
            outcome = {"outcome": "error", "text": str(error)}
        del self._calls[order["id"]]
        self._report({"id": order["id"], **outcome})


def _print(report: Json) -> None:
    sys.stdout.write(json.dumps(report) + "\n")
    sys.stdout.flush()


async def main() -> None:
    _print(GREETING)
    async with trio.open_nursery() as nursery:
        driver = Driver(nursery, _print)
        while line := await trio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True):
            driver.obey(json.loads(line))
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main)

"""The fuzz driver for the official Python SDK, which runs on Trio here.

It needs only ``mcp`` and ``trio``, so any environment's Python can run it.
"""

import json
import math
import os
import sys
from typing import Any

import trio

try:
    from mcp import Client, StdioServerParameters
    from mcp.client.sse import sse_client
except ImportError as error:
    sys.exit(f"this driver needs the official Python SDK: pip install 'mcp>=2' ({error})")

STATELESS = "2026-07-28"
GREETING = {
    "driver": 1,
    "pid": os.getpid(),
    "transports": ["stdio", "http", "sse"],
    "protocols": [STATELESS, "2025-11-25"],
    "listen": True,
}

Json = dict[str, Any]


def _client(order: Json) -> Any:
    server: Any
    if order["transport"] == "stdio":
        server = StdioServerParameters(command=order["command"][0], args=order["command"][1:])
    else:
        server = sse_client(order["url"]) if order["transport"] == "sse" else order["url"]
    return Client(server, mode="auto" if order["protocol"] == STATELESS else "legacy")


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _failure(error: BaseException) -> Json:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return {"outcome": "error", "text": f"{type(error).__name__}: {error}"}


def _report(report: Json) -> None:
    sys.stdout.write(json.dumps(report) + "\n")
    sys.stdout.flush()


class Driver:
    """The interpreter of the fuzzer's orders, which holds at most one open client."""

    client: Any

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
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
        outcome, connected = {"outcome": "cancelled"}, False
        try:
            with scope, trio.fail_after(order["timeout"]) as connecting:
                async with _client(order) as self.client:
                    connecting.deadline, connected = math.inf, True
                    _report({"id": order["id"], "outcome": "ok"})
                    await self._leave.wait()
        except Exception as error:  # noqa: BLE001 - a network error leaves by the block, too
            outcome = _failure(error)
        self._scope = None
        if not connected:
            _report({"id": order["id"], **outcome})
        self._report_closed()

    def _report_closed(self) -> None:
        while self._closers:
            order = self._closers.pop(0)
            alive = [pid for pid in order["watch"] if _exists(pid)]
            _report({"id": order["id"], "outcome": "ok", "alive": alive})

    async def _request(self, order: Json, client: Any) -> None:
        outcome = {"outcome": "cancelled"}
        try:
            with self._calls[order["id"]]:
                if order["op"] == "call":
                    result = await client.call_tool(order["tool"], order["arguments"])
                    outcome = {"outcome": "ok", "text": result.content[0].text}
                else:
                    async with client.listen(tools_list_changed=True) as events:
                        async for _ in events:
                            pass
                    outcome = {"outcome": "ok"}
        except Exception as error:  # noqa: BLE001 - any failure is an outcome
            outcome = _failure(error)
        del self._calls[order["id"]]
        _report({"id": order["id"], **outcome})


async def main() -> None:
    os.environ["no_proxy"] = "*"
    _report(GREETING)
    async with trio.open_nursery() as nursery:
        driver = Driver(nursery)
        while line := await trio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True):
            driver.obey(json.loads(line))
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main)

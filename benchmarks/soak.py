"""Calls, connections and spawns in laps, to see whether anything builds up."""

import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import trio

import mcp_trio

from .plan import Json, Plan
from .programs import memory
from .stacks import CANNED_SERVER
from .steering import SteeredServer, echo, open_steered_server, own_holdings, process_holdings
from .tables import ABSENT, Verdict, at_most, number, table

_LAPS = 20
_WARM_LAPS = 5
_FLAT = 2  # MiB: over the remaining 750,000 calls, under 3 bytes each
_CALLS = {"stdio": 700_000, "proxy": 100_000, "tcp": 100_000, "websocket": 60_000, "http": 40_000}
_CONNECTIONS = {"tcp": 4_000, "websocket": 3_000, "http": 3_000}
_SPAWNS = 500
_BEHIND = "Proxied server"


class _Soak:
    """The load of one lap, and a count of what all laps have done."""

    def __init__(self, server: SteeredServer, proxied: SteeredServer, share: float) -> None:
        self.done: Counter[str] = Counter()
        self._server = server
        self._proxied = proxied
        self._share = share

    async def run_lap(self) -> None:
        targets = self._server.targets
        await self._repeat(_CALLS["stdio"], 64, partial(self._call, self._server.stdio))
        await self._repeat(_CALLS["proxy"], 64, partial(self._call, self._proxied.stdio))
        for transport, total in _CONNECTIONS.items():
            async with mcp_trio.open_client(targets[transport]) as client:
                await self._repeat(_CALLS[transport], 64, partial(self._call, client))
            await self._repeat(total, 8, partial(self._visit, "connections", targets[transport]))
        child = mcp_trio.Stdio(CANNED_SERVER[0], CANNED_SERVER[1:])
        await self._repeat(_SPAWNS, 4, partial(self._visit, "spawns", child))

    async def _repeat(self, total: int, tasks: int, job: Callable[[int], Awaitable[None]]) -> None:
        async def work() -> None:
            for turn in turns:
                await job(turn)

        turns = iter(range(max(round(total * self._share), 1)))
        async with trio.open_nursery() as nursery:
            for _ in range(tasks):
                nursery.start_soon(work)

    async def _call(self, client: mcp_trio.Client, turn: int) -> None:
        if turn % 10:
            await echo(client)
        else:
            with trio.CancelScope() as scope:  # progress shows that the handler is running
                result = await client.call_tool("hang", on_progress=lambda _: scope.cancel())
                raise RuntimeError(f"the call ended before it was cancelled: {result.text}")
            self.done["cancelled"] += 1
        self.done["calls"] += 1

    async def _visit(self, kind: str, target: Any, _turn: int) -> None:
        async with mcp_trio.open_client(target) as client:
            await echo(client)
        self.done[kind] += 1


async def measure(plan: Plan) -> Json:
    async with open_steered_server() as server, open_steered_server(proxied=True) as proxied:
        await server.start_network()
        await echo(proxied.stdio)
        soak = _Soak(server, proxied, plan.pick(1, quick=0.01) / _LAPS)
        proxy_pid = proxied.stdio.statistics().pid
        pids = {
            "Client": os.getpid(),
            "Server": server.pid,
            "Proxy": proxy_pid,
            _BEHIND: proxied.pid,
        }
        before = {"Server": await server.holdings(), _BEHIND: await proxied.holdings()}
        before |= {"Client": own_holdings(), "Proxy": process_holdings(proxy_pid)}
        sides = {name: {"before": before[name], "memory": []} for name in pids}
        began = perf_counter()
        for _ in range(_LAPS):
            await soak.run_lap()
            for name, pid in pids.items():
                sides[name]["memory"].append(memory(pid))
        seconds = perf_counter() - began
        sides["Server"]["after"] = await server.settle(before["Server"])
        sides[_BEHIND]["after"] = await proxied.settle(before[_BEHIND])
        sides["Proxy"]["after"] = process_holdings(proxy_pid)
        sides["Client"]["after"] = own_holdings()
    return {**soak.done, "seconds": seconds, "sides": sides}


def render(data: Json) -> str:
    keys = ("fds", "processes", "tasks", "handlers")
    rows = [
        [
            name,
            *(
                f"{side['before'][k]}, {side['after'][k]}" if k in side["before"] else ABSENT
                for k in keys
            ),
            f"{side['memory'][_WARM_LAPS - 1]:.1f}, {side['memory'][-1]:.1f}",
        ]
        for name, side in data["sides"].items()
    ]
    head = ["At the start, and at the end", "Descriptors", "Processes", "Tasks", "Handlers", "MiB"]
    return (
        f"{data['calls']:,} calls, {data['cancelled']:,} of them cancelled, "
        f"{data['connections']:,} connections and {data['spawns']:,} spawns took "
        f"{number(data['seconds'])} s.\n\n{table(head, rows)}"
    )


def judge(data: Json) -> Iterator[Verdict]:
    for name, side in data["sides"].items():
        for key, before in side["before"].items():
            after = side["after"][key]
            yield Verdict(f"Soak: {name.lower()} {key}", str(after), str(before), before == after)
        growth = side["memory"][-1] - side["memory"][_WARM_LAPS - 1]
        yield at_most(f"Soak: growth of the {name.lower()}'s memory, MiB", growth, _FLAT)

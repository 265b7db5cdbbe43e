"""Many open streams on one HTTP server: their memory, their release, and calls beside them."""

import gc
import os
import resource
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from statistics import median
from time import perf_counter

import trio

import mcp_trio

from .plan import Json, Plan, alternate
from .programs import memory
from .steering import echo, open_steered_server
from .tables import Verdict, at_least, at_most, number, spread, table

_OPENERS = 20
_SAME = 1.15  # two costs within this ratio count as the same
_RELEASES = (
    ("The client cancels half", "client_cancel"),
    ("The server is cancelled with the rest", "server_cancel"),
)


class _CollectorClock:
    """A stopwatch for the time that this process spends in Python's cycle collector."""

    def __init__(self) -> None:
        self._seconds = 0.0
        gc.callbacks.append(self._note)

    def _note(self, phase: str, _info: object) -> None:
        self._seconds += perf_counter() * (1 if phase == "stop" else -1)

    def stop(self) -> float:
        gc.callbacks.remove(self._note)
        return self._seconds


async def measure(plan: Plan) -> Json:
    count = plan.pick(10_000, quick=1_000)
    if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < count + 100:
        raise RuntimeError(f"{count:,} streams need a higher `ulimit -n` than {limit:,}")
    return await _hold(plan, count) | await _compare_calls(plan)


@asynccontextmanager
async def _open_streams(client: mcp_trio.Client, count: int) -> AsyncIterator[None]:
    async def listen(task_status: trio.TaskStatus[None]) -> None:
        async with client.listen(tools_list_changed=True):
            task_status.started()
            await trio.sleep_forever()

    async def open_some() -> None:
        for _ in wanted:
            await streams.start(listen)

    wanted = iter(range(count))
    async with trio.open_nursery() as streams:
        async with trio.open_nursery() as openers:
            for _ in range(_OPENERS):
                openers.start_soon(open_some)
        yield
        streams.cancel_scope.cancel()


async def _time_call(client: mcp_trio.Client, seconds: float) -> float:
    """The mean of a round, in ms, so that rare long pauses count."""
    await echo(client)
    began, calls = perf_counter(), 0
    while (elapsed := perf_counter() - began) < seconds or not calls:
        await echo(client)
        calls += 1
    return elapsed / calls * 1000


async def _hold(plan: Plan, count: int) -> Json:
    data: Json = {"count": count}
    async with open_steered_server() as server:
        empty = await server.holdings()
        await server.start_network()
        async with mcp_trio.open_client(server.targets["http"], reconnect=False) as client:
            await echo(client)
            before = {"server": memory(server.pid), "client": memory(os.getpid())}
            collector = _CollectorClock()
            began = perf_counter()
            async with _open_streams(client, count // 2):
                async with _open_streams(client, count // 2):
                    data["opening"], data["collecting"] = perf_counter() - began, collector.stop()
                    full = await server.holdings()
                    data["held"] = full["handlers"]
                    for side, pid in (("server", server.pid), ("client", os.getpid())):
                        data[side] = (memory(pid) - before[side]) * 1024 / count
                    data["calls"] = [
                        await _time_call(client, plan.seconds) for _ in range(plan.rounds)
                    ]
                    began = perf_counter()
                half = await server.settle({"handlers": count // 2})
                data["client_cancel"] = [perf_counter() - began, half["handlers"] - count // 2]
                began = perf_counter()
                await server.order("cancel_network")
                elapsed, after = perf_counter() - began, await server.holdings()
                data["server_cancel"] = [elapsed, sum(abs(after[k] - empty[k]) for k in empty)]
    return data


async def _compare_calls(plan: Plan) -> Json:
    costs: dict[int, list[float]] = {10: [], 1_000: []}
    async with open_steered_server() as server:
        await server.start_network()
        async with mcp_trio.open_client(server.targets["http"]) as client:
            for count in alternate(list(costs), plan.rounds):
                async with _open_streams(client, count):
                    await server.settle({"handlers": count})
                    costs[count].append(await _time_call(client, plan.seconds))
    return {"few": costs[10], "many": costs[1_000]}


def render(data: Json) -> str:
    rows = [
        ["Streams held", f"{data['held']:,}"],
        ["Opening them, s", number(data["opening"])],
        ["Of that, in the client's garbage collector, s", number(data["collecting"])],
        ["Server memory a stream, KiB", number(data["server"])],
        ["Client memory a stream, KiB", number(data["client"])],
        ["A call beside all of them, ms", spread(data["calls"])],
        ["A call beside 10, ms", spread(data["few"])],
        ["A call beside 1,000, ms", spread(data["many"])],
        *(
            [f"{name}, s", f"{number(data[key][0])}; {data[key][1]} left"]
            for name, key in _RELEASES
        ),
    ]
    return table(["", "Measured"], rows)


def judge(data: Json) -> Iterator[Verdict]:
    yield at_least("Streams held", data["held"], data["count"])
    yield at_most("Server memory a stream, KiB", data["server"], 50)
    ratio = median(data["many"]) / median(data["few"])
    yield at_most("A call beside 1,000 streams, over one beside 10", ratio, _SAME)
    yield from (at_most(f"{name}: left", abs(data[key][1]), 0) for name, key in _RELEASES)

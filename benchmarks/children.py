"""What it costs to start a child under the keeper, and to close it."""

import subprocess
from collections.abc import Iterator
from statistics import median
from time import perf_counter

import psutil
import trio

import mcp_trio
from mcp_trio._os.process import open_child

from .plan import Json, Plan
from .stacks import CANNED_SERVER
from .tables import Verdict, at_most, number, spread, table

_WATCH = 0.5  # seconds in which to count wake-ups
_TIMES = (("Spawn, ms", "spawn", 25), ("Close, ms", "close", 20))
_WAKEUPS = (
    (f"Wake-ups in {_WATCH} s while idle", "idle_wakeups"),
    (f"Wake-ups in {_WATCH} s while a child exits slowly", "closing_wakeups"),
)


async def measure(plan: Plan) -> Json:
    timers = (_plain_spawn, _kept_spawn, _plain_close, _kept_close)
    data: Json = {timer.__name__.lstrip("_"): [] for timer in timers}
    for _ in range(plan.pick(40, quick=5)):
        for timer, samples in zip(timers, data.values(), strict=True):
            samples.append(await timer() * 1000)
    return data | await _count_wakeups()


def _time_plainly(command: tuple[str, ...], line: bytes) -> tuple[float, float]:
    """Seconds to the first answer, and from the end of input to the exit."""
    began = perf_counter()
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(line)
        process.stdout.read(1)
        answered = perf_counter()
        process.stdin.close()
        process.wait()
        return answered - began, perf_counter() - answered


async def _plain_spawn() -> float:
    return _time_plainly(("cat",), b"\n")[0]


async def _plain_close() -> float:
    return _time_plainly(CANNED_SERVER, b'{"id": 1, "method": "server/discover"}\n')[1]


async def _kept_spawn() -> float:
    began = perf_counter()
    async with open_child(mcp_trio.Stdio("cat")) as child:
        await child.send_all(b"\n")
        await child.receive_some()
        return perf_counter() - began


async def _kept_close() -> float:
    async with mcp_trio.open_client(mcp_trio.Stdio(CANNED_SERVER[0], CANNED_SERVER[1:])):
        began = perf_counter()
    return perf_counter() - began


async def _count_wakeups() -> Json:
    counts = {}
    us = psutil.Process()

    def switches() -> int:
        return sum(each.num_ctx_switches().voluntary for each in watched)

    async def count(phase: str) -> None:
        await trio.sleep(0.2)
        before = switches()
        await trio.sleep(_WATCH)
        counts[phase] = max(switches() - before - 1, 0)  # one ends that very sleep

    lingering = mcp_trio.Stdio(CANNED_SERVER[0], [*CANNED_SERVER[1:], "0.9"])
    async with trio.open_nursery() as nursery, mcp_trio.open_client(lingering):
        watched = [us, *us.children()]
        await count("idle_wakeups")
        nursery.start_soon(count, "closing_wakeups")
    return counts


def _added(data: Json, key: str) -> float:
    return median(data[f"kept_{key}"]) - median(data[f"plain_{key}"])


def render(data: Json) -> str:
    rows = [
        [name, spread(data[f"plain_{key}"]), spread(data[f"kept_{key}"]), number(_added(data, key))]
        for name, key, _ in _TIMES
    ]
    rows += [[name, "", str(data[key]), ""] for name, key in _WAKEUPS]
    return table(["", "`subprocess`", "mcp-trio", "Added"], rows)


def judge(data: Json) -> Iterator[Verdict]:
    yield from (at_most(f"{name}, added", _added(data, key), most) for name, key, most in _TIMES)
    yield from (at_most(name, data[key], 1) for name, key in _WAKEUPS)

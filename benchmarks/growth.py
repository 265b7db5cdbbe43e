"""How time and memory grow with the size of a message and with the number of tools."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median

from .plan import MIB, Json, Plan, alternate
from .programs import connect, peak_memory
from .stacks import OUR_VARIANT
from .steering import SCALE_SERVER
from .tables import Verdict, at_most, spread, table

_LINEAR = 1.5  # the most that the cost of a unit may grow; a quadratic cost grows 10 times


def measure_sizes(plan: Plan) -> Json:
    figures: Json = {}
    sizes = [3, 30]
    for transport, name in (("stdio", "stdio"), ("http", "HTTP"), ("websocket", "WebSocket")):
        found = _at_each(sizes, partial(_echo, transport), plan)
        figures |= {f"{name}: {figure}": samples for figure, samples in found.items()}
    return {"unit": "MiB", "steps": sizes, "figures": figures}


def measure_tools(plan: Plan) -> Json:
    counts = [1_000, 10_000]
    return {"unit": "tools", "steps": counts, "figures": _at_each(counts, _list, plan)}


def _at_each(steps: Sequence[int], run: Callable[[int], Json], plan: Plan) -> Json:
    figures: Json = {}
    for step in alternate(steps, plan.pick(3, quick=1)):
        for name, value in run(step).items():
            figures.setdefault(name, [[] for _ in steps])[steps.index(step)].append(value)
    return figures


def _watch_peaks(client_pid: int, server_pid: int) -> Callable[[], Json]:
    pids = {"client memory, MiB": client_pid, "server memory, MiB": server_pid}
    before = {name: peak_memory(pid) for name, pid in pids.items()}
    return lambda: {name: peak_memory(pid) - before[name] for name, pid in pids.items()}


def _echo(transport: str, size: int) -> Json:
    with connect(OUR_VARIANT.client, OUR_VARIANT.server, transport) as (client, server_pid):
        growth = _watch_peaks(client.pid, server_pid)
        run = client.ask(job="echo", callers=1, size=size * MIB, seconds=0)
        return {"echo, ms": run["seconds"] * 1000, **growth()}


def _list(count: int) -> Json:
    with connect(OUR_VARIANT.client, SCALE_SERVER, "stdio") as (client, server_pid):
        growth = _watch_peaks(client.pid, server_pid)
        adding = client.ask(job="call", name="add_tools", arguments={"count": count})
        listing = client.ask(job="list_tools")
        if listing["count"] < count:
            raise RuntimeError(f"only {listing['count']} of {count} tools were listed")
        times = {"registering, ms": adding, "listing, ms": listing}
        return {name: run["seconds"] * 1000 for name, run in times.items()} | growth()


def _growth(steps: Sequence[int], samples: Sequence[Sequence[float]]) -> float:
    first, last = median(samples[0]) / steps[0], median(samples[-1]) / steps[-1]
    return last / first if first else float("inf")


def render(data: Json) -> str:
    rows = [
        [name, *map(spread, samples), f"{_growth(data['steps'], samples):.2f}"]
        for name, samples in data["figures"].items()
    ]
    head = [f"{step:,} {data['unit']}" for step in data["steps"]]
    return table(["", *head, "Cost of a unit, last over first"], rows)


def judge(data: Json) -> Iterator[Verdict]:
    for name, samples in data["figures"].items():
        growth = _growth(data["steps"], samples)
        yield at_most(f"{name}: cost of a unit ({data['unit']}), last over first", growth, _LINEAR)

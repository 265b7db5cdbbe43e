"""Calls a second and their latency: each stack with itself, and crossed with ours."""

from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median

import attrs

from .plan import MIB, Json, Plan, alternate
from .programs import Program, connect
from .stacks import OUR_VARIANT, OURS, SDK, TITLES, Variant, variants
from .tables import ABSENT, number, spread, table, title, verdict


@attrs.frozen
class Work:
    transport: str
    name: str
    callers: int = 1
    size: int = 16
    target: float | None = None  # times the Python SDK's rate


WORKS = [
    Work("stdio", "stdio, one call at a time", target=6),
    Work("stdio", "stdio, 64 callers", callers=64, target=10),
    Work("stdio", "stdio, 1 MiB each way", size=MIB, target=2),
    Work("http", "HTTP, one call at a time", target=3),
    Work("http", "HTTP, 64 callers", callers=64, target=3),
    Work("websocket", "WebSocket, one call at a time"),
    Work("websocket", "WebSocket, 64 callers", callers=64),
    Work("in-process", "In process, one call at a time"),
    Work("in-process", "In process, 64 callers", callers=64),
]
_NOT_OFFERED = {"websocket": (SDK, "fastmcp", "typescript"), "in-process": ("typescript",)}

Pair = tuple[Variant, Variant]


def measure(transport: str, plan: Plan) -> list[Json]:
    absent = _NOT_OFFERED.get(transport, ())
    pairs = [(each, each) for each in variants(plan) if each.stack not in absent]
    works = [work for work in WORKS if work.transport == transport]
    return race(plan, pairs, works, brief=not works[0].target)


def measure_crossed(plan: Plan) -> list[Json]:
    others = [each for each in variants(plan) if each.stack != OURS]
    records = []
    for transport in ("stdio", "http"):
        # The SDK serves HTTP in one way only.
        servers = {
            each.stack if transport == "http" else each.server: each for each in reversed(others)
        }
        pairs = [(OUR_VARIANT, server) for server in (OUR_VARIANT, *servers.values())]
        pairs += [(client, OUR_VARIANT) for client in others]
        works = [work for work in WORKS if work.transport == transport and work.size < MIB]
        records += race(plan, pairs, works, brief=True)
    return records


def race(plan: Plan, pairs: Sequence[Pair], works: Sequence[Work], *, brief: bool) -> list[Json]:
    rounds, seconds = (3, 0.3) if brief and not plan.quick else (plan.rounds, plan.seconds)
    records = []
    with ExitStack() as stack:
        clients = {}
        for pair in pairs:
            ends = connect(pair[0].client, pair[1].server, works[0].transport)
            clients[pair], _ = stack.enter_context(ends)
            _warm_up(plan, pair, clients[pair], works[0].transport)
        for work in works:
            job = {"job": "echo", "callers": work.callers, "size": work.size}
            runs: dict[Pair, list[Json]] = {pair: [] for pair in pairs}
            for pair in alternate(pairs, rounds):
                clients[pair].ask(**job, seconds=0)  # reopens connections that have idled out
                runs[pair].append(clients[pair].ask(**job, seconds=seconds))
            records += [_record(work, pair, runs[pair]) for pair in pairs]
    return records


def _warm_up(plan: Plan, pair: Pair, client: Program, transport: str) -> None:
    """Count calls, as a JIT does: over stdio, Node's later calls cost a quarter of its first."""
    left = 200
    if any(end.stack == "typescript" for end in pair):
        left = 15_000 if transport == "stdio" else 5_000
    for _ in range(plan.pick(40, quick=3)):
        left -= len(client.ask(job="echo", callers=8, size=16, seconds=0.2)["latencies"])
        if left <= 0:
            return


def _record(work: Work, pair: Pair, runs: Sequence[Json]) -> Json:
    latencies = sorted(latency for run in runs for latency in run["latencies"])
    return {
        "work": work.name,
        "client": pair[0].stack,
        "server": pair[1].stack,
        "variant": pair[0].name,
        "rates": [len(run["latencies"]) / run["seconds"] for run in runs],
        "p50": latencies[len(latencies) // 2] * 1000,
        "p99": latencies[len(latencies) * 99 // 100] * 1000,
    }


def rate(record: Json) -> float:
    return median(record["rates"])


def fastest(records: Sequence[Json], work: Work) -> dict[tuple[str, str], Json]:
    """For each client and server, the record of the fastest variant."""
    ranked = sorted((each for each in records if each["work"] == work.name), key=rate)
    return {(each["client"], each["server"]): each for each in ranked}


def render(records: Sequence[Json]) -> str:
    rows = []
    for work in WORKS:
        best = fastest(records, work)
        for place, stack in enumerate(stack for stack in TITLES if (stack, stack) in best):
            record = best[stack, stack]
            against = ABSENT
            if (SDK, SDK) in best:
                ratio = rate(record) / rate(best[SDK, SDK])
                against = f"{ratio:.2f}"
                if stack == OURS and work.target:
                    against += f"; {verdict(f'target {work.target}', ratio >= work.target)}"
            label = ["" if place else work.name, title(stack, record["variant"])]
            latency = [number(record["p50"]), number(record["p99"])]
            rows.append([*label, spread(record["rates"]), *latency, against])
    return table(["Work", "Stack", "Calls/s", "p50, ms", "p99, ms", "Times the Python SDK"], rows)


def render_crossed(records: Sequence[Json]) -> str:
    columns = {work.name: best for work in WORKS if (best := fastest(records, work))}
    pairs = dict.fromkeys(pair for each in TITLES for pair in ((OURS, each), (each, OURS)))
    rows = [
        [
            *(TITLES[end] for end in pair),
            *(spread(best[pair]["rates"]) for best in columns.values()),
        ]
        for pair in pairs
        if all(pair in best for best in columns.values())
    ]
    return table(["Client", "Server", *columns], rows)


def render_losses(records: Sequence[Json]) -> str:
    lines = []
    for work in WORKS:
        best = fastest(records, work)
        if ours := best.get((OURS, OURS)):
            lines += [
                f"- {work.name}: {TITLES[stack]} makes {rate(theirs) / rate(ours):.2f} times as "
                "many calls."
                for (stack, _), theirs in best.items()
                if rate(theirs) > rate(ours)
            ]
    return "\n".join(lines) or "No other stack had a higher median rate."

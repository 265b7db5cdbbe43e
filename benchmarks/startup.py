"""Time and memory from the start of a client's process."""

from collections.abc import Iterator
from statistics import median
from time import perf_counter

from .plan import Json, Plan, alternate
from .programs import memory, start
from .stacks import CANNED_SERVER, OURS, SDK, TITLES, Variant, variants
from .tables import ABSENT, Verdict, at_most, spread, table

_FIGURES = {
    "import_time": ("Ready to connect, ms", 0.4),
    "import_memory": ("Ready to connect, MiB", 0.6),
    "call_time": ("First result, ms", None),
    "call_memory": ("First result, MiB", None),
}


def measure(plan: Plan) -> list[Json]:
    runs: dict[Variant, list[Json]] = {variant: [] for variant in variants(plan)}
    for variant in alternate(list(runs), plan.pick(3, quick=1)):
        runs[variant].append(_start_once(variant))
    return [
        {"stack": variant.stack, **{key: [run[key] for run in each] for key in _FIGURES}}
        for variant, each in runs.items()
    ]


def _start_once(variant: Variant) -> Json:
    began = perf_counter()
    with start(variant.client) as client:
        client.hear()
        run = {"import_time": (perf_counter() - began) * 1000, "import_memory": memory(client.pid)}
        client.ask(command=CANNED_SERVER)
        return run | {
            "call_time": (perf_counter() - began) * 1000,
            "call_memory": memory(client.pid),
        }


def _best(records: list[Json], key: str) -> dict[str, list[float]]:
    """For each stack, the samples of its best variant."""
    return {
        stack: min((each[key] for each in records if each["stack"] == stack), key=median)
        for stack in dict.fromkeys(record["stack"] for record in records)
    }


def _over_sdk(best: dict[str, list[float]]) -> float | None:
    return median(best[OURS]) / median(best[SDK]) if OURS in best and SDK in best else None


def render(records: list[Json]) -> str:
    rows = []
    for key, (name, _) in _FIGURES.items():
        ratio = _over_sdk(best := _best(records, key))
        rows.append([name, *map(spread, best.values()), f"{ratio:.2f}" if ratio else ABSENT])
    return table(["", *(TITLES[stack] for stack in best), "Ours over the Python SDK's"], rows)


def judge(records: list[Json]) -> Iterator[Verdict]:
    for key, (name, target) in _FIGURES.items():
        if target and (ratio := _over_sdk(_best(records, key))):
            yield at_most(f"{name}: ours over the Python SDK's", ratio, target)

"""Calls a second through `mcp_trio.sync` and `mcp_trio.aio`, beside Trio and the Python SDK."""

from collections.abc import Sequence

import attrs

from .plan import Json, Plan
from .rates import Work, race, rate
from .stacks import OUR_VARIANT, OURS, SDK, python, variants
from .tables import ABSENT, number, spread, table, title, verdict

DOORS = ("sync", "aio")
TARGET = 4  # times the Python SDK's rate
_WORK = Work("stdio", "stdio, one call at a time")


def measure(plan: Plan) -> list[Json]:
    clients = [attrs.evolve(OUR_VARIANT, name=d, client=python("door_client", d)) for d in DOORS]
    clients += [each for each in variants(plan) if each.stack in (OURS, SDK)]
    return race(plan, [(each, each) for each in clients], [_WORK], brief=False)


def render(records: Sequence[Json]) -> str:
    sdk = max((each for each in records if each["client"] == SDK), key=rate, default=None)
    rows = []
    for record in (each for each in records if each["client"] == OURS or each is sdk):
        against = ABSENT
        if sdk is not None:
            ratio = rate(record) / rate(sdk)
            against = f"{ratio:.2f}"
            if record["variant"] in DOORS:
                against += f"; {verdict(f'target {TARGET}', ratio >= TARGET)}"
        latency = [number(record["p50"]), number(record["p99"])]
        client = title(record["client"], record["variant"])
        rows.append([client, spread(record["rates"]), *latency, against])
    return table(["Client", "Calls/s", "p50, ms", "p99, ms", "Times the Python SDK"], rows)

"""What middleware costs, with the same on the client and on the server."""

from collections.abc import Sequence

from .plan import Json, Plan
from .rates import FIGURES, Work, figures, race
from .stacks import OUR_VARIANT
from .tables import table

_WORKS = [
    Work("stdio", "stdio, one call at a time"),
    Work("stdio", "stdio, 64 callers", callers=64),
]
_EXTRAS = {"": "None", "middleware": "Three that pass on", "otel": "OpenTelemetry, no exporter"}


def measure(plan: Plan) -> list[Json]:
    ends = [OUR_VARIANT.with_extra(extra, name) for extra, name in _EXTRAS.items()]
    return race(plan, [(each, each) for each in ends], _WORKS, brief=True)


def render(records: Sequence[Json]) -> str:
    rows = [
        [each["work"] if each["variant"] == _EXTRAS[""] else "", each["variant"], *figures(each)]
        for each in records
    ]
    return table(["Work", "Middleware on each side", *FIGURES], rows)

"""Work that is not an echo: nested arguments in, and a structured result of 10 KB out."""

from collections.abc import Sequence

from .plan import Json, Plan
from .rates import FIGURES, Work, fastest, figures, race
from .stacks import OURS, RELEASED, TITLES, variants
from .tables import table, title

WORKS = [
    Work("stdio", "A 10 KB result, one call at a time", job="search"),
    Work("stdio", "A 10 KB result, 16 callers", callers=16, job="search"),
]


def measure(plan: Plan) -> list[Json]:
    ends = []
    for variant in variants(plan):
        if variant.stack == OURS:
            ends += [variant.with_extra(kind, kind) for kind in ("attrs", "pydantic")]
        elif variant.stack != RELEASED:
            ends.append(variant.with_extra("pydantic"))
    return race(plan, [(each, each) for each in ends], WORKS, brief=True)


def render(records: Sequence[Json]) -> str:
    rows = []
    for work in WORKS:
        best = fastest(records, work)
        shown = [each for each in records if each["work"] == work.name and each["client"] == OURS]
        shown += [
            best[stack, stack] for stack in TITLES if stack != OURS and (stack, stack) in best
        ]
        rows += [
            ["" if place else work.name, title(each["client"], each["variant"]), *figures(each)]
            for place, each in enumerate(shown)
        ]
    return table(["Work", "Stack", *FIGURES], rows)

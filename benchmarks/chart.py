"""The rates as an SVG bar chart: a panel for each work over stdio or HTTP."""

from collections.abc import Iterator, Sequence

from .plan import Json
from .rates import WORKS, Work, fastest, rate
from .stacks import OURS, TITLES
from .tables import number

_WIDTH, _LEFT, _LONGEST, _ROW = 760, 170, 500, 20


def draw(records: Sequence[Json], *, provisional: bool) -> str:
    heading = "Calls a second: the median, and a line from the slowest round to the fastest"
    heading += " (provisional)" * provisional
    shapes, top = [f'<text x="12" y="22">{heading}</text>'], 52
    for work in WORKS:
        if work.transport in ("stdio", "http") and (best := fastest(records, work)):
            shapes += _panel(work, [best[s, s] for s in TITLES if (s, s) in best], top)
            top += _ROW * len(best) + 32
    return "\n".join(
        [
            (
                f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {top - 12}" '
                f'width="{_WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">'
            ),
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(work: Work, records: Sequence[Json], top: int) -> Iterator[str]:
    scale = _LONGEST / max(max(record["rates"]) for record in records)
    yield f'<text x="12" y="{top}" font-weight="bold">{work.name}</text>'
    for row, record in enumerate(records):
        y = top + 8 + row * _ROW
        low, high = (_LEFT + round(pick(record["rates"]) * scale) for pick in (min, max))
        colour = "#2f81f7" if record["client"] == OURS else "#afb8c1"
        length = round(rate(record) * scale)
        name = TITLES[record["client"]]
        yield f'<text x="{_LEFT - 8}" y="{y + 12}" text-anchor="end">{name}</text>'
        yield f'<rect x="{_LEFT}" y="{y}" width="{length}" height="16" fill="{colour}"/>'
        yield f'<path d="M{low} {y + 8}H{high}" stroke="#1f2328"/>'
        yield f'<text x="{high + 6}" y="{y + 12}">{number(rate(record))}</text>'

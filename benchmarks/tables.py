"""Figures as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import median

import attrs

from .stacks import TITLES

ABSENT = "n/a"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(samples: Sequence[float]) -> str:
    if len(samples) == 1:
        return number(samples[0])
    return f"{number(median(samples))} ({number(min(samples))} to {number(max(samples))})"


@attrs.frozen
class Verdict:
    """One of our own targets, and whether a run has met it."""

    name: str
    measured: str
    target: str
    holds: bool


def at_least(name: str, value: float, target: float) -> Verdict:
    return Verdict(name, f"{value:.2f}", f"at least {target:g}", value >= target)


def at_most(name: str, value: float, target: float) -> Verdict:
    return Verdict(name, f"{value:.2f}", f"at most {target:g}", value <= target)


def verdict_table(verdicts: Iterable[Verdict]) -> str:
    rows = [[v.name, v.measured, v.target, "holds" if v.holds else "**missed**"] for v in verdicts]
    return table(["What", "Measured", "Target", "Verdict"], rows)


def title(stack: str, variant: str) -> str:
    return f"{TITLES[stack]} ({variant})" if variant else TITLES[stack]


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    lines.insert(1, "|---" * len(head) + "|")
    return "\n".join(lines)

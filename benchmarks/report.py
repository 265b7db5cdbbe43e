"""Rewrites the marked parts of the page on performance, and its chart."""

import re
from pathlib import Path

from . import chart, rates, structured
from .plan import Json
from .sections import ALL, SECTIONS, TRANSPORTS

_PART = re.compile(r"(<!-- begin (?P<name>[\w-]+) -->\n).*?(<!-- end (?P=name) -->)", re.DOTALL)
_UNMEASURED = "Not measured."


def _caveat(*results: Json) -> str:
    if any(result["quick"] for result in results):
        return "Provisional: these figures come from a `--quick` run.\n\n"
    if any(result["busy"] for result in results):
        return "Provisional: other programs were using the machine.\n\n"
    return ""


def render(name: str, result: Json) -> str:
    return _caveat(result) + SECTIONS[name].render(result["data"])


def rewrite(page: Path, results: Json) -> None:
    """Replace every figure on the page, so that none is left from a run that ``results`` lacks."""
    if not (done := {name: results[name] for name in ALL if name in results}):
        raise ValueError("there are no results yet")
    races = [done[name] for name in (*TRANSPORTS, "structured") if name in done]
    records, caveat = [record for race in races for record in race["data"]], _caveat(*races)
    parts = {name: render(name, done[name]) if name in done else _UNMEASURED for name in ALL}
    losses = caveat + rates.render_losses(records, [*rates.WORKS, *structured.WORKS])
    parts["losses"] = losses if races else _UNMEASURED
    facts = [result["machine"] for result in done.values()]
    facts += [version for result in done.values() for version in result["versions"]]
    parts["machine"] = "\n".join(f"- {fact}" for fact in dict.fromkeys(facts))

    text = page.read_text("utf-8")
    if unmarked := parts.keys() - {part["name"] for part in _PART.finditer(text)}:
        raise ValueError(f"{page} has no markers for: {' '.join(sorted(unmarked))}")
    text = _PART.sub(lambda part: f"{part[1]}\n{parts[part['name']]}\n\n{part[3]}", text)
    page.write_text(text, "utf-8")
    page.with_suffix(".svg").write_text(chart.draw(records, provisional=bool(caveat)), "utf-8")

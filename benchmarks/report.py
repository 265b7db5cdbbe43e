"""Rewrites the marked parts of the page on performance, and its chart."""

import re
from pathlib import Path

from . import chart, rates, structured
from .plan import Json
from .sections import ALL, SECTIONS, TRANSPORTS

_PART = re.compile(r"(<!-- begin (?P<name>[\w-]+) -->\n).*?(<!-- end (?P=name) -->)", re.DOTALL)


def _caveat(*results: Json) -> str:
    if any(result["quick"] for result in results):
        return "Provisional: these figures come from a `--quick` run.\n\n"
    if any(result["busy"] for result in results):
        return "Provisional: other programs were using the machine.\n\n"
    return ""


def render(name: str, result: Json) -> str:
    return _caveat(result) + SECTIONS[name].render(result["data"])


def rewrite(page: Path, results: Json) -> None:
    """Raises ValueError unless every section has a result: the page describes one whole run."""
    if missing := [name for name in ALL if name not in results]:
        raise ValueError(f"no results yet for: {' '.join(missing)}")
    records = [record for name in TRANSPORTS for record in results[name]["data"]]
    caveat = _caveat(*(results[name] for name in TRANSPORTS))
    parts = {name: render(name, results[name]) for name in ALL}
    parts["losses"] = caveat + rates.render_losses(
        records + results["structured"]["data"], [*rates.WORKS, *structured.WORKS]
    )
    facts = [results[name]["machine"] for name in ALL]
    facts += [version for name in ALL for version in results[name]["versions"]]
    parts["machine"] = "\n".join(f"- {fact}" for fact in dict.fromkeys(facts))

    text = page.read_text("utf-8")
    if unmarked := parts.keys() - {part["name"] for part in _PART.finditer(text)}:
        raise ValueError(f"{page} has no markers for: {' '.join(sorted(unmarked))}")
    text = _PART.sub(lambda part: f"{part[1]}\n{parts[part['name']]}\n\n{part[3]}", text)
    page.write_text(text, "utf-8")
    page.with_suffix(".svg").write_text(chart.draw(records, provisional=bool(caveat)), "utf-8")

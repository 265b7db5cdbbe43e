"""The report as one self-contained web page. It has no script, and loads nothing."""

from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from ..._text import printable
from .._trial import Event

if TYPE_CHECKING:
    from .findings import Finding, Report

_SHOWN_EVENTS = 60
_SHOWN_STDERR = 200_000
#: The verbs of the timeline that stand for something that crosses the connection.
_MESSAGES = (
    "sends",
    "answers",
    "asks",
    "cancels",
    "opens",
    "deletes",
    "resumes",
    "reports",
    "gets",
)
_ENDINGS = ("closes", "resets", "dies", "breaks", "kills")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _text(value: object) -> str:
    """Make anything into inert text. Every value on the page passes through here."""
    return escape(printable(str(value))).encode("utf-8", "backslashreplace").decode()


def page(report: "Report") -> str:
    groups, style = report._groups(), Path(__file__).with_name("page.css").read_text("utf-8")
    outcome = "failed" if report.findings else "open" if report.inconclusive else "passed"
    numbers = {id(finding): number for number, finding in enumerate(report.findings, 1)}
    contents = (
        f'<li><a href="#finding-{numbers[id(group[0])]}">{_text(group[0]._label)}</a> '
        + _level(group[0])
        + "".join(f", with {_text(other._label)}" for other in group[1:])
        for group in groups
    )
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>mcp-trio fuzz: {_text(report._headline)}</title><style>{style}</style>",
        f'<h1 class="{outcome}">{_text(report._headline)}</h1>',
        f'<p class="faint">mcp-trio fuzz on <code>{_text(report._subject)}</code></p>',
        f"<ol>{''.join(contents)}</ol>",
        _definitions((label, _text(text)) for label, text in report._caveats()),
        "<h2>Findings</h2>" * bool(groups),
    ]
    for group in groups:
        articles = (_finding(f, f"finding-{numbers[id(f)]}", is_first=f is group[0]) for f in group)
        parts.append(f"<section>{''.join(articles)}</section>")
    parts.append("<h2>Seen, but not confirmed</h2>" * bool(report._suspicions))
    for number, suspicion in enumerate(report._suspicions, 1):
        parts.append(f"<section>{_finding(suspicion, f'suspicion-{number}')}</section>")
    return "\n".join([*parts, _coverage(report), "</html>\n"])


def _level(finding: "Finding") -> str:
    return f'<span class="level {finding.level}">{finding.level}</span>'


def _definitions(rows: Iterable[tuple[str, str | None]]) -> str:
    """The second of each pair is markup already."""
    return f"<dl>{''.join(f'<dt>{label}<dd>{markup}' for label, markup in rows if markup)}</dl>"


def _folded(summary: str, text: str | None) -> str:
    return (
        f"<details><summary>{summary}</summary><pre>{_text(text)}</pre></details>" if text else ""
    )


def _finding(finding: "Finding", anchor: str, *, is_first: bool = True) -> str:
    scenario, trial = finding._scenario, finding._trial
    section = finding._invariant.section_in(scenario.protocol)
    link = (
        section
        and f'<a href="{_text(section)}">{_text(section.partition("/specification/")[2])}</a>'
    )
    rows = [
        ("Expected", _text(finding._claim)),
        ("Evidence", "<br>".join(map(_text, finding.evidence))),
        (
            "Steps",
            f"<code>{_text(finding._steps_text)}</code> on protocol {_text(scenario.protocol)}",
        ),
        ("Recurred", finding._recurrence_text),
        (
            "Specification",
            link or ("It is silent on this." if finding.level == "hygiene" else None),
        ),
        ("Replay", finding._replay_command and f"<code>{_text(finding._replay_command)}</code>"),
    ]
    diagram = _diagram(finding._events)
    stderr = "\n".join(trial.stderr_excerpt)
    return "".join(
        [
            f'<article id="{anchor}"><h3>{"" if is_first else "With the same cause: "}',
            f"{_text(finding._label)} {_level(finding)}</h3>",
            _definitions(rows),
            diagram if is_first else f"<details><summary>Sequence</summary>{diagram}</details>",
            f"<pre>{_text(stderr)}</pre>" * bool(stderr),
            _folded("Standard error", finding.stderr[-_SHOWN_STDERR:]),
            _folded("A script that shows it, for a bug report", finding._script),
            "</article>",
        ]
    )


def _diagram(timeline: list[Event]) -> str:
    rows = ['<li class="ends"><time>ms</time><div><b>client</b><b>server</b></div>']
    if (skipped := len(timeline) - _SHOWN_EVENTS) > 0:
        rows.append(
            f'<li class="gap"><time></time><div><span>{skipped} earlier events</span></div>'
        )
    for event in timeline[-_SHOWN_EVENTS:]:
        verb = next((word.rstrip(":") for word in event.text.split() if word[0] != "["), "")
        is_rightward = (event.side == "client") != (verb == "gets")
        classes = [event.side, "rightward" if is_rightward else "leftward"]
        classes += ["arrow"] * (verb in _MESSAGES + _ENDINGS) + ["ending"] * (verb in _ENDINGS)
        rows.append(
            f'<li class="{_text(" ".join(classes))}"><time>{event.time * 1000:.0f}</time>'
            f"<div><span>{_text(event.text)}</span></div>"
        )
    return f'<ol class="diagram">{"".join(rows)}</ol>'


def _coverage(report: "Report") -> str:
    states = sorted({state for state, _ in report._met})
    head = "".join(f'<th scope="col">{_text(state)}' for state in states)
    rows = []
    for action in sorted({action for _, action in report._met}):
        counts = (report._met[state, action] for state in states)
        cells = "".join(f'<td class="met">{count:,}' if count else "<td>" for count in counts)
        rows.append(f'<tr><th scope="row">{_text(action)}{cells}')
    checks = ", ".join(f"{name} ({count:,})" for name, count in sorted(report._checks.items()))
    return (
        "<h2>Which state met which event</h2>"
        "<p>How often each step ran while the connection was in each state. An empty cell was not"
        " tried, or cannot happen.</p>"
        f'<div class="scroll"><table><tr><td>{head}{"".join(rows)}</table></div>'
        f'<h2>Invariants that were judged</h2><p class="faint">{_text(checks)}</p>'
    )

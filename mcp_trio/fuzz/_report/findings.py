"""What a run of the fuzzer found and exercised, for people and for programs."""

import textwrap
from collections import Counter
from typing import Any
from xml.etree import ElementTree

import attrs

from ..._text import printable
from .._invariants import INVARIANTS, Level
from .._scenario import Scenario
from .._trial import Event, Trial

_SHOWN_EVENTS = 40
_COLUMN = 44
_GLUE = "\N{NO-BREAK SPACE}"


@attrs.define(kw_only=True)
class Finding:
    """A broken invariant, confirmed by a second run. ``str`` gives its timeline and evidence.

    Attributes:
        name: ``invariant@transport``, as a list of accepted findings has it.
        level: ``"MUST"``, ``"SHOULD"``, or ``"hygiene"`` if the specification is silent.
        evidence: The pids, descriptors or request ids that show it.
        file: Where it was saved for `replay`, if it was.
    """

    name: str
    level: Level
    evidence: list[str]
    file: str | None = None
    _scenario: Scenario = attrs.field(repr=False)
    _timeline: list[Event] = attrs.field(repr=False)
    _minimal: bool = attrs.field(repr=False)
    _replay_command: str | None = attrs.field(default=None, repr=False)

    @classmethod
    def _of(cls, trial: Trial, minimal: bool) -> "Finding":
        assert trial.broken is not None
        return cls(
            name=trial.name,
            level=INVARIANTS[trial.broken].level_in(
                trial.scenario.protocol, trial.scenario.transport
            ),
            evidence=trial.evidence,
            scenario=trial.scenario,
            timeline=trial.timeline,
            minimal=minimal,
        )

    @property
    def _claim(self) -> str:
        return INVARIANTS[self.name.partition("@")[0]].claim

    def _to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "level": self.level,
            "expected": self._claim,
            "evidence": self.evidence,
            "minimal": self._minimal,
            "scenario": self._scenario.to_json(),
            "timeline": [attrs.asdict(event) for event in self._timeline],
            "file": self.file,
            "replay": self._replay_command,
        }

    def __str__(self) -> str:
        steps = ", ".join(map(str, self._scenario.steps)) or "none but connecting and closing"
        lines = [
            f"{self.name} ({self.level}, protocol {self._scenario.protocol})",
            f"  expected: {self._claim}",
            *(f"  {'' if i else 'evidence:':<10}{line}" for i, line in enumerate(self.evidence)),
            f"  steps:    {steps}{'' if self._minimal else ' (not fully shrunk)'}",
            *self._two_sides(),
        ]
        if self._replay_command:
            lines.append(f"  replay:   {self._replay_command}")
        return printable("\n".join(lines))

    def _two_sides(self) -> list[str]:
        lines = [f"  {'ms':>8}  {'client':<{_COLUMN}}  server"]
        if (skipped := len(self._timeline) - _SHOWN_EVENTS) > 0:
            lines.append(f"  {'':>8}  ({skipped} earlier events are in the replay file)")
        for event in self._timeline[-_SHOWN_EVENTS:]:
            indent = " " * (_COLUMN + 2) if event.side == "server" else ""
            when = f"{event.time * 1000:.0f}"
            if event.side == "verdict":
                lines.append(f"  {when:>8}  {f' {event.text} ':-^{2 * _COLUMN + 2}}")
                continue
            for part in textwrap.wrap(
                event.text, _COLUMN, subsequent_indent="  ", break_on_hyphens=False
            ):
                lines.append(f"  {when:>8}  {indent}{part}")
                when = ""
        return lines


@attrs.define(kw_only=True)
class Report:
    """The outcome of `explore` or `replay`. ``str`` gives the summary.

    Attributes:
        seed: Gives the same scenarios again.
        runs: How many scenarios were explored, not counting those for shrinking.
        seconds: How long it all took.
        findings: One for each invariant and transport that broke.
        unconfirmed: What broke once, and not again or not within the budget; with counts.
        unchecked: What could not be judged, and why.
        pursuing: During a run, the name of what is being shrunk and confirmed, if anything.
    """

    seed: int
    runs: int = 0
    seconds: float = 0
    findings: list[Finding] = attrs.Factory(list)
    unconfirmed: Counter[str] = attrs.Factory(Counter)
    unchecked: list[str] = attrs.Factory(list)
    pursuing: str | None = None
    _accepted: list[str] = attrs.field(factory=list, repr=False)
    _settings: Counter[str] = attrs.field(factory=Counter, repr=False)
    _steps: Counter[str] = attrs.field(factory=Counter, repr=False)
    _checks: Counter[str] = attrs.field(factory=Counter, repr=False)

    def _count(self, trial: Trial) -> None:
        self.runs += 1
        self._settings[f"{trial.scenario.transport} {trial.scenario.protocol}"] += 1
        self._steps += trial.exercised
        self._checks += Counter({k: n for k, n in trial.checked.items() if k not in trial.ignored})

    def to_json(self) -> dict[str, Any]:
        """Return all of it as JSON values."""
        return {
            "version": 1,
            "seed": self.seed,
            "runs": self.runs,
            "seconds": round(self.seconds, 2),
            "findings": [finding._to_json() for finding in self.findings],
            "unconfirmed": dict(self.unconfirmed),
            "accepted": self._accepted,
            "exercised": {
                "settings": dict(self._settings),
                "steps": dict(self._steps),
                "invariants": dict(self._checks),
            },
            "unchecked": self.unchecked,
        }

    def to_junit(self) -> str:
        """Return JUnit XML, with a test case for each invariant that was judged."""
        suite = ElementTree.Element("testsuite", name="mcp-trio fuzz", time=f"{self.seconds:.2f}")

        def case(name: str) -> ElementTree.Element:
            return ElementTree.SubElement(suite, "testcase", classname="mcp-trio.fuzz", name=name)

        for finding in self.findings:
            failure = ElementTree.SubElement(
                case(finding.name), "failure", type=finding.level, message=finding._claim
            )
            failure.text = _for_xml(str(finding))
        for name in sorted(self._checks.keys() - {f.name.partition("@")[0] for f in self.findings}):
            case(name)
        for name in self._accepted:
            ElementTree.SubElement(case(name), "skipped", message="accepted")
        ElementTree.SubElement(suite, "system-out").text = _for_xml(str(self))
        suite.attrib |= {
            "tests": str(len(suite) - 1),
            "failures": str(len(self.findings)),
            "skipped": str(len(self._accepted)),
        }
        ElementTree.indent(suite)
        return ElementTree.tostring(suite, "unicode") + "\n"

    def __str__(self) -> str:
        def listed(counts: Counter[str]) -> str:
            return ", ".join(f"{name}{_GLUE}({count:,})" for name, count in sorted(counts.items()))

        count = len(self.findings)
        found = f"{count or 'No'} finding{'' if count == 1 else 's'}"
        rows = [
            *(("found", f"{finding.name} ({finding.level})") for finding in self.findings),
            ("unconfirmed", listed(self.unconfirmed)),
            ("accepted", ", ".join(self._accepted)),
            ("scenarios", listed(self._settings)),
            ("steps", listed(self._steps)),
            ("invariants", listed(self._checks)),
            *(("not checked", reason) for reason in self.unchecked),
        ]
        runs = f"{self.runs:,} scenario{'' if self.runs == 1 else 's'}"
        lines = [f"{found} in {runs} and {self.seconds:.0f} s, seed {self.seed}."]
        for label, text in rows:
            lines += textwrap.wrap(
                text,
                100,
                initial_indent=f"  {label + ':':<13}",
                subsequent_indent=" " * 15,
                break_on_hyphens=False,
            )
        return printable("\n".join(lines).replace(_GLUE, " "))


def _for_xml(printable_text: str) -> str:
    return printable_text.translate({0xFFFE: "?", 0xFFFF: "?"})

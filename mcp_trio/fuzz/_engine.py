"""Runs scenarios, and shrinks and confirms what fails."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import attrs
from hypothesis import strategies as st

from ._generation import generate
from ._outside import CannotFuzzError, SubjectLostError
from ._report.findings import Finding, Report
from ._scenario import Action, Scenario
from ._shrinking import shrink, up_to_the_violation
from ._trial import Budget, Trial

_ATTEMPTS = 3


class OutOfTimeError(Exception):
    """The signal that the budget cut a trial short."""


@attrs.frozen(kw_only=True)
class Engine:
    """The search loop. It is synchronous, so that each trial may be its own ``trio.run``."""

    strategy: st.SearchStrategy[Scenario]
    #: Fills in a trial within so many seconds; on a fresh copy of the subject, if told.
    run: Callable[[Trial, float, bool], None]
    report: Report
    budget: Budget
    timeout: float
    accepted: Collection[str] = ()
    #: Of how many scenarios that are generated, one is run. Worth it where runs are slow.
    selectivity: int = 1
    #: What is known of the steps, which helps to choose scenarios and to shrink them.
    actions: Mapping[str, Action] = attrs.Factory(dict)
    #: Scenarios to try before the generated ones.
    opening: Sequence[Scenario] = ()
    on_progress: Callable[[Report], object] = lambda report: None

    def explore(self, runs: int | None) -> Report:
        report = self.report
        try:
            for scenario in itertools.islice(self._scenarios(), runs):
                # The rest is kept for shrinking and confirming a late finding.
                if report.runs and self.budget.left < min(4 * self.timeout, self.budget.used / 4):
                    break
                began = self.budget.used
                trial = self._try(scenario, self.timeout)
                report._count(trial)
                if trial.broken is not None:
                    self._suspect(trial, self.budget.used - began)
                self._announce(None)
        except OutOfTimeError:
            pass
        except CannotFuzzError as error:
            if not report.findings:
                raise
            report.unchecked.append(f"further scenarios: {error}")
        self._announce(None)
        return report

    def _scenarios(self) -> Iterator[Scenario]:
        drawn = generate(self.strategy, self.actions, self.report.seed, self.selectivity)
        for scenario in itertools.chain(self.opening, drawn):
            known = None
            while known != len(self.report.findings):  # again, since a finding cut it short
                known = len(self.report.findings)
                yield scenario

    def _announce(self, pursuit: str | None) -> None:
        self.report.seconds, self.report.pursuing = self.budget.used, pursuit
        self.on_progress(self.report)

    def _try(
        self, scenario: Scenario, timeout: float, *, fresh: bool = False, hurried: bool = False
    ) -> Trial:
        known = {finding.name for finding in self.report.findings}.union(self.accepted)
        parts = (name.partition("@") for name in known)
        ignored = {invariant for invariant, _, where in parts if where in ("", scenario.transport)}
        trial = Trial(scenario, timeout, ignored, hurried=hurried)
        if self.budget.left <= 0:
            raise OutOfTimeError
        self.run(trial, self.budget.left, fresh)
        return trial

    def _suspect(self, first: Trial, cost: float) -> None:
        name, report = first.name, self.report
        report.unconfirmed[name] += 1
        if report.unconfirmed[name].bit_count() > 1:
            return  # what keeps slipping away is pursued ever more rarely
        self._announce(name)
        try:
            finding = self._pursue(first, cost)
        except SubjectLostError:
            # A newcomer has just failed too, which is all the confirmation that there can be.
            del report.unconfirmed[name]
            report.findings.append(Finding._of(first, minimal=False))
            raise
        if finding is not None:
            del report.unconfirmed[name]
            report.findings.append(finding)

    def _pursue(self, first: Trial, cost: float) -> Finding | None:
        """Only what fails again, on a fresh subject and with a longer timeout, is a finding."""
        whole, reserve = up_to_the_violation(first), 1.5 * cost + 2 * self.timeout
        # A short timeout is quick, but may take a busy machine for the bug and shrink that away.
        for timeout in (self.timeout / 2, 2 * self.timeout):
            if self.budget.left < reserve + cost:
                break
            again = self._repeat(first, whole, timeout, hurried=True)
            if again is None:
                return None
            smallest, minimal = self._shrink(again, timeout, reserve)
            if confirmed := self._repeat(first, smallest, 2 * self.timeout):
                return Finding._of(confirmed, minimal)
            if smallest == whole:
                return None
        confirmed = self._repeat(first, whole, 2 * self.timeout)
        return Finding._of(confirmed, minimal=False) if confirmed else None

    def _repeat(
        self, first: Trial, scenario: Scenario, timeout: float, *, hurried: bool = False
    ) -> Trial | None:
        for _ in range(_ATTEMPTS):
            again = self._try(scenario, timeout, fresh=not hurried, hurried=hurried)
            if again.broken == first.broken:
                return again
        return None

    def _shrink(self, first: Trial, timeout: float, reserve: float) -> tuple[Scenario, bool]:
        def fails(scenario: Scenario) -> Trial | None:
            trial = self._try(scenario, timeout, hurried=True)
            self._announce(first.name)
            return trial if trial.broken == first.broken else None

        return shrink(first, self.actions, fails, lambda: self.budget.left >= reserve)

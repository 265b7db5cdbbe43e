"""What the engine needs from a kind of subject."""

import abc
from collections.abc import Mapping
from contextlib import suppress

import attrs
import trio

from ._outside import Baseline, ProcessView
from ._scenario import Action, Scenario
from ._trial import Check, Trial, Violation


class Harness(abc.ABC):
    """The adapter that runs trials on one subject. What it starts lives in ``nursery``."""

    actions: Mapping[str, Action]
    #: Of how many scenarios that are generated, the most novel one is run.
    selectivity = 10

    def __init__(self, nursery: trio.Nursery, teardown_limit: float) -> None:
        self.nursery = nursery
        self.teardown_limit = teardown_limit
        #: The pairs of transport and protocol that the subject has; known after `prepare`.
        self.settings: list[tuple[str, str]] = []
        self.unchecked: list[str] = []
        #: Why there are fewer jobs than were wanted, if there are.
        self.why_one_job: str | None = None
        #: The trials of `prepare` in which the subject died after it had accepted a client.
        self.deaths: list[Trial] = []
        #: The scenario of a crash that is being replayed, for which a subject that dies will do.
        self.replayed_crash: Scenario | None = None

    @abc.abstractmethod
    async def prepare(self) -> None:
        """Find out what the subject can do. Raises `CannotFuzzError`."""

    def has_setting(self, transport: str, protocol: str) -> bool:
        """Return whether a scenario of this setting can be run."""
        return (transport, protocol) in self.settings

    def opening(self, seed: int) -> list[Scenario]:
        """Return scenarios to try before the random ones."""
        return []

    @abc.abstractmethod
    async def restart(self) -> None:
        """Have the next trial meet a fresh copy of the subject, if that is in our power."""

    async def multiply(self, jobs: int) -> list["Harness"]:
        """Return up to ``jobs`` harnesses, this one included, each for a copy of the subject."""
        return [self]

    @abc.abstractmethod
    async def _play(self, trial: Trial, growth: "Growth") -> None:
        """Run the steps and the final checks. Give ``growth`` those that a warm-up may explain."""

    async def run(self, trial: Trial) -> None:
        growth = Growth(trial)
        with suppress(Violation):
            await self._play(trial, growth)
            if growth.needs_second_round:
                growth.begin_second_round()
                await self._play(trial, growth)
        trial.stopped = False
        trial.forget_debts()


class Growth:
    """The checks for leaks. A one-time allocation is none, so what grew must grow again."""

    def __init__(self, trial: Trial) -> None:
        self.is_second_round = False
        self._trial = trial
        self._grown: set[str] = set()

    @property
    def needs_second_round(self) -> bool:
        return bool(self._grown) and not self.is_second_round

    def begin_second_round(self) -> None:
        self.is_second_round = True
        self._trial.begin_again()

    def expect_none(self, invariant: str, check: Check) -> None:
        trial = self._trial

        def is_clean() -> bool:
            found = list(check())
            (self._grown.add if found else self._grown.discard)(invariant)
            return not found

        if self.is_second_round:
            if invariant in self._grown:
                trial.expect(invariant, check)
        elif invariant not in trial.ignored:
            trial.checked[invariant] += 1
            trial.linger(is_clean, trial.timeout / 4)


@attrs.frozen
class LeakChecks:
    """The checks on a long-lived process, once its peers have gone."""

    baseline: Baseline | None

    @classmethod
    def of(cls, view: ProcessView | None) -> "LeakChecks":
        return cls(Baseline(view) if view else None)

    def processes(self) -> list[str]:
        return [str(p) for p in self.baseline.new_processes()] if self.baseline else []

    def expect_released(self, growth: Growth) -> None:
        if (baseline := self.baseline) is not None:
            growth.expect_none("sockets-closed", lambda: baseline.new_descriptors(sockets=True))
            growth.expect_none(
                "descriptors-released", lambda: baseline.new_descriptors(sockets=False)
            )

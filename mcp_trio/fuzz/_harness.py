"""What the engine needs from a kind of subject."""

import abc
from collections.abc import Callable, Mapping
from contextlib import suppress

import attrs
import trio

from ._outside import Baseline, ProcessView
from ._scenario import Action, Scenario
from ._trial import Check, Trial, Violation


class Harness(abc.ABC):
    """The adapter that runs trials on one subject. What it starts lives in ``nursery``."""

    actions: Mapping[str, Action]

    def __init__(self, nursery: trio.Nursery, teardown_limit: float) -> None:
        self.nursery = nursery
        self.teardown_limit = teardown_limit
        #: The pairs of transport and protocol that the subject has; known after `prepare`.
        self.settings: list[tuple[str, str]] = []
        self.unchecked: list[str] = []

    @abc.abstractmethod
    async def prepare(self) -> None:
        """Find out what the subject can do. Raises `CannotFuzzError`."""

    def opening(self, seed: int) -> list[Scenario]:
        """Return scenarios to try before the random ones."""
        return []

    @abc.abstractmethod
    async def restart(self) -> None:
        """Have the next trial meet a fresh copy of the subject, if that is in our power."""

    @abc.abstractmethod
    async def _play(self, trial: Trial, growth: Callable[[str, Check], None]) -> None:
        """Run the steps and the final checks. Give ``growth`` those that a warm-up may explain."""

    async def run(self, trial: Trial) -> None:
        """A one-time allocation is no leak: what grows must grow again in a second round."""
        grown: set[str] = set()

        def first_round(invariant: str, check: Check) -> None:
            def suspect() -> list[str]:
                found = list(check())
                (grown.add if found else grown.discard)(invariant)
                return found

            if invariant not in trial.ignored:
                trial.checked[invariant] += 1
                trial.linger(lambda: not suspect(), trial.timeout / 4)

        def second_round(invariant: str, check: Check) -> None:
            if invariant in grown:
                trial.expect(invariant, check)

        with suppress(Violation):
            await self._play(trial, first_round)
            if grown:
                trial.begin_again()
                await self._play(trial, second_round)


@attrs.frozen
class LeakChecks:
    """The checks on a long-lived process, once its peers have gone."""

    baseline: Baseline | None

    @classmethod
    def of(cls, view: ProcessView | None) -> "LeakChecks":
        return cls(Baseline(view) if view else None)

    def processes(self) -> list[str]:
        return [str(p) for p in self.baseline.new_processes()] if self.baseline else []

    def expect_released(self, growth: Callable[[str, Check], None]) -> None:
        if (baseline := self.baseline) is not None:
            growth("sockets-closed", lambda: baseline.new_descriptors(sockets=True))
            growth("descriptors-released", lambda: baseline.new_descriptors(sockets=False))

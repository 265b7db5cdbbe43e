"""One run of a scenario: its timeline, what is owed, and the first invariant that broke."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable

import attrs
import trio

from .._text import excerpt
from ._invariants import INVARIANTS
from ._scenario import Scenario, Step

_POLL = 0.02  # for what the operating system does not announce; longer as a wait drags on
_TICK = 0.0005
_MAX_EVENTS = 2000
_BRIEF = 0.05

#: Returns what is still wrong, as evidence; nothing once all is well.
Check = Callable[[], Iterable[str]]


@attrs.frozen
class Event:
    """One line of a trial's timeline."""

    time: float
    side: str
    text: str


class Violation(Exception):  # noqa: N818 - the subject's error, not ours
    """The exception that ends a trial once the subject has broken an invariant."""


@attrs.define
class Trial:
    """One run of a scenario: its timeline, the checks that are pending, and its verdict."""

    scenario: Scenario
    #: Seconds that a subject has for what should happen at once.
    timeout: float
    #: Invariants that are known to break. They are not waited for, and end no trial.
    ignored: Collection[str] = ()
    #: Whether the subject runs in this Trio run, so that a tick is one turn of the scheduler.
    in_process: bool = False
    #: Whether it only serves shrinking, so that long waits may be cut short.
    hurried: bool = False
    broken: str | None = None
    evidence: list[str] = attrs.Factory(list)
    timeline: list[Event] = attrs.Factory(list)
    steps_begun: int = 0
    #: The positions of the steps that did not apply.
    idle_steps: set[int] = attrs.Factory(set)
    #: How often each step applied, and each invariant was put to the test.
    exercised: Counter[str] = attrs.Factory(Counter)
    checked: Counter[str] = attrs.Factory(Counter)
    #: Whether an ignored invariant broke, so that the subject's state cannot be trusted.
    tainted: bool = False
    _owed: list[tuple[str | None, Check, float]] = attrs.Factory(list)
    _owed_in_the_end: list[tuple[str | None, Check, float]] = attrs.Factory(list)
    _news: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    _began: float | None = None

    @property
    def name(self) -> str:
        """Of the finding that this would be."""
        return f"{self.broken}@{self.scenario.transport}"

    def allowance(self, seconds: float) -> float:
        """Return how much of a long limit to wait out."""
        return min(seconds, self.timeout) if self.hurried else seconds

    def note(self, side: str, text: str) -> None:
        now = trio.current_time()
        self._began = now if self._began is None else self._began
        if len(self.timeline) < _MAX_EVENTS and self.broken is None:
            self.timeline.append(Event(round(now - self._began, 4), side, excerpt(text, 300)))
        self._news.unpark_all()

    def wake(self) -> None:
        self._news.unpark_all()

    def begin_again(self) -> None:
        self.timeline, self._began = [], None
        self.note("verdict", "(second round: the first left something)")

    def ignore_all(self) -> None:
        self.ignored = INVARIANTS.keys()

    def fail(self, invariant: str, *evidence: str) -> None:
        """Record a violation. Any task may; the trial ends at its next wait."""
        if invariant in self.ignored:
            self.tainted = True
        elif self.broken is None:
            self.note("verdict", f"{invariant} is broken")
            self.broken, self.evidence = invariant, [excerpt(line, 400) for line in evidence[:20]]

    def retract(self) -> None:
        """Take the violation back, for one that explains it."""
        self.broken = None
        if self.timeline and self.timeline[-1].side == "verdict":
            self.timeline.pop()

    def check(self, invariant: str, evidence: Iterable[str]) -> None:
        """Judge what must hold at this very moment."""
        self.checked[invariant] += 1
        if found := list(evidence):
            self.fail(invariant, *found)

    def expect(self, invariant: str, check: Check, extra_time: float = 0) -> None:
        """Note what must come true soon, and stay so."""
        self._owed.append((invariant, check, extra_time + self._timeout_for(invariant)))

    def linger(self, condition: Callable[[], object], seconds: float) -> None:
        """Have the next step wait for something that is nobody's duty."""
        self._owed.append((None, lambda: [] if condition() else ["not yet"], seconds))

    def _timeout_for(self, invariant: str) -> float:
        return _BRIEF if invariant in self.ignored else self.timeout

    def expect_in_the_end(self, invariant: str, check: Check, extra_time: float) -> None:
        """Like `expect`, but later steps do not wait for it."""
        self._owed_in_the_end.append((invariant, check, extra_time + self._timeout_for(invariant)))

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        began = trio.current_time()
        deadline = began + seconds
        while True:
            if self.broken is not None:
                raise Violation
            if condition():
                return True
            if (now := trio.current_time()) >= deadline:
                return False
            with trio.move_on_at(min(deadline, now + max(_POLL, (now - began) / 4))):
                await self._news.park()

    async def settle(self) -> None:
        """Wait for all that is owed, in order."""
        while self._owed:
            invariant, check, seconds = self._owed.pop(0)
            await self.until(lambda: not list(check()), seconds)  # noqa: B023
            if invariant is not None:
                self.check(invariant, check())
        await self.until(lambda: True, 0)

    async def play(self, perform: Callable[[Step], Awaitable[bool]]) -> None:
        """Run the steps. ``perform`` returns whether one applied."""
        for index, step in enumerate(self.scenario.steps, 1):
            self.steps_begun = max(self.steps_begun, index)
            if await perform(step):
                self.exercised[step.action] += 1
            else:
                self.idle_steps.add(index - 1)
            if step.pause is None:
                await self.settle()
            elif self.in_process:
                for _ in range(step.pause):
                    await trio.lowlevel.checkpoint()
            elif step.pause:
                await trio.sleep(step.pause * _TICK)
        self._owed += self._owed_in_the_end
        self._owed_in_the_end = []
        await self.settle()


class Budget:
    """The wall-clock time that a whole run may take."""

    def __init__(self, seconds: float) -> None:
        self._began = time.monotonic()
        self._seconds = seconds

    @property
    def used(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        return self._seconds - self.used

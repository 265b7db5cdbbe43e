"""Scenarios: plain data, in which any part of the steps is again a scenario."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
from attrs.validators import deep_iterable, ge, instance_of, le, optional
from hypothesis import strategies as st

from .._wire.revisions import STATELESS

MAX_STEPS = 12

_MAX_STEPS_IF_COSTLY = 18  # where ending is costly, so is beginning
_PAUSES = [None] * 16 + [0, 0, 0, 0, 1, 2, 3, 5, 8, 13, 21, 34]
_BASE = 100
_SCENARIOS_FOR_EACH_ENDING = 4  # where an ending costs a new process


@attrs.frozen
class Step:
    """One operation or fault. A step that does not apply at its moment does nothing.

    Attributes:
        action: Its name.
        choice: Which request, variant or byte; 0 is the plainest.
        pause: Ticks until the next step; with ``None``, that waits for this one's effects.
    """

    action: str = attrs.field(validator=instance_of(str))
    choice: int = attrs.field(default=0, validator=[instance_of(int), ge(0)])
    pause: int | None = attrs.field(
        default=None, validator=optional([instance_of(int), ge(0), le(10_000)])
    )

    def __str__(self) -> str:
        choice = f"#{self.choice}" if self.choice else ""
        return self.action + choice + ("" if self.pause is None else " (no wait)")


def _steps(steps: Iterable[Step]) -> tuple[Step, ...]:
    return tuple(steps)


@attrs.frozen
class Scenario:
    """A sequence of steps, with the transport and protocol revision to run them on."""

    transport: str = attrs.field(validator=instance_of(str))
    protocol: str = attrs.field(validator=instance_of(str))
    steps: tuple[Step, ...] = attrs.field(
        converter=_steps, validator=deep_iterable(instance_of(Step))
    )
    #: For the scheduler, where that is ours.
    seed: int = attrs.field(default=0, validator=instance_of(int))

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Scenario":
        steps = [Step(s["action"], s.get("choice", 0), s.get("pause")) for s in data["steps"]]
        return cls(data["transport"], data["protocol"], steps, data["seed"])


@attrs.frozen
class Action:
    """A kind of step: how often to draw it, how many choices it has, and where it applies."""

    weight: int
    choices: int = 1
    transports: tuple[str, ...] | None = None
    #: Whether it ends a connection, so that what follows has little to do with what came before.
    ends: bool = False
    #: Whether only the handshake revisions have it.
    needs_handshake: bool = False
    #: Whether only the stateless revision has it.
    needs_stateless: bool = False
    #: The transports on which it comes only at the end, since going on would be costly.
    last_on: tuple[str, ...] = ()
    #: Plainer steps that shrinking may try in its place.
    stand_ins: tuple[Step, ...] = ()
    #: The kinds of event that it is, as far as they could cause a bug. Two failures that look
    #: alike are told apart by the families of the steps that they need.
    families: tuple[str, ...] = ()
    #: Whether it takes many seconds, so that only one job runs it at a time, and in one variant.
    is_costly: bool = False

    def applies(self, transport: str, protocol: str) -> bool:
        if self.needs_handshake if protocol == STATELESS else self.needs_stateless:
            return False
        return self.transports is None or transport in self.transports


def families(scenario: Scenario, actions: Mapping[str, Action]) -> frozenset[str]:
    known = (actions.get(step.action) for step in scenario.steps)
    return frozenset(family for action in known if action for family in action.families)


def episodes(steps: Sequence[Step], actions: Mapping[str, Action]) -> list[list[Step]]:
    """Split the steps after each one that ends a connection."""
    parts: list[list[Step]] = [[]]
    for step in steps:
        parts[-1].append(step)
        if step.action in actions and actions[step.action].ends:
            parts.append([])
    return [part for part in parts if part]


def scenarios(
    actions: Mapping[str, Action], settings: Sequence[tuple[str, str]]
) -> st.SearchStrategy[Scenario]:
    """``settings`` are the pairs of transport and protocol that the subject has."""
    return st.one_of([_within(actions, *setting) for setting in settings])


def _within(
    actions: Mapping[str, Action], transport: str, protocol: str
) -> st.SearchStrategy[Scenario]:
    names: dict[bool, list[str]] = {False: [], True: []}
    for name, action in actions.items():
        if action.applies(transport, protocol):
            names[transport in action.last_on] += [name] * action.weight
    openings = [name for name in names[False] if not actions[name].ends]
    longest = _MAX_STEPS_IF_COSTLY if names[True] else MAX_STEPS

    @st.composite
    def scenario(draw: st.DrawFn) -> Scenario:
        def below(limit: int) -> int:
            # Into wider ranges Hypothesis mixes the constants of whatever modules are loaded,
            # and then a seed would not give the same scenarios elsewhere.
            number, span = 0, 1
            while span < limit:
                digits = min(_BASE, -(-limit // span))
                number, span = number + span * draw(st.integers(0, digits - 1)), span * digits
            return number % limit

        def step(among: list[str]) -> Step:
            name = among[below(len(among))]
            return Step(name, below(actions[name].choices), _PAUSES[below(len(_PAUSES))])

        steps: list[Step] = []
        for _ in range(3 + below(longest - 2)):
            has_ended = not steps or actions[steps[-1].action].ends
            steps.append(step(openings if has_ended else names[False]))
        if names[True] and not below(_SCENARIOS_FOR_EACH_ENDING):
            steps[-1] = step(names[True])
        return Scenario(transport, protocol, steps, below(_BASE**3))

    return scenario()

"""The shapes that lifecycle bugs most often have. They are tried before the random search."""

import itertools
import random
from collections.abc import Mapping, Sequence

import attrs

from .._scenario import Action, Scenario, Step
from .calls import ToolCall, quickest, slowest

# Each line is a scenario, and the groups are in order of urgency. ``slow`` and ``quick`` are
# calls, ``!`` does not wait for a step's effects, and ``END`` is each way to end a connection.
_SHAPES = (
    """
    cancel#2
    slow close
    slow rst
    slow kill_host
    slow expire_session
    """,
    """
    repeat
    kill_child
    race#0
    race#1
    """,
    """
    quick! quick! close
    slow slow! burst
    cancel cancel_late quick cancel_late#1 cancel_unknown stray_reply#1
    listen cancel listen cancel#3
    listen rst
    listen expire_session
    keep_alive burst cancel burst#4 probe
    slow switch cancel close switch probe
    slow rst slow
    question cancel slow
    question close
    question rst
    question kill_host
    resume
    quick resume#1 close
    start_task cancel_task poll_task
    start_task rst poll_task
    start_task close
    """,
    """
    listen slow END
    listen slow stall
    bad_handshake
    abandon_handshake
    stagger close
    listen slow signal
    """,
    """
    abandon_handshake#1
    repeat#1
    repeat#2
    repeat#3
    stagger END
    race#2 race#3
    race#4 race#5
    listen slow signal#1
    """,
)
_BEGINNINGS = ("connect", "bad_handshake", "abandon_handshake")


def smoke_scenarios(
    actions: Mapping[str, Action],
    settings: Sequence[tuple[str, str]],
    calls: Sequence[ToolCall],
    seed: int,
) -> list[Scenario]:
    """Return each shape on each setting that has all of its steps."""
    shuffler, scenarios = random.Random(seed), []
    named = {"slow": Step("call", slowest(calls)), "quick": Step("call", quickest(calls))}
    endings = [name for name, action in actions.items() if action.ends and name not in _BEGINNINGS]
    for group in _SHAPES:
        lines = dict.fromkeys(
            line.replace("END", end) for line in group.strip().splitlines() for end in endings
        )
        found = [
            Scenario(setting[0], setting[1], steps)
            for line, setting in itertools.product(lines, settings)
            for steps in [[_step(word, named) for word in line.split()]]
            if all(s.action in actions and actions[s.action].applies(*setting) for s in steps)
        ]
        shuffler.shuffle(found)
        scenarios += found
    return list(dict.fromkeys(scenarios))


def _step(word: str, named: Mapping[str, Step]) -> Step:
    action, _, choice = word.removesuffix("!").partition("#")
    step = named.get(action) or Step(action, int(choice or 0))
    return attrs.evolve(step, pause=0) if word.endswith("!") else step

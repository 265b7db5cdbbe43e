"""Every step on its own, before the random search: no seed is then long in reaching one."""

import itertools
import random
from collections.abc import Sequence

from .._scenario import Scenario, Step
from .steps import ACTIONS

_VARIANTS = 4
_STOPS_IN_A_SCENARIO = 3
_CONNECTING = ("connect", "retry", "reject_handshake", "hang_handshake", "crash_in_handshake")


def smoke_scenarios(settings: Sequence[tuple[str, str]], seed: int) -> list[Scenario]:
    """Each setting gets every step, and each transport every variant."""
    shuffler = random.Random(seed)
    stops: dict[tuple[str, str], list[Step]] = {setting: [] for setting in settings}
    for transport in dict.fromkeys(transport for transport, _ in settings):
        for name, action in ACTIONS.items():
            places = [s for s in settings if s[0] == transport and action.applies(*s)]
            if not places:
                continue
            shuffler.shuffle(places)
            plain = name in _CONNECTING and transport != "stdio"  # its variants are a process's
            variants = 1 if plain else min(action.choices, _VARIANTS)
            for index in range(max(variants, len(places))):
                stops[places[index % len(places)]].append(Step(name, index % variants))
    routes = []
    for setting, steps in stops.items():
        # The heavier a step, the earlier it tends to come.
        steps.sort(key=lambda step: shuffler.expovariate(ACTIONS[step.action].weight))
        starts = range(0, len(steps), _STOPS_IN_A_SCENARIO)
        legs = (_apart(steps[start : start + _STOPS_IN_A_SCENARIO]) for start in starts)
        routes.append([Scenario(*setting, leg, seed) for leg in legs])
    return [leg for legs in itertools.zip_longest(*routes) for leg in legs if leg]


def _apart(stops: list[Step]) -> list[Step]:
    """Give each a client of its own, with a call waiting: one fault would excuse the next."""
    steps = []
    for stop in sorted(stops, key=lambda step: step.action == "kill_host"):
        steps += [Step("hold")] * (stop.action not in _CONNECTING) + [stop]
        if stop == Step("stall", 1):  # a server that does not read shows only once a write blocks
            steps += [Step("hold"), Step("cancel")]
        steps.append(Step("close"))
    return steps

"""Puts the fuzzer's engine to work on a harness, in a world."""

import math
import os
import random
from contextlib import suppress
from unittest import mock

from hypothesis import strategies as st

from mcp_trio.fuzz import _generation
from mcp_trio.fuzz._engine import Engine
from mcp_trio.fuzz._invariants import INVARIANTS
from mcp_trio.fuzz._report.findings import Report
from mcp_trio.fuzz._scenario import MAX_STEPS, Scenario, Step
from mcp_trio.fuzz._trial import Budget, Trial

from .ledger import STRICT

_PAUSES = [None] * 10 + [0, 0, 0, 1, 2, 3, 4, 6, 9, 13, 21, 34]


class _FoundError(Exception):
    pass


def scenario_of(harness, key, transports=None):
    """Unfolding a scenario from one key is ten times cheaper than drawing each of its steps."""
    dice = random.Random(str(key))
    transport, protocol = dice.choice(
        [setting for setting in harness.SETTINGS if transports is None or setting[0] in transports]
    )
    weights = {
        name: action.weight
        for name, action in harness.ACTIONS.items()
        if action.transports is None or transport in action.transports
    }
    length = min(dice.randint(2, MAX_STEPS), dice.randint(2, MAX_STEPS))
    names = dice.choices(list(weights), weights.values(), k=length)
    steps = [
        Step(n, dice.randrange(harness.ACTIONS[n].choices), dice.choice(_PAUSES)) for n in names
    ]
    return Scenario(transport, protocol, steps, dice.getrandbits(32))


def search(harness, world, *, runs, seed=1, transports=None, batch=None):
    """Return the report, and the text of the first finding if there is one."""

    def stop_at_a_finding(report):
        if report.findings:
            raise _FoundError

    keys = st.tuples(st.just(seed), st.integers(0, 99), st.integers(0, 99), st.integers(0, 99))
    engine = Engine(
        strategy=keys.map(lambda key: scenario_of(harness, key, transports)),
        runs=runs,
        report=Report(seed=seed),
        budget=Budget(math.inf),
        timeout=world.timeout,
        on_progress=stop_at_a_finding,
    )
    with (
        mock.patch.dict(INVARIANTS, STRICT),
        mock.patch.object(_generation, "_UNSELECTED_BATCH", batch or runs),
        world.installed(),
    ):
        with suppress(_FoundError):
            engine.explore(lambda trial, seconds, fresh: world(trial).run(harness.play))
        report = engine.report
        return report, "\n".join(f"{f}\n{f._scenario!r}" for f in report.findings)


def replay(harness, world, scenario):
    """Return the trial, with its ``timeline``, what is ``broken`` and the ``evidence``."""
    with mock.patch.dict(INVARIANTS, STRICT), world.installed():
        world(trial := Trial(scenario, world.timeout)).run(harness.play)
    return trial


def assert_no_finding(harness, world, *, runs, **options):
    report, finding = search(harness, world, runs=runs, **options)
    assert not finding, finding
    assert not report.unconfirmed
    assert report.runs == runs
    return report


def shards(variable, names, size):
    """Share the count in an environment variable among ``names``, in parts of ``size``."""
    each, extra = divmod(int(os.environ.get(variable, size * len(names))), len(names))
    first_seed = int(os.environ.get("FUZZ_SEED", "1")) * 1_000_000
    return [
        (name, min(size, count - start), first_seed + start)
        for index, name in enumerate(names)
        for count in [each + (index < extra)]
        for start in range(0, count, size)
    ]

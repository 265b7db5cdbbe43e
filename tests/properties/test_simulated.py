"""The guarantee, on simulated sockets, processes and time."""

import attrs
import pytest

from .harnesses import client, host, pair, server
from .search import assert_no_finding, replay, scenario_of, shards
from .worlds import SimulatedWorld

HARNESSES = {"client": client, "server": server, "pair": pair, "host": host}


@pytest.mark.parametrize("name", HARNESSES)
def test_no_scenario_breaks_the_guarantee(name):
    harness = HARNESSES[name]
    report = assert_no_finding(harness, SimulatedWorld, runs=250)
    assert len(report._settings) == len(harness.SETTINGS)
    assert report._checks["nothing-left"] > report.runs
    assert report._checks["prompt-teardown"] > report.runs / 10


@pytest.mark.parametrize("name", HARNESSES)
def test_a_seed_gives_one_timeline(name):
    def timelines(**changes):
        for key in range(15):
            scenario = attrs.evolve(scenario_of(HARNESSES[name], key), **changes)
            yield replay(HARNESSES[name], SimulatedWorld, scenario).timeline

    first = list(timelines())
    assert first == list(timelines())
    assert first != list(timelines(seed=0))


@pytest.mark.fuzz
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("name", "runs", "seed"), shards("FUZZ_SIMULATED", HARNESSES, 1000))
def test_no_scenario_of_a_long_search_breaks_the_guarantee(name, runs, seed):
    assert_no_finding(HARNESSES[name], SimulatedWorld, runs=runs, seed=seed)

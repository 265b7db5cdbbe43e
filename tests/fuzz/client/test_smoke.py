import pytest

from mcp_trio.fuzz._client.smoke import smoke_scenarios
from mcp_trio.fuzz._client.steps import ACTIONS
from mcp_trio.fuzz._scenario import Step

SETTINGS = [(t, p) for t in ("stdio", "http") for p in ("2026-07-28", "2025-11-25")]


@pytest.mark.parametrize("seed", range(3))
def test_each_setting_gets_every_step_and_stdio_every_variant(seed):
    scenarios = smoke_scenarios(SETTINGS, seed)
    assert scenarios == smoke_scenarios(SETTINGS, seed) != smoke_scenarios(SETTINGS, seed + 1)
    for setting in SETTINGS:
        met = {x.action for s in scenarios if (s.transport, s.protocol) == setting for x in s.steps}
        assert met == {name for name, action in ACTIONS.items() if action.applies(*setting)}
    on_stdio = {step for s in scenarios if s.transport == "stdio" for step in s.steps}
    assert on_stdio >= {Step("connect", 3), Step("crash", 2), Step("ignore_shutdown", 1)}


def test_a_call_is_cancelled_behind_a_write_that_blocks():
    steps = [
        step for s in smoke_scenarios(SETTINGS, 0) if s.transport == "stdio" for step in s.steps
    ]
    at = steps.index(Step("stall", 1))
    assert steps[at + 1 : at + 3] == [Step("hold"), Step("cancel")]

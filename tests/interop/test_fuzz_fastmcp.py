"""The manual's driver for FastMCP, whose environment is the benchmarks'."""

import os
from pathlib import Path

import pytest

from tests.fuzz.client.helpers import linux_only, play

pytestmark = [pytest.mark.interop, linux_only]

ROOT = Path(__file__).parents[2]
PYTHON = Path(os.environ.get("MCP_FASTMCP_PYTHON") or ROOT / ".venv" / "bench" / "bin" / "python")
SOUND = ["burst reply_twice call", "hold cancel_scope", "reject_handshake call"]


@pytest.fixture
def driver():
    assert PYTHON.exists(), f"{PYTHON} is missing: run `make interop`"
    return [PYTHON, ROOT / "docs" / "examples" / "fastmcp_driver.py"]


@pytest.mark.parametrize(
    ("transport", "protocol", "more"),
    [
        ("stdio", "2025-11-25", "cancel call"),
        ("http", "2026-07-28", "listen cancel cancel call"),
        ("sse", "2025-11-25", "cancel call"),
    ],
)
async def test_what_it_does_well_gives_no_finding(driver, transport, protocol, more):
    trials = await play(driver, transport, *SOUND, more, protocol=protocol)
    assert [(trial.broken, trial.evidence) for trial in trials] == [(None, [])] * len(trials)


async def test_a_descendant_is_found_to_survive_close(driver):
    (trial,) = await play(driver, "stdio", "connect#3", seconds=3)
    assert trial.broken == "descendants-reaped"

"""What the client fuzzer finds in the official SDKs is gone once their servers are wrapped."""

import sys
from pathlib import Path

import pytest

from tests.fuzz.client.helpers import PYTHON_SDK, TYPESCRIPT_SDK, linux_only, play
from tests.interop.npm import PREFIX

pytestmark = [pytest.mark.fuzz, pytest.mark.timeout(900), linux_only]

WRAPPER = Path(__file__).parents[2] / "docs" / "examples" / "wrapping_driver.py"
#: The Python SDK gives up a cancellation after 5 s, so a longer patience would miss that finding.
PATIENCE = 4
#: Each scenario, with what it finds in the Python SDK and in the TypeScript SDK.
FINDINGS = {
    "ignore_shutdown#1": (None, "child-gone-at-close"),
    "retry#1": (None, "no-overlap"),
    "leave_descendant#1": ("descendants-reaped", "descendants-reaped"),
    "crash#1": ("exit-noticed", "exit-noticed"),
    "hold leave_descendant close": ("descendants-reaped", "close-ends-calls"),
    "hold half_close": (None, "disconnect-noticed"),
    "hold stall#1 hold cancel": ("cancel-returns", None),
    "kill_host#1": ("host-death", "host-death"),
}


@pytest.mark.parametrize(("column", "driver"), [(0, PYTHON_SDK), (1, TYPESCRIPT_SDK)])
async def test_wrapping_cures_each_finding(column, driver, monkeypatch, tmp_path):
    if driver is TYPESCRIPT_SDK:
        if not PREFIX.exists():
            pytest.skip("the TypeScript SDK is missing: run `make interop`")
        monkeypatch.chdir(PREFIX)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    bare = await play(driver, "stdio", *FINDINGS, seconds=PATIENCE)
    assert [trial.broken for trial in bare] == [found[column] for found in FINDINGS.values()]
    wrapped = await play(
        [sys.executable, WRAPPER, "--exclusive", "--", *driver],
        "stdio",
        *FINDINGS,
        seconds=PATIENCE,
    )
    assert [(trial.broken, trial.evidence) for trial in wrapped] == [(None, [])] * len(FINDINGS)

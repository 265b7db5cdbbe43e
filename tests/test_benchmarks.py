"""The harness runs on our own stack, and its verdicts can fail. No figure is judged here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")


def test_a_quick_run_stores_rates_and_prints_them(tmp_path):
    results = tmp_path / "results.json"
    arguments = ["stdio", "--quick", "--stacks", "ours", "--results", results]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *arguments],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "| stdio, 64 callers | mcp-trio |" in done.stdout
    assert "Provisional" in done.stdout
    records = json.loads(results.read_text("utf-8"))["sections"]["stdio"]["data"]
    assert len(records) == 3
    assert all(min(each["rates"]) > 0 and each["p50"] <= each["p99"] for each in records)


def test_a_target_is_judged_against_the_faster_variant():
    from benchmarks import rates

    common = {"work": "stdio, one call at a time", "p50": 1, "p99": 2}
    records = [
        {**common, "client": stack, "server": stack, "variant": variant, "rates": [rate]}
        for stack, variant, rate in [
            ("ours", "", 1000),
            ("typescript", "a", 2000),
            ("typescript", "b", 10),
        ]
    ]
    (verdict,) = rates.judge(records)
    assert (verdict.measured, verdict.target, verdict.holds) == ("0.50", "at least 1", False)


def test_a_leak_fails_the_soak():
    from benchmarks import soak

    side = {"before": {"fds": 5}, "after": {"fds": 6}, "memory": list(range(20))}
    assert [verdict.holds for verdict in soak.judge({"sides": {"Client": side}})] == [False, False]

"""Any input to a parser gives a value or its documented error, by a coverage-guided search."""

import subprocess
import sys

import pytest


@pytest.mark.fuzz
@pytest.mark.parametrize("name", ["messages", "models", "framing", "http", "texts"])
def test_atheris_finds_nothing(name, tmp_path):
    pytest.importorskip("atheris")
    options = ["-max_total_time=60", "-seed=1", f"-artifact_prefix={tmp_path}/"]
    search = subprocess.run(
        [sys.executable, "-m", "tests.limits.fuzz_targets", name, *options],
        capture_output=True,
        check=False,
    )
    assert search.returncode == 0, (search.stdout + search.stderr)[-4000:].decode(errors="replace")

"""Runs a function in a process of its own, under a cap on CPU time and memory."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

#: The promise is about 0.25 s. The rest is room for a slow machine with a cold cache.
BOUND = 0.6

_PROGRAM = """
import importlib, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_CPU, ({seconds}, {seconds}))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
importlib.import_module({module!r}).{name}()
"""


def run_capped(function, seconds=30):
    """A stall in native code or a crash then fails one test, and does not end the run."""
    pytest.importorskip("resource")
    program = _PROGRAM.format(seconds=seconds, module=function.__module__, name=function.__name__)
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=root, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}{done.stderr}"


@contextmanager
def within_the_bound(label, seconds=BOUND):
    """Count the CPU time of this thread, which is the event loop's."""
    started = time.thread_time()
    yield
    spent = time.thread_time() - started
    print(f"{label}: {spent:.3f} s")
    assert spent < seconds, f"{label} took {spent:.2f} s of CPU time"

"""Ctrl-C while the command is still importing."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.cli.running import PROGRAM, posix_only

pytestmark = posix_only

SCRIPT = [Path(sysconfig.get_path("scripts"), "mcp-trio")]

INTERRUPT_AT_IMPORT = """
import signal, sys

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
"""


def interrupted(command, module, folder):
    (folder / "sitecustomize.py").write_text(INTERRUPT_AT_IMPORT.format(module=module))
    env = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("program", "module"),
    [(SCRIPT, "trio"), (PROGRAM, "trio"), (PROGRAM, "click"), (SCRIPT, "mcp_trio._cli.layout")],
)
def test_the_command_ends_quietly_with_130(program, module, tmp_path):
    done = interrupted([*program, "servers"], module, tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


def test_another_program_gets_its_keyboard_interrupt(tmp_path):
    command = [sys.executable, "-c", "import mcp_trio", "-m", "mcp_trio"]
    assert "KeyboardInterrupt" in interrupted(command, "trio", tmp_path).stderr

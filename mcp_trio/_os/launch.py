"""Turns a `Stdio` into the exact program, arguments and environment to start."""

# pathlib would drop the "./" of a command, and raises where os.path answers "no".
# ruff: noqa: PTH109, PTH110, PTH112, PTH113, PTH117, PTH118, PTH120

import errno
import os
import sys
from collections.abc import Mapping

import attrs

from .._errors import ConnectError
from .._targets import Stdio
from .._text import excerpt

POSIX_VARIABLES = (
    *("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ"),
    "USER",
)
WINDOWS_VARIABLES = (
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATH", "PATHEXT"),
    *("PROCESSOR_ARCHITECTURE", "PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432"),
    *("SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE", "WINDIR"),
)
_WINDOWS = sys.platform == "win32"
_WINDOWS_SUFFIXES = (".com", ".exe", ".bat", ".cmd")
_EXEC_ERRORS = {
    errno.ENOENT: "the interpreter that it names was not found",
    errno.ENOEXEC: "it is not a program for this system, or lacks a #! line",
    errno.E2BIG: "its arguments and environment are too long",
}


@attrs.frozen(repr=False)
class Launch:
    """The program, environment and directory that the OS needs for a target, already checked."""

    target: Stdio
    program: str
    env: Mapping[str, str]
    cwd: str | None
    #: Descriptors that the whole tree inherits, on POSIX.
    inherited: tuple[int, ...] = ()

    @property
    def argv(self) -> list[str]:
        # Python, among others, finds its own files through argv[0].
        return [self.program, *self.target.args]

    def exec_error(self, number: int) -> ConnectError:
        return cannot_start(self.target, _EXEC_ERRORS.get(number) or os.strerror(number))


def cannot_start(target: Stdio, why: str) -> ConnectError:
    return ConnectError(f"could not start '{excerpt(target.command)}': {why}")


def prepare(target: Stdio) -> Launch:
    """Check ``target``. Raises `ConnectError`, which shows no argument and no variable's value."""
    cwd = None if target.cwd is None else os.fspath(target.cwd)
    _check_text(target, "the command", target.command)
    for position, argument in enumerate(target.args, 1):
        _check_text(target, f"argument {position}", argument)
    for name, value in target.env.items():
        if not name or "=" in name:  # what follows "=" is probably a value
            raise cannot_start(target, "the name of an environment variable is empty or has '='")
        _check_text(target, f"environment variable '{excerpt(name)}'", name + value)
    if cwd is not None:
        _check_text(target, "cwd", cwd)
        if problem := _directory_problem(cwd):
            raise cannot_start(target, f"cwd '{excerpt(cwd)}' {problem}")
    env = _environment(target)
    return Launch(target, _find_program(target, env, cwd), env, cwd)


def _check_text(target: Stdio, what: str, text: str) -> None:
    try:
        if b"\0" not in os.fsencode(text):
            return
        problem = "a NUL character"
    except UnicodeEncodeError:  # not chained, since it holds the text
        problem = "a character that this system cannot encode"
    raise cannot_start(target, f"{what} contains {problem}")


def _directory_problem(path: str) -> str | None:
    if not os.path.exists(path):
        return "does not exist"
    if not os.path.isdir(path):
        return "is not a directory"
    return None if os.access(path, os.X_OK) else "may not be entered: permission denied"


def _environment(target: Stdio) -> dict[str, str]:
    allowed = WINDOWS_VARIABLES if _WINDOWS else POSIX_VARIABLES
    names = os.environ if target.inherit_env else allowed
    env = {name: os.environ[name] for name in names if name and name in os.environ}
    return env | {name.upper() if _WINDOWS else name: text for name, text in target.env.items()}


def _find_program(target: Stdio, env: Mapping[str, str], cwd: str | None) -> str:
    command = target.command
    is_path = bool(os.path.dirname(command))
    folders = [""] if is_path else [folder for folder in os.get_exec_path(env) if folder]
    needs_suffix = _WINDOWS and not command.lower().endswith(_WINDOWS_SUFFIXES)
    problem = "no such file" if is_path else "command not found on PATH"
    if " " in command and not target.args:
        problem += " (no shell splits the command: put its arguments in args)"
    for folder in folders:
        for suffix in _WINDOWS_SUFFIXES if needs_suffix else ("",):
            path = os.path.join(cwd or "", folder, command + suffix)
            if os.path.isfile(path):
                if os.access(path, os.X_OK):
                    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
                problem = f"permission denied: '{excerpt(path)}' is not executable"
            elif is_path and os.path.isdir(path):
                problem = "it is a directory"
    raise cannot_start(target, problem)

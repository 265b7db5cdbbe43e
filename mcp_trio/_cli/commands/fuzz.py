"""``mcp-trio fuzz``."""

import json
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import click

from ..output import aside, complain, say, say_json, takes_escapes
from ..running import run
from ..status import Status
from ..targets import read_headers

if TYPE_CHECKING:
    from ...fuzz import Finding, Report

_SECONDS = click.FloatRange(min=0, min_open=True)
_DRIVERS = {
    "mcp-trio": [sys.executable, "-P", "mcp_trio_driver.py"],
    "python-sdk": [sys.executable, "-P", "python_sdk_driver.py"],
    "typescript-sdk": ["node", "typescript_sdk_driver.mjs"],
}
_PROGRESS_EVERY = 10  # seconds, where there is no terminal
_SIGNALLED = 128

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*decorators: _Decorator) -> _Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


_reaching = _together(
    click.option("--url", help="Where the server listens: http(s), ws(s), tcp or unix."),
    click.option("--pid", type=click.IntRange(min=1), help="Its process, if it runs already."),
    click.option(
        "--header",
        "-H",
        "headers",
        multiple=True,
        metavar="'NAME: VALUE'",
        help="Send this HTTP header, or with @FILE one for each line.",
    ),
    click.option("--allow-remote", is_flag=True, help="Permit an address other than loopback."),
)
_reporting = _together(
    click.option("--json", "as_json", is_flag=True, help="Print the report as JSON."),
    click.option("--junit", type=click.File("w", "utf-8", lazy=False), help="Write JUnit XML."),
    click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND ARG...]"),
)
_exploring = _together(
    click.option("--protocol", "protocols", multiple=True, help="Try this revision only."),
    click.option("--seed", type=int, help="Decides the scenarios.  [default: random]"),
    click.option("--runs", type=click.IntRange(min=1), help="Stop after so many scenarios."),
    click.option("--time", type=_SECONDS, help="Seconds for everything, shrinking included."),
    click.option("--accept", multiple=True, metavar="NAME|@FILE", help="Pass over this finding."),
    click.option("--patience", type=_SECONDS, default=1, help="Seconds for what is due at once."),
    click.option("--teardown-limit", type=_SECONDS, default=10, help="Seconds to close or exit."),
    click.option(
        "--save-to",
        type=click.Path(file_okay=False, writable=True),
        default="fuzz-findings",
        help="The folder for replay files.",
    ),
    _reporting,
)


@click.group(context_settings={"show_default": True})
def fuzz() -> None:
    """Fuzz the order and timing of lifecycle events, and look for what is left behind.

    Without --runs or --time it goes on for 60 s. The exit status is 1 if it finds something.
    """


@fuzz.command()
@click.option("--call", "calls", multiple=True, metavar="'TOOL=JSON'", help="May call this.")
@_reaching
@_exploring
def server(
    calls: tuple[str, ...],
    url: str | None,
    pid: int | None,
    headers: tuple[str, ...],
    allow_remote: bool,
    command: tuple[str, ...],
    protocols: tuple[str, ...],
    **options: Any,
) -> None:
    """Fuzz a server: over stdio, or at --url. Only tools named with --call are called.

    \b
      mcp-trio fuzz server --call 'echo={"message":"hi"}' -- node server.js
      mcp-trio fuzz server --url http://127.0.0.1:8000/mcp -- python app.py
    """
    subject = partial(
        _fuzzer().ServerSubject,
        command=command,
        url=url,
        pid=pid,
        calls=[_read_call(call) for call in calls],
        headers=read_headers(headers),
        allow_remote=allow_remote,
        **({"protocols": protocols} if protocols else {}),
    )
    _explore(subject, **options)


@fuzz.command()
@click.option("--driver", type=click.Choice(list(_DRIVERS)), help="Use a driver that we ship.")
@click.option("--transport", "transports", multiple=True, help="Try this transport only.")
@_exploring
def client(
    driver: str | None,
    transports: tuple[str, ...],
    command: tuple[str, ...],
    protocols: tuple[str, ...],
    **options: Any,
) -> None:
    """Fuzz a client: be its misbehaving server, and steer it through a driver program.

    \b
      mcp-trio fuzz client --driver python-sdk
      mcp-trio fuzz client -- ./my-driver
    """
    fuzzer = _fuzzer()
    if bool(driver) == bool(command):
        raise click.UsageError("Give either --driver NAME, or -- DRIVER.")
    if driver:
        *program, script = _DRIVERS[driver]
        command = (*program, str(Path(fuzzer.__file__ or "").with_name("drivers") / script))
    narrowed = {"transports": transports, "protocols": protocols}
    chosen = {name: value for name, value in narrowed.items() if value}
    _explore(partial(fuzzer.ClientSubject, command=command, **chosen), **options)


@fuzz.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@_reaching
@_reporting
def replay(file: str, headers: tuple[str, ...], as_json: bool, junit: Any, **given: Any) -> None:
    """Run a saved finding again. This runs the command in FILE, unless you give another."""
    changes = {k: v for k, v in (given | {"headers": read_headers(headers)}).items() if v}
    report = _run(partial(_fuzzer().replay, file, **changes))
    if not as_json:
        if not report.findings:
            say("It did not happen again.", bold=True)
        for finding in report.findings:
            _say_finding(finding)
    _conclude(report, as_json, junit)


def _fuzzer() -> ModuleType:
    try:
        from ... import fuzz as fuzzer
    except ImportError as error:
        raise click.UsageError(str(error)) from None
    return fuzzer


def _explore(
    subject: Callable[[], object],
    accept: tuple[str, ...],
    as_json: bool,
    junit: Any,
    **options: Any,
) -> None:
    progress = _Progress(as_json)
    accepted = [name for entry in accept for name in _read_accepted(entry)]
    if takes_escapes(sys.stderr):
        aside.show_status("starting")
    try:
        report = _run(
            lambda: _fuzzer().explore(
                subject(), accept=accepted, on_progress=progress.show, **options
            )
        )
    except click.exceptions.Exit as ending:
        if ending.exit_code > _SIGNALLED and progress.latest is not None:
            progress.latest.unchecked.append("further scenarios: interrupted")
            _summarize(progress.latest, as_json, junit)
        raise
    _conclude(report, as_json, junit)


class _Progress:
    """Shows each finding as it is made, and how the run is going."""

    def __init__(self, as_json: bool) -> None:
        self.latest: Report | None = None
        self._as_json = as_json
        self._shown = 0
        self._next_line = 0.0

    def show(self, report: "Report") -> None:
        self.latest = report
        for finding in report.findings[self._shown :]:
            aside.note(f"found {finding.name}") if self._as_json else _say_finding(finding)
        self._shown = len(report.findings)
        line = (
            f"{report.seconds:.0f} s, seed {report.seed}: {report.runs:,} run, {self._shown} found"
        )
        line += f"; shrinking {report.pursuing}" if report.pursuing else ""
        if takes_escapes(sys.stderr):
            aside.show_status(line[: shutil.get_terminal_size().columns - 1])
        elif report.seconds >= self._next_line:
            self._next_line = report.seconds + _PROGRESS_EVERY
            aside.note(line)


def _say_finding(finding: "Finding") -> None:
    title, _, rest = str(finding).partition("\n")
    say(title, bold=True)
    say(f"{rest}\n")


def _run(job: Callable[[], Any]) -> "Report":
    try:
        report: Report = run(job)
    except _fuzzer().CannotFuzzError as error:
        complain(str(error))
        raise click.exceptions.Exit(Status.NO_CONNECTION) from None
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    except OSError as error:
        if error.filename is None:
            raise
        raise click.UsageError(f"{error.filename}: {error.strerror}") from None
    finally:
        aside.show_status("")
    return report


def _summarize(report: "Report", as_json: bool, junit: Any) -> None:
    if junit is not None:
        junit.write(report.to_junit())
    say_json(report.to_json()) if as_json else say(str(report))


def _conclude(report: "Report", as_json: bool, junit: Any) -> None:
    _summarize(report, as_json, junit)
    if report.findings:
        raise click.exceptions.Exit(Status.FAILED)


def _read_call(text: str) -> tuple[str, dict[str, Any]]:
    name, _, source = text.partition("=")
    try:
        arguments = json.loads(source or "{}")
    except ValueError as error:
        raise click.UsageError(f"The arguments of --call {name} are not JSON: {error}") from None
    if not name or not isinstance(arguments, dict):
        raise click.UsageError("--call takes a tool and a JSON object, as in 'echo={\"a\": 1}'.")
    return name, arguments


def _read_accepted(entry: str) -> list[str]:
    if not entry.startswith("@"):
        return entry.replace(",", " ").split()
    try:
        data = Path(entry[1:]).read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise click.UsageError(f"Cannot read {entry[1:]}: {error}") from None
    return [name for line in text.splitlines() for name in line.partition("#")[0].split()]

"""Runs the engine on a subject, inside one scope."""

import difflib
import math
import os
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import trio

from .._log import log
from .._scopes.nurseries import open_scope
from ._engine import Engine, OutOfTimeError
from ._invariants import INVARIANTS, OF_THE_PROCESS
from ._outside import CannotFuzzError
from ._report import replay_file
from ._report.findings import Finding, Report
from ._scenario import scenarios
from ._subjects import ClientSubject, ServerSubject, Subject
from ._trial import Budget, Trial

_DEFAULT_TIME = 60
_SELECTIVITY = 10
_REPLAYS = 3
_TRANSPORTS = ("stdio", "http", "sse", "websocket", "tcp", "unix")


async def explore(
    subject: ServerSubject | ClientSubject,
    *,
    seed: int | None = None,
    runs: int | None = None,
    time: float | None = None,
    accept: Iterable[str] = (),
    patience: float = 1,
    teardown_limit: float = 10,
    save_to: str | os.PathLike[str] | None = None,
    on_progress: Callable[[Report], object] | None = None,
) -> Report:
    """Try scenarios on a subject until ``runs`` or ``time`` is used up; with neither, for 60 s.

    However it ends, cancellation included, every process that it started has been reaped.

    Args:
        subject: What to fuzz.
        seed: Decides the scenarios; by default a random one.
        runs: The most scenarios to explore.
        time: Seconds for everything, shrinking included.
        accept: Findings not to look for, each ``invariant`` or ``invariant@transport``.
        patience: Seconds that the subject has for what should happen at once.
        teardown_limit: Seconds that it has to close, or to exit.
        save_to: A folder for a replay file of each finding.
        on_progress: Gets the report so far, after each run of a scenario.

    Raises:
        CannotFuzzError: The subject cannot be started, reached or understood.
        ValueError: ``accept`` names no invariant, or a number is out of range.
    """
    accepted = _checked(accept)
    _check_positive(time=time, patience=patience, teardown_limit=teardown_limit, runs=runs)
    budget = Budget(time or (math.inf if runs else _DEFAULT_TIME))
    report = Report(seed=random.randrange(2**31) if seed is None else seed, accepted=accepted)
    raised: list[Exception] = []
    async with open_scope() as nursery:
        harness = subject._harness(nursery, teardown_limit)
        with trio.move_on_after(budget.left) as preparing:
            await harness.prepare()
        if preparing.cancelled_caught:
            raise CannotFuzzError("the time ran out before the subject had answered")
        report.unchecked = harness.unchecked

        async def run(trial: Trial, seconds: float, fresh: bool) -> None:
            with trio.move_on_after(max(0, seconds)):
                if fresh:
                    await harness.restart()
                return await harness.run(trial)
            raise OutOfTimeError

        saved = 0

        def note_progress() -> None:
            nonlocal saved
            if save_to is not None and saved < len(report.findings):
                finding, saved = report.findings[saved], saved + 1
                ignored = accepted + [earlier.name for earlier in report.findings[: saved - 1]]
                try:
                    replay_file.save(
                        Path(save_to), finding, subject, ignored, patience, teardown_limit
                    )
                except OSError as error:  # the finding itself must not be lost
                    log.warning("could not save %s in %s: %s", finding.name, save_to, error)
            try:
                if on_progress is not None and not raised:
                    on_progress(report)
            except Exception as error:  # noqa: BLE001
                # Trio's threads assign to an exception that passes, which a frozen one refuses.
                raised.append(error)
                nursery.cancel_scope.cancel()

        engine = Engine(
            strategy=scenarios(harness.actions, harness.settings),
            run=lambda *arguments: trio.from_thread.run(run, *arguments),
            report=report,
            budget=budget,
            timeout=patience,
            accepted=accepted,
            actions=harness.actions,
            opening=harness.opening(report.seed),
            selectivity=_SELECTIVITY,
            on_progress=lambda _: trio.from_thread.run_sync(note_progress),
        )
        await trio.to_thread.run_sync(engine.explore, runs)
    if raised:
        raise raised.pop()
    if not report.runs:
        raise CannotFuzzError("the time ran out before the first scenario had ended")
    return report


def _check_positive(**numbers: float | None) -> None:
    for name, value in numbers.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{name} must be a number above 0, not {value}")


def _checked(accept: Iterable[str]) -> list[str]:
    names = [accept] if isinstance(accept, str) else list(accept)
    for name in names:
        invariant, at, transport = name.partition("@")
        if invariant not in INVARIANTS:
            close = difflib.get_close_matches(invariant, INVARIANTS, 1)
            hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(INVARIANTS)}"
            raise ValueError(f"there is no invariant {invariant!r}; {hint}")
        if at and transport not in _TRANSPORTS:
            raise ValueError(f"{name!r} names no transport; there are {', '.join(_TRANSPORTS)}")
    return names


async def replay(file: str | os.PathLike[str], **changes: Any) -> Report:
    """Run a saved finding's scenario again, up to three times. This runs the command in the file.

    However it ends, cancellation included, every process that it started has been reaped.

    Args:
        file: A replay file.
        changes: Fields of the subject to replace or add, such as ``command``, ``pid``, ``headers``.

    Raises:
        CannotFuzzError: The subject cannot be started, reached or understood.
        OSError: The file cannot be read.
        ValueError: The file is damaged, or from a later release.
    """
    saved = replay_file.load(Path(file))
    scenario, budget = saved.scenario, Budget(math.inf)
    fields = saved.subject | changes | {"protocols": [scenario.protocol]}
    subject: Subject
    try:
        if saved.side == "server":
            subject = ServerSubject(**(fields | {"command": ()} if changes.get("pid") else fields))
        else:
            subject = ClientSubject(**fields, transports=[scenario.transport])
    except TypeError as error:
        raise ValueError(f"{file} is of a {saved.side}, which takes no such option") from error
    if (
        isinstance(subject, ServerSubject)
        and saved.had_pid
        and saved.invariant in OF_THE_PROCESS
        and not (subject.command or subject.pid)
    ):
        raise ValueError(f"{file} needs the server's process: give --pid, or its command")
    parts = (name.partition("@") for name in saved.ignored)
    ignored = {name for name, _, where in parts if where in ("", scenario.transport)}
    ignored.discard(saved.invariant)
    report = Report(seed=scenario.seed)
    async with open_scope() as nursery:
        harness = subject._harness(nursery, saved.teardown_limit)
        await harness.prepare()
        if (scenario.transport, scenario.protocol) not in harness.settings:
            raise CannotFuzzError(
                f"the scenario needs protocol {scenario.protocol} on {scenario.transport}"
            )
        while report.runs < _REPLAYS and not report.findings:
            await harness.run(trial := Trial(scenario, 2 * saved.timeout, ignored))
            report._count(trial)
            if trial.broken is not None:
                report.findings.append(Finding._of(trial, saved.minimal))
    report.seconds = budget.used
    return report

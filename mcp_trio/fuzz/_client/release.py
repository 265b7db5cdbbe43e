"""What a client must have let go of, once it has closed or has failed to connect."""

from collections.abc import Iterable

from .._outside import is_running
from .trial import Life, Stage

_OWN_CONNECTION = ("websocket", "tcp", "unix")


def still_running(pids: Iterable[int]) -> list[str]:
    return [f"process {pid} still runs" for pid in pids if is_running(pid)]


def expect_released(stage: Stage, life: Life, reaping: str) -> None:
    """``reaping`` is the invariant that a server's process breaks by staying."""
    trial, brain = stage.trial, life.brain
    for wire in brain.wires:
        wire.resume_reading()
    trial.expect("close-ends-calls", lambda: stage.pending(call.order for call in life.calls))
    if stage.transport != "stdio":
        trial.expect("close-ends-requests", lambda: [f"{w} is open" for w in brain.in_flight()])
        if stage.transport in _OWN_CONNECTION:  # no pool explains it
            trial.expect(
                "sockets-closed",
                lambda: ["the connection is open" for w in brain.wires if w.is_open],
            )
        return
    if life.closing is None:
        # A client may report a failure while it still stops the server, but it must have begun.
        trial.expect(
            reaping, lambda: _untold(life) if still_running(life.pids) else _unreaped(stage, life)
        )
        trial.expect(reaping, lambda: still_running(life.pids), stage.time_to_tear_down(reaping))
    trial.expect(reaping, lambda: still_running(life.pids) or _unreaped(stage, life))
    trial.expect(
        "descendants-reaped",
        lambda: [f"{line}, without its server" for line in still_running(brain.descendants)],
    )


def _untold(life: Life) -> list[str]:
    running = still_running(body.pid for body in life.brain.bodies if not body.told_to_stop)
    return [f"{line}, with its input open and no signal" for line in running]


def _unreaped(stage: Stage, life: Life) -> list[str]:
    """Zombies, and a server that is too young to have reported to us."""
    if (baseline := stage.leftovers.baseline) is None or stage.is_over:
        return []
    return [
        str(process)
        for process in baseline.new_processes()
        if process.pid not in life.brain.descendants
        and (process.pid in life.pids or life.mark in process.command)
    ]

"""What a client must have let go of, once it has closed or has failed to connect."""

from collections.abc import Iterable

from .._outside import is_running
from .trial import ClientTrial, Pair

_OWN_CONNECTION = ("websocket", "tcp", "unix")


def still_running(pids: Iterable[int]) -> list[str]:
    return [f"process {pid} still runs" for pid in pids if is_running(pid)]


def expect_released(run: ClientTrial, pair: Pair, reaping: str) -> None:
    """``reaping`` is the invariant that a server's process breaks by staying."""
    trial, fake = run.trial, pair.fake
    for wire in fake.wires:
        wire.resume_reading()
    trial.expect("close-ends-calls", lambda: run.pending(call.order for call in pair.calls))
    if run.transport != "stdio":
        trial.expect("close-ends-requests", lambda: [f"{w} is open" for w in fake.in_flight()])
        if run.transport in _OWN_CONNECTION:  # no pool explains it
            trial.expect(
                "sockets-closed",
                lambda: ["the connection is open" for w in fake.wires if w.is_open],
            )
        return
    if pair.closing is None:
        # A client may report a failure while it still stops the server, but it must have begun.
        trial.expect(
            reaping, lambda: _untold(pair) if still_running(pair.pids) else _unreaped(run, pair)
        )
        trial.expect(reaping, lambda: still_running(pair.pids), run.time_to_tear_down(reaping))
    trial.expect(reaping, lambda: still_running(pair.pids) or _unreaped(run, pair))
    trial.expect(
        "descendants-reaped",
        lambda: [f"{line}, without its server" for line in still_running(fake.descendants)],
    )


def _untold(pair: Pair) -> list[str]:
    running = still_running(
        process.pid for process in pair.fake.processes if not process.told_to_stop
    )
    return [f"{line}, with its input open and no signal" for line in running]


def _unreaped(run: ClientTrial, pair: Pair) -> list[str]:
    """Zombies, and a server that is too young to have reported to us."""
    if (baseline := run.leaks.baseline) is None or run.is_over:
        return []
    return [
        str(process)
        for process in baseline.new_processes()
        if process.pid not in pair.fake.descendants
        and (process.pid in pair.pids or pair.mark in process.command)
    ]

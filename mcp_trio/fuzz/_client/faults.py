"""Steps in which the server does wrong."""

from collections.abc import Callable

from ...testing._wires import Wire
from .requests import unanswered
from .trial import ClientTrial, Pair


def _break(run: ClientTrial, pair: Pair, how: Callable[[Wire], None], text: str, owed: str) -> bool:
    fake = pair.fake
    if not (wires := list(fake.wires)):
        return False
    hit = [call.order for call in pair.calls if (r := pair.received(call)) and r.route.is_open]
    pair.sound = False
    fake.note(text)
    for wire in wires:
        how(wire)
    run.trial.expect(owed, lambda: run.pending(hit))
    return True


def _end(
    run: ClientTrial, pair: Pair, how: Callable[[Wire], None], text: str, on_stdio: str
) -> bool:
    if run.transport == "stdio":
        return _break(run, pair, how, on_stdio, "exit-noticed")
    return _break(run, pair, how, text, "disconnect-noticed")


async def fin(run: ClientTrial, pair: Pair, choice: int) -> bool:
    return _end(run, pair, Wire.close, "closes every connection", "exits")


async def rst(run: ClientTrial, pair: Pair, choice: int) -> bool:
    return _end(run, pair, Wire.reset, "resets every connection", "exits with status 1")


async def crash(run: ClientTrial, pair: Pair, choice: int) -> bool:
    """In a call; with ``choice``, while a descendant holds its stdout."""
    if choice:
        await leave_descendant(run, pair, choice - 1)
        await run.trial.settle()
    await unanswered(run, pair, 0)
    pair.sound = False
    pair.fake.sessions.clear()
    return _end(run, pair, Wire.reset, "crashes and restarts", "crashes")


async def cut(run: ClientTrial, pair: Pair, choice: int) -> bool:
    received = pair.received(await unanswered(run, pair, 0))
    if received is None or received.answered:
        return False
    pair.fake.answer(received, share=(choice + 128) % 256 / 256)
    return await fin(run, pair, 0)


async def half_close(run: ClientTrial, pair: Pair, choice: int) -> bool:
    if any(process.has_descendants for process in pair.fake.processes):
        return False  # they hold stdout, so the client would see nothing
    return _break(run, pair, Wire.half_close, "closes its writing half", "disconnect-noticed")


async def stall(run: ClientTrial, pair: Pair, choice: int) -> bool:
    pair.sound, pair.fake.stalled = False, True
    pair.fake.note("stops reading" if choice else "stops answering")
    for wire in pair.fake.wires if choice else ():
        wire.stop_reading()
    return True


async def expire_session(run: ClientTrial, pair: Pair, choice: int) -> bool:
    if not pair.fake.sessions:
        return False
    pair.sound = False
    pair.fake.sessions.clear()
    pair.fake.note("forgets the session")
    return True


async def ignore_shutdown(run: ClientTrial, pair: Pair, choice: int) -> bool:
    pair.fake.note("will ignore the end of input" + (", SIGINT and SIGTERM" if choice else ""))
    for process in (processes := pair.fake.processes):
        process.ignore_shutdown(choice + 1)
    run.trial.linger(lambda: not any(process.is_busy for process in processes), run.trial.timeout)
    return bool(processes)


async def leave_descendant(run: ClientTrial, pair: Pair, choice: int) -> bool:
    """With ``choice``, it leaves the server's process group and POSIX session."""
    fake, before = pair.fake, len(pair.fake.descendants)
    if not (fake.processes and pair.is_served):
        return False
    fake.processes[-1].leave_descendant(detached=bool(choice))
    run.trial.linger(
        lambda: len(fake.descendants) > before or not pair.is_served, run.trial.timeout
    )
    return True

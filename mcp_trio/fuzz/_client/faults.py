"""Steps in which the server does wrong."""

from collections.abc import Callable

from ...testing._wires import Wire
from .requests import unanswered
from .trial import Life, Stage


def _break(stage: Stage, life: Life, how: Callable[[Wire], None], text: str, owed: str) -> bool:
    brain = life.brain
    if not (wires := list(brain.wires)):
        return False
    hit = [call.order for call in life.calls if (r := life.received(call)) and r.route.is_open]
    life.sound = False
    brain.note(text)
    for wire in wires:
        how(wire)
    stage.trial.expect(owed, lambda: stage.pending(hit))
    return True


def _end(stage: Stage, life: Life, how: Callable[[Wire], None], text: str, on_stdio: str) -> bool:
    if stage.transport == "stdio":
        return _break(stage, life, how, on_stdio, "exit-noticed")
    return _break(stage, life, how, text, "disconnect-noticed")


async def fin(stage: Stage, life: Life, choice: int) -> bool:
    return _end(stage, life, Wire.close, "closes every connection", "exits")


async def rst(stage: Stage, life: Life, choice: int) -> bool:
    return _end(stage, life, Wire.reset, "resets every connection", "exits with status 1")


async def crash(stage: Stage, life: Life, choice: int) -> bool:
    """In a call; with ``choice``, while a descendant holds its stdout."""
    if choice:
        await leave_descendant(stage, life, choice - 1)
        await stage.trial.settle()
    await unanswered(stage, life, 0)
    life.sound = False
    life.brain.sessions.clear()
    return _end(stage, life, Wire.reset, "crashes and restarts", "crashes")


async def cut(stage: Stage, life: Life, choice: int) -> bool:
    received = life.received(await unanswered(stage, life, 0))
    if received is None or received.answered:
        return False
    life.brain.answer(received, share=(choice + 128) % 256 / 256)
    return await fin(stage, life, 0)


async def half_close(stage: Stage, life: Life, choice: int) -> bool:
    if any(body.has_descendants for body in life.brain.bodies):
        return False  # they hold stdout, so the client would see nothing
    return _break(stage, life, Wire.half_close, "closes its writing half", "disconnect-noticed")


async def stall(stage: Stage, life: Life, choice: int) -> bool:
    life.sound, life.brain.stalled = False, True
    life.brain.note("stops reading" if choice else "stops answering")
    for wire in life.brain.wires if choice else ():
        wire.stop_reading()
    return True


async def expire_session(stage: Stage, life: Life, choice: int) -> bool:
    if not life.brain.sessions:
        return False
    life.sound = False
    life.brain.sessions.clear()
    life.brain.note("forgets the session")
    return True


async def ignore_shutdown(stage: Stage, life: Life, choice: int) -> bool:
    life.brain.note("will ignore the end of input" + (", SIGINT and SIGTERM" if choice else ""))
    for body in (bodies := life.brain.bodies):
        body.be_stubborn(choice + 1)
    stage.trial.linger(lambda: not any(body.is_busy for body in bodies), stage.trial.patience)
    return bool(bodies)


async def leave_descendant(stage: Stage, life: Life, choice: int) -> bool:
    """With ``choice``, it leaves the server's process group and POSIX session."""
    brain, before = life.brain, len(life.brain.descendants)
    if not (brain.bodies and life.is_served):
        return False
    brain.bodies[-1].leave_descendant(detached=bool(choice))
    stage.trial.linger(
        lambda: len(brain.descendants) > before or not life.is_served, stage.trial.patience
    )
    return True

"""Steps that open and close a client."""

from typing import Literal

import trio

from ..._targets import Stdio, Tcp, Unix
from ...testing._faulty.fake_server import HANDSHAKES, Body, Brain, Received
from ...testing._faulty.listeners import Target, open_front
from .._outside import is_running
from .driver import Order
from .release import expect_released, still_running
from .trial import Life, Stage

Fault = Literal["reject", "hang", "crash"] | None

# Short where connecting is bound to fail, so that a client which waits it out costs little.
_CONNECT_TIMEOUTS: dict[Fault, float] = {None: 30, "hang": 0.2, "reject": 1, "crash": 1}


async def connected(stage: Stage) -> Life:
    """Return the current client, or a new one, once connecting has ended."""
    if stage.current is None:
        await connect(stage, 0, fault=None)
    life = stage.lives[-1]
    await _await_outcome(stage, life.connect)
    if stage.transport == "stdio" and life.is_owed_service:
        # With no handshake to wait for, a client may be done before its server has started.
        await stage.trial.until(lambda: life.brain.wires, stage.trial.patience)
    return life


async def _await_outcome(stage: Stage, order: Order) -> None:
    trial = stage.trial
    seconds = stage.time_to_tear_down("teardown-time")
    seconds += 0 if "teardown-time" in trial.ignored else trial.patience
    await trial.until(lambda: not stage.pending([order]), seconds)
    late = [f"{line} after {seconds:g} s" for line in stage.pending([order])]
    trial.check("teardown-time", late)
    stage.stuck |= bool(late)


def _expect_outcome(stage: Stage, order: Order) -> None:
    seconds = stage.time_to_tear_down("teardown-time")
    stage.trial.expect("teardown-time", lambda: stage.pending([order]), seconds)


async def connect(stage: Stage, trait: int, *, fault: Fault) -> bool:
    """A ``trait`` of 1 or 2 is how stubborn the server's process is; with 3 it has a child."""
    trial = stage.trial
    if stage.lives:
        await end(stage, 0, op="close")
        await _await_outcome(stage, stage.lives[-1].closing or stage.lives[-1].connect)
        if stage.is_over:
            return False
    earlier = list(stage.lives)
    life = Life(Brain(lambda text: trial.note("server", text)), sound=fault is None)

    def on_body(body: Body) -> None:
        if earlier:
            _check_overlap(stage, [old for each in earlier for old in each.brain.bodies], body)
        body.be_stubborn(trait % 3)
        if trait == 3:
            body.leave_descendant(detached=False)

    def then(order: Order) -> None:
        failed = order.outcome != "ok"
        if life.sound and life.closing is None:
            trial.check("keeps-working", [f"connect failed: {order.text}"] * failed)
        if failed and life.closing is None:
            expect_released(stage, life, "failed-connect-reaped")

    life.brain.on_body = on_body
    life.brain.intercept = lambda received: _intercept(stage, life, fault, received)
    target = await stage.nursery.start(_hold_front, stage, life.brain)
    life.mark = str(target.args[-1]) if isinstance(target, Stdio) else ""
    stage.lives.append(life)
    life.connect = stage.order(
        "connect",
        then,
        transport=stage.transport,
        protocol=trial.scenario.protocol,
        timeout=_CONNECT_TIMEOUTS[fault],
        **_address(target),
    )
    _expect_outcome(stage, life.connect)
    return True


def _check_overlap(stage: Stage, earlier: list[Body], new: Body) -> None:
    running = [old for old in earlier if is_running(old.pid)]
    evidence = [f"process {old.pid} still runs as {new.pid} starts" for old in running]
    if all(old.told_to_stop for old in running):
        stage.trial.check("no-overlap", evidence)
    else:  # wait our turn: if it was abandoned, that is the better finding
        stage.trial.expect("no-overlap", lambda: evidence)


async def retry(stage: Stage, choice: int) -> bool:
    """Connect again at the instant that a close, or a handshake that fails, has ended."""
    if choice == 0:
        await connected(stage)
    else:
        await connect(stage, min(choice, 2), fault="hang" if choice == 2 else "reject")
    return not stage.is_over and await connect(stage, 0, fault=None)


async def _hold_front(stage: Stage, brain: Brain, task_status: trio.TaskStatus[Target]) -> None:
    async with open_front(brain, stage.transport, stage.network) as target:
        task_status.started(target)
        await trio.sleep_forever()


def _address(target: Target) -> dict[str, object]:
    if isinstance(target, Stdio):
        return {"command": [target.command, *target.args]}
    if isinstance(target, Tcp):
        return {"url": f"tcp://{target.host}:{target.port}"}
    return {"url": f"unix://{target.path}" if isinstance(target, Unix) else target.url}


def _intercept(stage: Stage, life: Life, fault: Fault, received: Received) -> bool:
    if received.request.method == "tools/call":
        again = received.text in life.texts
        stage.trial.check("no-repeat", [f"{received} repeats an earlier call"] * again)
        life.texts.add(received.text)
    if fault is None or received.request.method not in HANDSHAKES:
        return False
    if fault == "reject":
        life.brain.answer(received, refuse=True)
    elif fault == "crash":
        life.brain.note("crashes")
        received.route.wire.reset()
    return True


async def end(stage: Stage, choice: int, *, op: Literal["close", "abort"]) -> bool:
    if op == "close" and stage.current is not None:
        await connected(stage)
    if (life := stage.current) is None or stage.is_over:
        return False
    watched = life.pids

    def then(order: Order) -> None:
        if stage.transport == "stdio":
            alive = [pid for pid in watched if pid in order.alive or is_running(pid)]
            evidence = [f"process {pid} exists as {order} returns" for pid in alive]
            stage.trial.check("child-gone-at-close", evidence)
        expect_released(stage, life, "child-gone-at-close")

    life.closing = stage.order(op, then, watch=watched)
    _expect_outcome(stage, life.closing)
    return True


async def kill_host(stage: Stage, choice: int) -> bool:
    """With ``choice``, the server ignores the end of its input."""
    trial = stage.trial
    if stage.driver.view is None or "host-death" in trial.ignored:
        return False  # it would cost a new driver, and show nothing new
    if (life := await connected(stage)).is_over or stage.is_over:
        return False
    for body in life.brain.bodies:
        body.be_stubborn(choice)
    stage.host_killed = True
    trial.note("client", "is killed")
    stage.driver.kill()
    for wire in life.brain.wires:
        wire.resume_reading()
    trial.expect("host-death", lambda: still_running([*life.pids, *life.brain.descendants]), 1)
    return True

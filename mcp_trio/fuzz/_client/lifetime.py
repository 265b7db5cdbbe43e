"""Steps that open and close a client."""

from typing import Literal

import trio

from ..._targets import Stdio, Tcp, Unix
from ...testing._faulty.fake_server import HANDSHAKES, FakeServer, Received, ServerProcess
from ...testing._faulty.listeners import Target, open_listener
from .._outside import is_running
from .driver import Order
from .release import expect_released, still_running
from .trial import ClientTrial, Pair

Fault = Literal["reject", "hang", "crash"] | None

# Short where connecting is bound to fail, so that a client which waits it out costs little.
_CONNECT_TIMEOUTS: dict[Fault, float] = {None: 30, "hang": 0.2, "reject": 1, "crash": 1}


async def connected(run: ClientTrial) -> Pair:
    """Return the current client, or a new one, once connecting has ended."""
    if run.current is None:
        await connect(run, 0, fault=None)
    pair = run.pairs[-1]
    await _await_outcome(run, pair.connect)
    if run.transport == "stdio" and pair.is_owed_service:
        # With no handshake to wait for, a client may be done before its server has started.
        await run.trial.until(lambda: pair.fake.wires, run.trial.timeout)
    return pair


async def _await_outcome(run: ClientTrial, order: Order) -> None:
    trial = run.trial
    seconds = run.time_to_tear_down("teardown-time")
    seconds += 0 if "teardown-time" in trial.ignored else trial.timeout
    await trial.until(lambda: not run.pending([order]), seconds)
    late = [f"{line} after {seconds:g} s" for line in run.pending([order])]
    trial.check("teardown-time", late)
    run.stuck |= bool(late)


def _expect_outcome(run: ClientTrial, order: Order) -> None:
    seconds = run.time_to_tear_down("teardown-time")
    run.trial.expect("teardown-time", lambda: run.pending([order]), seconds)


async def connect(run: ClientTrial, trait: int, *, fault: Fault) -> bool:
    """A ``trait`` of 1 or 2 is the server's ``ignore_level``; with 3 it has a child."""
    trial = run.trial
    if run.pairs:
        await end(run, 0, op="close")
        await _await_outcome(run, run.pairs[-1].closing or run.pairs[-1].connect)
        if run.is_over:
            return False
    earlier = list(run.pairs)
    pair = Pair(FakeServer(lambda text: trial.note("server", text)), sound=fault is None)

    def on_process(process: ServerProcess) -> None:
        if earlier:
            _check_overlap(run, [old for each in earlier for old in each.fake.processes], process)
        process.ignore_shutdown(trait % 3)
        if trait == 3:
            process.leave_descendant(detached=False)

    def then(order: Order) -> None:
        failed = order.outcome != "ok"
        if pair.sound and pair.closing is None:
            trial.check("keeps-working", [f"connect failed: {order.text}"] * failed)
        if failed and pair.closing is None:
            expect_released(run, pair, "failed-connect-reaped")

    pair.fake.on_process = on_process
    pair.fake.intercept = lambda received: _intercept(run, pair, fault, received)
    target = await run.nursery.start(_hold_listener, run, pair.fake)
    pair.mark = str(target.args[-1]) if isinstance(target, Stdio) else ""
    run.pairs.append(pair)
    pair.connect = run.order(
        "connect",
        then,
        transport=run.transport,
        protocol=trial.scenario.protocol,
        timeout=_CONNECT_TIMEOUTS[fault],
        **_address(target),
    )
    _expect_outcome(run, pair.connect)
    return True


def _check_overlap(run: ClientTrial, earlier: list[ServerProcess], new: ServerProcess) -> None:
    running = [old for old in earlier if is_running(old.pid)]
    evidence = [f"process {old.pid} still runs as {new.pid} starts" for old in running]
    if all(old.told_to_stop for old in running):
        run.trial.check("no-overlap", evidence)
    else:  # wait our turn: if it was abandoned, that is the better finding
        run.trial.expect("no-overlap", lambda: evidence)


async def retry(run: ClientTrial, choice: int) -> bool:
    """Connect again at the instant that a close, or a handshake that fails, has ended."""
    if choice == 0:
        await connected(run)
    else:
        await connect(run, min(choice, 2), fault="hang" if choice == 2 else "reject")
    return not run.is_over and await connect(run, 0, fault=None)


async def _hold_listener(
    run: ClientTrial, fake: FakeServer, task_status: trio.TaskStatus[Target]
) -> None:
    async with open_listener(fake, run.transport, run.network) as target:
        task_status.started(target)
        await trio.sleep_forever()


def _address(target: Target) -> dict[str, object]:
    if isinstance(target, Stdio):
        return {"command": [target.command, *target.args]}
    if isinstance(target, Tcp):
        return {"url": f"tcp://{target.host}:{target.port}"}
    return {"url": f"unix://{target.path}" if isinstance(target, Unix) else target.url}


def _intercept(run: ClientTrial, pair: Pair, fault: Fault, received: Received) -> bool:
    if received.request.method == "tools/call":
        again = received.text in pair.texts
        run.trial.check("no-repeat", [f"{received} repeats an earlier call"] * again)
        pair.texts.add(received.text)
    if fault is None or received.request.method not in HANDSHAKES:
        return False
    if fault == "reject":
        pair.fake.answer(received, refuse=True)
    elif fault == "crash":
        pair.fake.note("crashes")
        received.route.wire.reset()
    return True


async def end(run: ClientTrial, choice: int, *, op: Literal["close", "abort"]) -> bool:
    if op == "close" and run.current is not None:
        await connected(run)
    if (pair := run.current) is None or run.is_over:
        return False
    watched = pair.pids

    def then(order: Order) -> None:
        if run.transport == "stdio":
            alive = [pid for pid in watched if pid in order.alive or is_running(pid)]
            evidence = [f"process {pid} exists as {order} returns" for pid in alive]
            run.trial.check("child-gone-at-close", evidence)
        expect_released(run, pair, "child-gone-at-close")

    pair.closing = run.order(op, then, watch=watched)
    _expect_outcome(run, pair.closing)
    return True


async def kill_host(run: ClientTrial, choice: int) -> bool:
    """With ``choice``, the server ignores the end of its input."""
    trial = run.trial
    if run.driver.view is None or "host-death" in trial.ignored:
        return False  # it would cost a new driver, and show nothing new
    if (pair := await connected(run)).is_over or run.is_over:
        return False
    for process in pair.fake.processes:
        process.ignore_shutdown(choice)
    run.host_killed = True
    trial.note("client", "is killed")
    run.driver.kill()
    for wire in pair.fake.wires:
        wire.resume_reading()
    trial.expect("host-death", lambda: still_running([*pair.pids, *pair.fake.descendants]), 1)
    return True

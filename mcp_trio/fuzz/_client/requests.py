"""Steps that begin, answer and cancel requests."""

from collections.abc import Iterator

from ..._wire.revisions import STATELESS
from .driver import Order
from .trial import Call, Life, Stage

_PADDING = 300_000  # more than a pipe holds


def _begin(stage: Stage, life: Life, tool: str, suffix: str = "") -> Call:
    text = f"{len(stage.lives)}.{len(life.calls)}{suffix}"
    deaf = any(wire.is_deaf for wire in life.brain.wires)
    arguments = {"text": text, **({"padding": "." * _PADDING} if deaf else {})}

    def then(order: Order) -> None:
        wrong = order.outcome == "ok" and order.text != text
        stage.trial.check("one-outcome", [f"{order} got {order.text!r}, not {text!r}"] * wrong)
        if life.is_owed_service and not begun.cancelled:
            failed = order.outcome != "ok"
            stage.trial.check("keeps-working", [f"{order} failed: {order.text}"] * failed)

    life.calls.append(
        begun := Call(stage.order("call", then, tool=tool, arguments=arguments), text)
    )
    return begun


def _expect_result(stage: Stage, life: Life, call: Call) -> None:
    def waiting() -> list[str]:
        return stage.pending([call.order]) if life.is_owed_service and not call.cancelled else []

    stage.trial.expect("keeps-working", waiting)


async def call(stage: Stage, life: Life, choice: int) -> bool:
    _expect_result(stage, life, _begin(stage, life, "echo"))
    return True


async def hold(stage: Stage, life: Life, choice: int) -> bool:
    """With ``choice``, not even the head of an HTTP response is sent."""
    held = _begin(stage, life, "hold", " quiet" if choice else "")
    stage.trial.linger(
        lambda: life.received(held) or life.brain.stalled or held.order.outcome,
        stage.trial.patience / (1 if life.sound else 5),
    )
    return True


async def burst(stage: Stage, life: Life, choice: int) -> bool:
    for index in range(choice + 3):
        await (hold if index % 2 else call)(stage, life, 0)
    return True


async def listen(stage: Stage, life: Life, choice: int) -> bool:
    if not stage.driver.greeting.get("listen"):
        return False
    before = len(life.brain.received)
    life.calls.append(Call(order := stage.order("listen"), ""))
    if stage.trial.scenario.protocol == STATELESS:
        stage.trial.linger(
            lambda: order.outcome or not life.sound or len(life.brain.received) > before,
            stage.trial.patience,
        )
    return True


async def _one_of(stage: Stage, life: Life, calls: list[Call], choice: int) -> Call:
    if calls:
        return calls[choice % len(calls)]
    await hold(stage, life, 0)
    await stage.trial.settle()
    return life.calls[-1]


async def unanswered(stage: Stage, life: Life, choice: int) -> Call:
    """Return a call that waits, or has waited in vain; begin one if there is none."""
    calls = [call for call in life.calls if (r := life.received(call)) and not r.answered]
    return await _one_of(stage, life, calls, choice)


async def cancel(stage: Stage, life: Life, choice: int) -> bool:
    waiting = [call for call in life.calls if call.order.outcome is None and not call.cancelled]
    trial, call = stage.trial, await _one_of(stage, life, waiting, choice)
    call.cancelled = True
    trial.note("client", f"cancels {call.order}")
    stage.driver.send({"op": "cancel", "target": call.order.id})

    def unaware(*, of_stream: bool) -> Iterator[str]:
        r = life.received(call)
        if r is None or r.answered or not life.is_owed_service or stage.is_over:
            return
        if of_stream:
            yield from [f"the POST of {r} is open"] * r.route.is_open
        elif not r.noticed:
            yield f"no cancel notice came for {r}"

    trial.expect("cancel-returns", lambda: stage.pending([call.order]))
    if stage.transport != "http" or trial.scenario.protocol != STATELESS:
        trial.expect("cancel-reaches-server", lambda: unaware(of_stream=False))
    if stage.transport == "http":
        trial.expect("cancel-closes-stream", lambda: unaware(of_stream=True))
    return True


async def reply(stage: Stage, life: Life, choice: int, times: int = 1) -> bool:
    call = await unanswered(stage, life, choice)
    if (received := life.received(call)) is None or received.answered:
        return False
    life.brain.answer(received, times=times)
    _expect_result(stage, life, call)
    return True

"""Steps that begin, answer and cancel requests."""

from collections.abc import Iterator

from ..._wire.revisions import STATELESS
from .driver import Order
from .trial import Call, ClientTrial, Pair

_PADDING = 300_000  # more than a pipe holds


def _begin(run: ClientTrial, pair: Pair, tool: str, suffix: str = "") -> Call:
    text = f"{len(run.pairs)}.{len(pair.calls)}{suffix}"
    deaf = any(wire.is_deaf for wire in pair.fake.wires)
    arguments = {"text": text, **({"padding": "." * _PADDING} if deaf else {})}

    def then(order: Order) -> None:
        wrong = order.outcome == "ok" and order.text != text
        run.trial.check("one-outcome", [f"{order} got {order.text!r}, not {text!r}"] * wrong)
        if pair.is_owed_service and not begun.cancelled:
            failed = order.outcome != "ok"
            run.trial.check("keeps-working", [f"{order} failed: {order.text}"] * failed)

    pair.calls.append(begun := Call(run.order("call", then, tool=tool, arguments=arguments), text))
    return begun


def _expect_result(run: ClientTrial, pair: Pair, call: Call) -> None:
    def waiting() -> list[str]:
        return run.pending([call.order]) if pair.is_owed_service and not call.cancelled else []

    run.trial.expect("keeps-working", waiting)


async def call(run: ClientTrial, pair: Pair, choice: int) -> bool:
    _expect_result(run, pair, _begin(run, pair, "echo"))
    return True


async def hold(run: ClientTrial, pair: Pair, choice: int) -> bool:
    """With ``choice``, not even the head of an HTTP response is sent."""
    held = _begin(run, pair, "hold", " quiet" if choice else "")
    run.trial.linger(
        lambda: pair.received(held) or pair.fake.stalled or held.order.outcome,
        run.trial.timeout / (1 if pair.sound else 5),
    )
    return True


async def burst(run: ClientTrial, pair: Pair, choice: int) -> bool:
    for index in range(choice + 3):
        await (hold if index % 2 else call)(run, pair, 0)
    return True


async def listen(run: ClientTrial, pair: Pair, choice: int) -> bool:
    if not run.driver.greeting.get("listen"):
        return False
    before = len(pair.fake.received)
    pair.calls.append(Call(order := run.order("listen"), ""))
    if run.trial.scenario.protocol == STATELESS:
        run.trial.linger(
            lambda: order.outcome or not pair.sound or len(pair.fake.received) > before,
            run.trial.timeout,
        )
    return True


async def _one_of(run: ClientTrial, pair: Pair, calls: list[Call], choice: int) -> Call:
    if calls:
        return calls[choice % len(calls)]
    await hold(run, pair, 0)
    await run.trial.settle()
    return pair.calls[-1]


async def unanswered(run: ClientTrial, pair: Pair, choice: int) -> Call:
    """Return a call that waits, or has waited in vain; begin one if there is none."""
    calls = [call for call in pair.calls if (r := pair.received(call)) and not r.answered]
    return await _one_of(run, pair, calls, choice)


async def cancel(run: ClientTrial, pair: Pair, choice: int) -> bool:
    waiting = [call for call in pair.calls if call.order.outcome is None and not call.cancelled]
    trial, call = run.trial, await _one_of(run, pair, waiting, choice)
    call.cancelled = True
    trial.note("client", f"cancels {call.order}")
    run.driver.send({"op": "cancel", "target": call.order.id})

    def unaware(*, of_stream: bool) -> Iterator[str]:
        r = pair.received(call)
        if r is None or r.answered or not pair.is_owed_service or run.is_over:
            return
        if of_stream:
            yield from [f"the POST of {r} is open"] * r.route.is_open
        elif not r.noticed:
            yield f"no cancel notice came for {r}"

    trial.expect("cancel-returns", lambda: run.pending([call.order]))
    if run.transport != "http" or trial.scenario.protocol != STATELESS:
        trial.expect("cancel-reaches-server", lambda: unaware(of_stream=False))
    if run.transport == "http":
        trial.expect("cancel-closes-stream", lambda: unaware(of_stream=True))
    return True


async def reply(run: ClientTrial, pair: Pair, choice: int, times: int = 1) -> bool:
    call = await unanswered(run, pair, choice)
    if (received := pair.received(call)) is None or received.answered:
        return False
    pair.fake.answer(received, times=times)
    _expect_result(run, pair, call)
    return True

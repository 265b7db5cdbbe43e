"""Our server against the raw client, by the fuzzer's own steps."""

from contextlib import suppress

import trio

from mcp_trio.fuzz._invariants import INVARIANTS
from mcp_trio.fuzz._server import steps
from mcp_trio.fuzz._server.calls import ToolCall
from mcp_trio.fuzz._server.harness import ServerHarness
from mcp_trio.fuzz._server.raw_duplex import Address
from mcp_trio.fuzz._trial import Violation
from mcp_trio.testing._wires import Network

from ..ledger import STRICT
from .served import SESSION_TIMEOUT, Served

ACTIONS = steps.ACTIONS
_SCHEMES = {"http": "http", "websocket": "ws", "tcp": "tcp"}
SETTINGS = [(name, protocol) for name in _SCHEMES for protocol in ("2026-07-28", "2025-11-25")]
_CALLS = [
    ToolCall("echo", {"text": "hi"}, 0),
    ToolCall("work", {"text": "for ever"}, None),
    ToolCall("work", {"text": "a while", "seconds": 0.1}, 0.1),
    ToolCall("echo", {"text": "." * 5000}, 0),
]


async def play(world):
    trial = world.trial

    def stop_unannounced():
        trial.ignored = INVARIANTS.keys() - STRICT.keys() - {"one-outcome", "clean-wire"}
        if world.dice.random() < 0.7:
            trial.note("server", "is cancelled between two steps")
            served.account.cancel()
        elif served.is_up:
            trial.note("server", "drains")
            served.drain()

    async with trio.open_nursery() as nursery:
        served = Served(world, nursery)
        await served.start()
        world.at_some_step(stop_unannounced)
        url = f"{_SCHEMES[trial.scenario.transport]}://127.0.0.1:{served.port}/mcp"
        await ServerHarness(
            nursery,
            world.teardown_limit,
            command=(),
            address=Address(url, {}, Network()),
            pid=None,
            calls=_CALLS,
            protocols=[trial.scenario.protocol],
        ).run(trial)
        with suppress(Violation):
            await _expect_rest(world, served)
        served.account.cancel()


async def _expect_rest(world, served):
    """Only the session of a client that left before it learnt the id may have to expire."""

    def busy():
        return [line for line in served.busy() if not line.startswith("sessions")]

    world.trial.expect("server-at-rest", busy, 5 * served.is_draining)
    await world.trial.settle()
    if world.is_simulated and served.busy():
        await trio.sleep(SESSION_TIMEOUT + 1)
        world.trial.check("server-at-rest", served.busy())

"""Our client against the faulty server, by the fuzzer's own steps."""

import trio

from mcp_trio.fuzz._client import steps
from mcp_trio.fuzz._client.driver import Driver
from mcp_trio.fuzz._client.harness import ClientHarness
from mcp_trio.fuzz._invariants import INVARIANTS
from mcp_trio.fuzz.drivers import mcp_trio_driver
from mcp_trio.testing._wires import Network

from ..ledger import STRICT, Account

ACTIONS = {name: action for name, action in steps.ACTIONS.items() if name != "kill_host"}
SETTINGS = [
    (transport, protocol)
    for transport in ("http", "sse", "websocket", "tcp", "stdio")
    for protocol in ("2026-07-28", "2025-11-25")
    if (transport, protocol) != ("sse", "2026-07-28")
]


class _JudgedProgram(mcp_trio_driver.Driver):
    account = None

    def __init__(self, world, nursery, report):
        super().__init__(nursery, report)
        self._world = world

    def obey(self, order):
        if order["op"] == "abort" and self.account:
            self.account.cancel()
        super().obey(order)
        if order["op"] == "connect":
            self.account = Account("client", self._scope)

    async def _live(self, *arguments):
        with self.account.judged(self._world):
            await super()._live(*arguments)

    async def _request(self, *arguments):
        with self.account.calling(self._world):
            await super()._request(*arguments)


class _Driver(Driver):
    in_process = True

    def __init__(self, world, nursery):
        super().__init__()
        self.greeting = mcp_trio_driver.GREETING
        self.program = _JudgedProgram(world, nursery, self.take)

    def send(self, command):
        self.program.obey(command)

    async def stop(self):
        pass


async def play(world):
    trial = world.trial

    async def start_driver(nursery):
        return driver

    def cancel_unannounced():
        if (account := driver.program.account) and not account.ended.is_set():
            trial.note("client", "is cancelled between two steps")
            trial.ignored = INVARIANTS.keys() - STRICT.keys() - {"one-outcome", "no-repeat"}
            account.cancel()

    async with trio.open_nursery() as nursery:
        driver = _Driver(world, nursery)
        world.at_some_step(cancel_unannounced)
        await ClientHarness(nursery, 5 * world.timeout, start_driver, Network()).run(trial)
        nursery.cancel_scope.cancel()

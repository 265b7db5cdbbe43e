"""A block of a client or a host, and calls from within it or without."""

import trio

import mcp_trio

from ..ledger import Account


class UsersError(Exception):
    """The application's own."""


class Interrupt(BaseException):
    """Like Ctrl-C, it calls for the hurried close."""


#: The ways to leave a block of one's own accord.
ENDINGS = (None, UsersError, Interrupt)


class Block:
    """An ``async with`` block that ends when and how it is told to."""

    def __init__(self, world, nursery, name, opener):
        self.account = Account(name)
        self.handle = None
        self.settled = False
        self.failure = None
        self.is_leaving = False
        self.calls = []
        self._world = world
        self._nursery = nursery
        self._leave = trio.Event()
        self._ending = None
        self._inner = None
        nursery.start_soon(self._live, opener)

    @property
    def is_over(self):
        return self.is_leaving or self.account.ended.is_set()

    async def _live(self, opener):
        trial, raised, caught = self._world.trial, None, None
        with self.account.judged(self._world):
            try:
                with self.account.scope:
                    async with opener() as self.handle:
                        self.settled = True
                        trial.note("client", f"the {self.account.name} is open")
                        await self._stay()
                        if self._ending is Interrupt:
                            self.account.note_hurry()
                        if self._ending:
                            raise (raised := self._ending())
            except (UsersError, Interrupt) as error:
                caught = error
            except mcp_trio.ConnectError as error:
                self.failure = error
            self.settled = True
        trial.check("plain-errors", ["the block's exception was lost"] * (caught is not raised))

    async def _stay(self):
        async with trio.open_nursery() as self._inner:
            await self._leave.wait()
            self._inner.cancel_scope.cancel()

    def leave(self, ending=None):
        self.is_leaving, self._ending = True, ending
        self._world.trial.note("client", f"raises {ending.__name__}" if ending else "leaves")
        self._leave.set()

    def cancel(self):
        self.is_leaving = True
        self._world.trial.note("client", f"cancels the {self.account.name}")
        self.account.cancel()

    def call(self, label, job, errors=()):
        call = Call(self._world, label)
        self.calls.append(call)
        call.is_inside = not self.is_over and self._world.dice.random() < 0.5
        (self._inner if call.is_inside else self._nursery).start_soon(call.run, self, job, errors)
        return call

    def waiting(self):
        return [call for call in self.calls if not (call.is_over or call.scope.cancel_called)]

    def expect_end(self):
        trial, account = self._world.trial, self.account
        running = [f"the {account.name} has not ended"]
        trial.expect("teardown-time", lambda: running * (not account.ended.is_set()), 5)
        trial.expect("close-ends-calls", lambda: [p for c in self.calls for p in c.pending()])


class Call:
    def __init__(self, world, label):
        self.label = label
        self.scope = trio.CancelScope()
        self.is_inside = self.is_over = False
        self.error = None
        self._world = world
        self._cancelled_at = None

    async def run(self, block, job, errors):
        world, trial = self._world, self._world.trial
        trial.note("client", f"begins {self.label}")
        with block.account.calling(world), self.scope:
            try:
                await job()
            except (mcp_trio.McpError, *errors) as error:
                self.error = error
            except trio.ClosedResourceError as error:
                self.error = error
                unfit = self.is_inside or not block.is_over
                trial.check("plain-errors", [f"{self.label}: {error!r}"] * unfit)
            finally:
                self.is_over = True
                trial.wake()
        if self.is_inside and "the client was cancelled" in str(self.error):
            trial.fail("plain-errors", f"{self.label} got {self.error!r} in place of Cancelled")
        trial.note("client", f"{self.label} ends: {self.error or 'no error'}")
        if self._cancelled_at is not None and world.is_simulated:
            waited = trio.current_time() - self._cancelled_at
            trial.check("cancel-returns", [f"{self.label} took {waited:.2f} s"] * (waited > 0))

    def cancel(self):
        self._world.trial.note("client", f"cancels {self.label}")
        self._cancelled_at = trio.current_time()
        self.scope.cancel()
        self._world.trial.expect("cancel-returns", self.pending)

    def pending(self):
        return [f"{self.label} has no outcome"] * (not self.is_over)

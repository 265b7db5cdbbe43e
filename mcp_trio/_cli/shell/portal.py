"""One connection for many commands.

readline blocks, and only the main thread can be interrupted in it. So Trio runs in a second thread,
where it goes on answering the server, and that thread is joined before the shell ends.
"""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import attrs
import outcome
import trio

import mcp_trio

from ..connection import Connection, Job

_T = TypeVar("_T")

_POLL = 0.1  # Windows does not interrupt a wait for Ctrl-C


class _Result:
    """Set once by one thread, and awaited by another, which a signal may interrupt anywhere."""

    def __init__(self) -> None:
        self.value: outcome.Outcome[Any] | None = None
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self, value: "outcome.Outcome[Any]") -> None:
        if self.value is None:
            self.value = value
            self._wake.put(None)

    def wait(self) -> "outcome.Outcome[Any]":
        while self.value is None:
            with suppress(queue.Empty):
                self._wake.get(timeout=_POLL)
        return self.value


class LastingConnection(Connection):
    """Attributes are for Trio's thread, but for `lost` and the client's plain facts.

    Attributes:
        nursery: For tasks that last as long as the connection.
        watch: The scope of the `watch` command's task.
        lost: Whether the connection is gone for good.
    """

    client: mcp_trio.Client
    nursery: trio.Nursery

    def __init__(self, connection: Connection) -> None:
        super().__init__(**attrs.asdict(connection, recurse=False))
        self.watch = trio.CancelScope()
        self.lost = False
        self._token: trio.lowlevel.TrioToken | None = None
        self._everything = trio.CancelScope()
        self._abandoned = False
        self._connected, self._ended = _Result(), _Result()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Connect. Afterwards close: gently, unless the block or the closing is interrupted."""
        thread = threading.Thread(target=self._run_trio, name="mcp-trio connection")
        try:
            thread.start()
            with self.explained():
                self._connected.wait().unwrap()
            yield
            self._soon(self.nursery.cancel_scope.cancel)
            self._ended.wait().unwrap()
        finally:
            while thread.ident is not None and self._ended.value is None:
                with suppress(KeyboardInterrupt, SystemExit):  # this is bounded; see it through
                    self._abandoned = True
                    self._soon(self._everything.cancel)
                    self._ended.wait()
            if thread.ident is not None:
                thread.join()

    def _run_trio(self) -> None:
        ending = outcome.capture(trio.run, self._stay_connected)
        self._connected.set(ending)
        self._ended.set(ending)

    async def _stay_connected(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        if self._abandoned:
            return
        with self._everything:
            self.activity.begin("Connecting")
            await self.activity.around(self._serve)

    async def _serve(self) -> None:
        async with self.open() as self.client, trio.open_nursery() as self.nursery:
            self.activity.stop()
            await self.questions.take_keyboard()
            self._connected.set(outcome.Value(None))
            await self.client.wait_closed()
            self.lost = True
            await trio.sleep_forever()

    def _soon(self, function: Callable[[], object]) -> None:
        if self._token is not None:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(function)

    def use(self, job: Job[_T], label: str | None = "Waiting") -> _T:
        """Ctrl-C cancels the job, which aborts its request and keeps the connection."""
        scope, result = trio.CancelScope(), _Result()

        async def do() -> _T:
            self.activity.begin(label)
            self.questions.keyboard_free = True
            try:
                return await self.activity.around(lambda: job(self.client))
            finally:
                await self.questions.take_keyboard()

        async def report() -> None:
            with scope:
                result.set(await outcome.acapture(do))

        started = False
        try:
            self._soon(lambda: self.nursery.start_soon(report))
            started = True
            with self.explained():
                value: _T = result.wait().unwrap()
            return value
        finally:
            if result.value is None:
                self._soon(scope.cancel)
                if started:
                    result.wait()

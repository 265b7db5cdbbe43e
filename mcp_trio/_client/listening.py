"""A subscription that outlasts the streams and connections that carry it."""

from collections.abc import Callable
from typing import Self

import trio

from .. import types
from .._errors import (
    ConnectionLostError,
    HttpStatusError,
    McpError,
    NeverRanError,
    ProtocolError,
    RequestTimeoutError,
)
from .._rpc.backlog import Backlog
from .._scopes.deadlines import Deadline
from .._wire.jsonrpc import Notification
from .options import backoff
from .supervisor import CLOSED, Supervisor


class Subscription:
    """The events of one `Client.listen` block; use it in ``async for``.

    The loop ends if the server ends the subscription, and raises `ConnectionLostError` if the
    stream breaks; either only once reconnection is off or has given up. Cancelling the wait for
    an event loses none.

    Attributes:
        accepted: Which of the wanted changes the server has agreed to report.
    """

    #: A relay's function that gets the notifications themselves, in place of their events.
    _verbatim: Callable[[Notification], None] | None = None

    def __init__(self, supervisor: Supervisor, wanted: types.SubscriptionFilter) -> None:
        self.accepted = types.SubscriptionFilter()
        self._supervisor = supervisor
        self._wanted = wanted
        self._events = Backlog[types.Event]()
        self._readers = trio.lowlevel.ParkingLot()
        self._streams = 0
        self._deadline = Deadline(supervisor.options.request_timeout)
        self._ending: Exception | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> types.Event:
        await trio.lowlevel.checkpoint()
        while not self._events:
            self._raise_if_ended()
            await self._wait_for_news()
        return self._events.take()

    async def _wait_for_news(self) -> None:
        await self._readers.park()
        await trio.lowlevel.checkpoint_if_cancelled()  # that may be why the stream has ended

    def _raise_if_ended(self) -> None:
        if (ending := self._ending) is not None:
            plain = ConnectionLostError if isinstance(ending, ConnectionLostError) else type(ending)
            raise plain(*ending.args) from ending.__cause__

    async def _wait_until_accepted(self) -> None:
        while not self._streams:
            if isinstance(self._ending, StopAsyncIteration):
                raise ProtocolError("the server ended the subscription before accepting it")
            self._raise_if_ended()
            await self._wait_for_news()

    def _accept(self, accepted: types.SubscriptionFilter) -> None:
        self.accepted = accepted
        self._streams += 1
        self._deadline.lift()
        if self._streams > 1:
            self._add(types.EventsMissed())
        self._readers.unpark_all()

    def _add(self, event: types.Event) -> None:
        if not self._events.offer(event, content := event.to_wire()):
            self._events.clear()
            self._events.offer(types.EventsMissed(), None)
            self._events.offer(event, content)
        self._readers.unpark_all()

    @trio.lowlevel.enable_ki_protection
    async def _run(self) -> None:
        ending: Exception = trio.ClosedResourceError("this `listen` block has ended")
        try:
            with self._deadline as scope:  # in this task, where a login would stop its clock
                ending = await self._keep_listening()
            if scope.cancelled_caught:
                ending = RequestTimeoutError("the server did not accept the subscription in time")
        except trio.ClosedResourceError as error:
            ending = error
        finally:
            self._ending = ending
            self._readers.unpark_all()

    async def _keep_listening(self) -> Exception:
        supervisor, policy = self._supervisor, self._supervisor.options.reconnect
        failures = 0
        while True:
            began = trio.current_time()
            ending: Exception = StopAsyncIteration()
            try:
                session = await supervisor.wait_for_session(urgent=not self._streams)
                await session.listen(self._wanted, self._accept, self._add, self._verbatim)
            except (ConnectionLostError, HttpStatusError) as error:
                ending = error
            except McpError as error:
                return error
            if supervisor.closing:
                return trio.ClosedResourceError(CLOSED)
            second_chance = isinstance(ending, NeverRanError) and not failures
            if policy is None or supervisor.given_up or not (self._streams or second_chance):
                return ending
            if supervisor.live_session is None and self._streams:
                failures = 0  # the supervisor does its own waiting and counting
                continue
            if trio.current_time() - began >= policy.stable_after:
                failures = 0
            if failures >= policy.attempts:
                return ending
            await trio.sleep(backoff(policy, failures))
            failures += 1

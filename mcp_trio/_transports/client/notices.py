"""Requests that nobody waits for: cancel notices, and the DELETE that ends a session."""

import math
from collections import deque
from collections.abc import Mapping

import httpx
import trio

from ..._errors import McpError
from ..._http.client import HttpClient
from ..._log import log

NOTICE_TIMEOUT = 2
SEND_TIMEOUT = 30  # for a notification or a response, which does have someone waiting
MAX_SENDERS = 64
MAX_WAITING = 100_000


class Notices:
    """A queue of such requests. Each has a short deadline, and its failure troubles no call."""

    def __init__(
        self, http: HttpClient, nursery: trio.Nursery, url: httpx.URL | None = None
    ) -> None:
        self._url = url
        self._http = http
        self._nursery = nursery
        self._waiting: deque[tuple[Mapping[str, str], bytes, float]] = deque(maxlen=MAX_WAITING)
        self._senders = 0
        self._watchers = trio.lowlevel.ParkingLot()

    def post(self, headers: Mapping[str, str], body: bytes, not_before: float = -math.inf) -> None:
        self._waiting.append((headers, body, not_before))
        if self._senders < MAX_SENDERS and not self._nursery.cancel_scope.cancel_called:
            self._senders += 1
            self._nursery.start_soon(self._send_waiting)

    async def wait_sent(self) -> None:
        while self._senders:
            await self._watchers.park()

    @trio.lowlevel.enable_ki_protection
    async def _send_waiting(self) -> None:
        try:
            while self._waiting:
                headers, body, not_before = self._waiting.popleft()
                if not_before > trio.current_time():
                    await trio.sleep_until(not_before)
                await self.send("POST", headers, body)
        finally:
            self._senders -= 1
            self._watchers.unpark_all()

    async def send(self, method: str, headers: Mapping[str, str], body: bytes = b"") -> None:
        def start_clock() -> None:  # not sooner, or a slow dial would lose the notice
            scope.deadline = trio.current_time() + NOTICE_TIMEOUT

        with trio.move_on_after(SEND_TIMEOUT) as scope:
            try:
                reply = await self._http.send(
                    method, headers, body, url=self._url, on_sending=start_clock, background=True
                )
                reply.finish()
            except McpError as error:
                log.debug("a %s in the background failed: %s", method, error)

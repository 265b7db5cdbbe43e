"""What a host reports about its servers."""

from collections import deque
from typing import Literal, Self

import attrs
import trio

from .._errors import McpError

MAX_UNREAD_CHANGES = 10_000

State = Literal[
    "idle", "starting", "ready", "restarting", "failed", "disabled", "stopping", "stopped"
]


@attrs.frozen(kw_only=True)
class ServerStatus:
    """A snapshot of one of a host's servers.

    Attributes:
        name: Its name in the host.
        state: ``"idle"`` (waiting for its first use), ``"starting"``, ``"ready"``,
            ``"restarting"``, ``"failed"``, ``"disabled"``, ``"stopping"`` or ``"stopped"``.
        pid: The process id of a live child, or ``None``.
        uptime: The seconds for which it has been ready; 0 if it is not.
        restarts: How often it has been started again, with success or without.
        last_error: Its latest failure, even if it has recovered since.
        stderr: The end of what the newest child wrote to standard error.
        catalogue_version: Goes up when what it offers may have changed: list it again.
    """

    name: str
    state: State
    pid: int | None
    uptime: float
    restarts: int
    last_error: McpError | None
    stderr: str = attrs.field(repr=False)
    catalogue_version: int


class StatusQueue:
    """One reader's queue of snapshots. The host never waits for the reader."""

    def __init__(self) -> None:
        self._unread: deque[ServerStatus] = deque()
        self._readers = trio.lowlevel.ParkingLot()
        self._limit = MAX_UNREAD_CHANGES
        self._ended = False

    def _add(self, status: ServerStatus) -> None:
        self._unread.append(status)
        if len(self._unread) > self._limit:
            latest = {each.name: each for each in self._unread}
            self._unread = deque(latest.values())
            self._limit = len(latest) + MAX_UNREAD_CHANGES
        self._readers.unpark_all()

    def _take_all(self) -> list[ServerStatus]:
        unread, self._unread = self._unread, deque()
        return list(unread)

    def _end(self) -> None:
        self._ended = True
        self._readers.unpark_all()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ServerStatus:
        await trio.lowlevel.checkpoint()
        while not self._unread:
            if self._ended:
                raise StopAsyncIteration
            await self._readers.park()
        return self._unread.popleft()

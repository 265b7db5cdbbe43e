"""The handle by which applications hold a task."""

from collections.abc import Awaitable, Callable

import trio

from ... import types
from ..._client.calls import complete
from ..._client.session import OnProgress
from ..._errors import check_callback, check_type
from ..._wire.jsonrpc import Json
from .client import TaskClient


class Task:
    """A handle to a tool call that runs at its server, from `Client.start_task` or `Client.task`.

    The task belongs to the server, and goes on when the client's block has ended. Cancelling one of
    these methods ends only its wait. They raise what every request does; see `Client`. For an id
    that the server does not know, or has forgotten, that is a `RemoteError`.

    Attributes:
        id: The task's id, which another client of the same identity can pass to `Client.task`.
            It is ``None`` if the server made no task, and answered with the result instead.
        server: In a host, the name of the task's server. Otherwise ``None``.
    """

    def __init__(
        self,
        connect: Callable[[], Awaitable[TaskClient]],
        task_id: str | None,
        *,
        server: str | None = None,
        tool: str | None = None,
        result: Json | None = None,
    ) -> None:
        if result is None:
            check_type("a task's id", task_id, str, "a string")
        self.id = task_id
        self.server = server
        self._connect = connect
        self._tool = tool
        self._result = result

    def __repr__(self) -> str:
        return f"<mcp_trio.Task {self.id!r}>"

    async def status(self) -> types.TaskStatus:
        """Ask the server how the task is doing."""
        if self.id is None:
            await trio.lowlevel.checkpoint()
            return types.TaskStatus(task_id="", status="completed", result=self._result)
        return await (await self._connect()).get(self.id)

    async def result(self, *, on_progress: OnProgress | None = None) -> types.CallToolResult:
        """Wait for the task's end, answering its questions, and return what the tool returned.

        It may take longer than ``request_timeout``, which limits how long the server may be away.

        Args:
            on_progress: Gets a `types.Progress` each time that the task has something new to say.

        Raises:
            RemoteError: The task failed, with the error that a plain call would have raised.
            TaskCancelledError: It was cancelled.
        """
        check_callback("on_progress", on_progress)
        if self.id is None:
            assert self._result is not None
            await trio.lowlevel.checkpoint()
            result = self._result
        else:
            result = await (await self._connect()).wait(self.id, self._tool, on_progress)
        return complete(types.CallToolResult, result, "tools/call")

    async def cancel(self) -> None:
        """Ask the server to stop the task. It is no error if the task has ended already."""
        if self.id is None:
            await trio.lowlevel.checkpoint()
        else:
            await (await self._connect()).cancel(self.id)

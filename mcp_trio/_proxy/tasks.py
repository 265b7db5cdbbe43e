"""The tasks that an upstream server has given out, in either era, and whose they are."""

import attrs
import trio

from .._rpc.connection import ServerCall
from .._rpc.identity import principal
from .._wire.jsonrpc import Json, meta_of
from .downstream import is_stateless
from .flights import Flight

MAX_TASKS = 10_000
#: Seconds for which a task may keep an unused server running, whatever its own time to live is.
MAX_LIFE = 86_400

_RELATED_TASK = "io.modelcontextprotocol/related-task"
_FINAL = ("completed", "failed", "cancelled")


def owner_of(call: ServerCall) -> object:
    """Return what two requests have in common if they may see each other's tasks."""
    if call.identity is not None or is_stateless(call):
        return tuple(principal(call.identity))
    return call.connection


def task_named_in(params: Json) -> str | None:
    related = meta_of(params).get(_RELATED_TASK)
    task_id = (related if isinstance(related, dict) else params).get("taskId")
    return task_id if isinstance(task_id, str) else None


@attrs.define
class TaskRecord:
    """One task, with the request that began it."""

    flight: Flight
    owner: object
    expires: float
    #: Whether its owner has been told that it is over.
    is_collected: bool = False


class TaskTable:
    """The tasks of one upstream server by id. If there are too many, the oldest is forgotten."""

    def __init__(self) -> None:
        self.records: dict[str, TaskRecord] = {}
        #: On 2025-11-25, a request's progress goes on for as long as its task does.
        self.by_token: dict[object, Flight] = {}

    def open(self) -> list[TaskRecord]:
        now = trio.current_time()
        return [r for r in self.records.values() if not r.is_collected and r.expires > now]

    def is_owner(self, call: ServerCall, task_id: object) -> bool:
        record = self.records.get(task_id) if isinstance(task_id, str) else None
        return record is not None and record.owner == owner_of(call)

    def note(self, flight: Flight, params: Json, result: Json) -> None:
        """Learn from a result that a task has begun, or that it is over."""
        method = flight.call.method
        if method.startswith("tasks/"):
            record = self.records.get(str(params.get("taskId")))
            if record is not None and (method == "tasks/result" or result.get("status") in _FINAL):
                record.is_collected = True
                self.by_token.pop(record.flight.token, None)
            return
        task = result if result.get("resultType") == "task" else result.get("task")
        if not isinstance(task, dict) or not isinstance(task_id := task.get("taskId"), str):
            return
        ttl = task.get("ttlMs", task.get("ttl"))
        life = min(ttl, MAX_LIFE * 1000) / 1000 if isinstance(ttl, int | float) else MAX_LIFE
        self.records[task_id] = TaskRecord(
            flight, owner_of(flight.call), trio.current_time() + life
        )
        if flight.token is not None:
            self.by_token[flight.token] = flight
        if len(self.records) > MAX_TASKS:
            self.by_token.pop(self.records.pop(next(iter(self.records))).flight.token, None)

"""The state of a tool call that outlives its request."""

from typing import Any, Literal

from ._model import Model, model


@model
class TaskStatus(Model):
    """A task, as its server saw it at one moment.

    Attributes:
        task_id: The task's id.
        status: ``"working"`` or ``"input_required"`` until it ends. A tool's own failure is
            ``"completed"``, with ``isError`` in the result.
        status_message: What it is doing, or why it ended, for people.
        created_at: When it began, in ISO 8601.
        last_updated_at: When it last changed, likewise.
        ttl_ms: For how long after its creation the server keeps it; ``None`` for no limit.
        poll_interval_ms: How long the server wants us to wait before we ask again.
        input_requests: The questions that wait for an answer, by key.
        result: The tool's result as plain JSON, once it has completed. A server of 2025-11-25
            leaves this and ``error`` out.
        error: The JSON-RPC error, once it has failed.
    """

    task_id: str
    status: Literal["working", "input_required", "completed", "failed", "cancelled"]
    status_message: str | None = None
    created_at: str | None = None
    last_updated_at: str | None = None
    ttl_ms: float | None = None
    poll_interval_ms: float | None = None
    input_requests: dict[str, Any] | None = None
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None

    @property
    def done(self) -> bool:
        """Whether it has ended, after which its status never changes."""
        return self.status in ("completed", "failed", "cancelled")

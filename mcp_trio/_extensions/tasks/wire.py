"""What both sides of the tasks extension know of its messages."""

from typing import Any

from ..._wire.jsonrpc import Json
from ..._wire.methods import TASKS
from ...types._model import Model, model

#: Our own entry in a task's ``_meta``, since the extension has no place for figures of progress.
PROGRESS_KEY = "mcp-trio/progress"


def has_tasks(capabilities: object) -> bool:
    """Return whether a peer's capabilities, as plain JSON, declare the extension."""
    extensions = capabilities.get("extensions") if isinstance(capabilities, dict) else None
    return isinstance(extensions, dict) and isinstance(extensions.get(TASKS), dict)


def needed_capabilities() -> Json:
    return {"extensions": {TASKS: {}}}


@model
class TaskParams(Model):
    """The params of ``tasks/get`` and ``tasks/cancel``."""

    task_id: str


@model
class UpdateParams(TaskParams):
    """The params of ``tasks/update``."""

    input_responses: dict[str, Any]

"""What a listener asks for, and the events that it gets."""

from ._model import Model, model
from ._tasks import TaskStatus


@model
class SubscriptionFilter(Model):
    """The kinds of change that a listener asked for, or that the server agreed to."""

    tools_list_changed: bool | None = None
    prompts_list_changed: bool | None = None
    resources_list_changed: bool | None = None
    resource_subscriptions: list[str] | None = None
    task_ids: list[str] | None = None


@model
class ToolsListChanged(Model):
    """The server's tools have changed."""


@model
class PromptsListChanged(Model):
    """The server's prompts have changed."""


@model
class ResourcesListChanged(Model):
    """The server's list of resources has changed."""


@model
class ResourceUpdated(Model):
    """A watched resource, or a part of one, has changed."""

    uri: str


@model
class EventsMissed(Model):
    """The stream was broken and is back, or the listener fell behind. Read everything again."""


Event = (
    ToolsListChanged
    | PromptsListChanged
    | ResourcesListChanged
    | ResourceUpdated
    | TaskStatus
    | EventsMissed
)

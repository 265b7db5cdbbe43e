"""Clients and hosts for synchronous programs, with the same methods and the same guarantee."""

from ._client import Client, Subscription
from ._host import Host
from ._opening import Handler, open_client, open_host
from ._task import Task

__all__ = ["Client", "Handler", "Host", "Subscription", "Task", "open_client", "open_host"]

"""Clients and hosts for programs on asyncio, with the same methods and the same guarantee."""

from ._client import Client, Subscription
from ._host import Host
from ._opening import open_client, open_host
from ._task import Task

__all__ = ["Client", "Host", "Subscription", "Task", "open_client", "open_host"]

"""Clients and hosts for programs on asyncio, with the same methods and the same guarantee."""

from ._client import Client, Subscription
from ._host import Host
from ._opening import open_client, open_host

__all__ = ["Client", "Host", "Subscription", "open_client", "open_host"]

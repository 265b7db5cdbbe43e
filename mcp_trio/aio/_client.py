"""The client that programs on asyncio hold."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Self

import trio

from .. import types
from .._client.client import Client as TrioClient
from .._client.listening import Subscription as TrioSubscription
from .._doors import ClientBase, SubscriptionBase
from .._errors import ConnectionLostError
from ._door import AsyncioDoor
from ._forwarding import forward


class Subscription(SubscriptionBase):
    """The events of one `Client.listen` block; use it in ``async for``.

    It ends as `mcp_trio.Subscription` does. Cancelling the wait for an event loses none.
    """

    def __init__(self, door: AsyncioDoor, subscription: TrioSubscription) -> None:
        super().__init__(subscription)
        self._door = door

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> types.Event:
        return await self._door.read(self._reader)


class Client(ClientBase):
    """A handle to one server, from `open_client`. Any task may use it, and many at once.

    It has the methods, values and errors of `mcp_trio.Client`. Cancelling the task that awaits a
    method aborts its request at the server.
    """

    def __init__(self, door: AsyncioDoor, client: TrioClient) -> None:
        super().__init__(door, client)
        self._door = door

    list_tools = forward(TrioClient.list_tools)
    call_tool = forward(TrioClient.call_tool)
    list_resources = forward(TrioClient.list_resources)
    list_resource_templates = forward(TrioClient.list_resource_templates)
    read_resource = forward(TrioClient.read_resource)
    list_prompts = forward(TrioClient.list_prompts)
    get_prompt = forward(TrioClient.get_prompt)
    complete = forward(TrioClient.complete)
    ping = forward(TrioClient.ping)
    request = forward(TrioClient.request)
    notify = forward(TrioClient.notify)

    def listen(
        self,
        *,
        tools_list_changed: bool = False,
        prompts_list_changed: bool = False,
        resources_list_changed: bool = False,
        resource_subscriptions: Iterable[str] = (),
    ) -> AbstractAsyncContextManager[Subscription]:
        """Hear of changes, for as long as the block lasts. See `mcp_trio.Client.listen`."""
        make = self._door.invoke(
            self._inner.listen,
            tools_list_changed=tools_list_changed,
            prompts_list_changed=prompts_list_changed,
            resources_list_changed=resources_list_changed,
            resource_subscriptions=resource_subscriptions,
        )
        return self._door.inner_block(make, partial(Subscription, self._door))

    async def wait_closed(self) -> ConnectionLostError | None:
        """Wait until the connection is gone for good, and all that it held is released.

        Returns why it was lost, or ``None`` if its block ended. Cancelling this changes nothing.
        """
        try:
            return await self._door.run(self._inner.wait_closed)
        except trio.ClosedResourceError:
            return None

"""The host that applications hold."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import trio

from .. import types
from .._client.client import Client
from .._client.session import OnProgress
from .._errors import ConnectionLostError
from .._extensions.tasks.client import TaskClient
from .._extensions.tasks.handle import Task
from .._scopes.blocks import async_block
from .._text import excerpt
from .._transports.client.opening import Target
from . import lookup
from .display import clip
from .entry import ServerConfig
from .managed_server import ManagedServer
from .server_table import Servers, ServerTable, as_config
from .status import ServerStatus, StatusQueue


class Host:
    """A handle to many named servers, from `open_host`. Any task may use it, and many at once.

    `add`, `remove`, `restart` and `reload` take effect at once or not at all: cancelling one ends
    only the wait for its outcome. Cancelling a call aborts it at its server.

    Every method but `status` raises `trio.ClosedResourceError` once the host's block has ended.
    """

    def __init__(self, table: ServerTable) -> None:
        self._table = table

    def __repr__(self) -> str:
        return f"<mcp_trio.Host of {list(self._table.servers)}>"

    async def add(self, name: str, server: Target | ServerConfig) -> None:
        """Add a server, without waiting for it to be ready.

        Raises:
            ValueError: The name is in use.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        self._table.add(name, as_config(name, server))
        await trio.lowlevel.cancel_shielded_checkpoint()

    @trio.lowlevel.enable_ki_protection
    async def remove(self, name: str) -> None:
        """Stop a server, and return once it is reaped. It is no error if there is none."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._table.remove(name)
        for managed in [each for each in self._table.stopping if each.name == name]:
            await managed.stopped.wait()
        await trio.lowlevel.cancel_shielded_checkpoint()

    async def restart(self, name: str) -> None:
        """Stop a server and start it again, even one that has failed; return once it is ready.

        Calls in flight fail, new ones wait, and its `Client` stays valid. Raises as `client` does.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        self._table.named(name).restart()
        await self.client(name)

    @trio.lowlevel.enable_ki_protection
    async def reload(self, servers: Servers) -> None:
        """Make these the host's servers, and return once those that had to stop are reaped.

        A server whose target changed is restarted, and its `Client` stays valid. New timeouts and
        tool lists need no restart. A server that did not change is not touched.

        Raises:
            TypeError, ValueError: A name or a target is unusable.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        self._table.replace_all(servers)
        staying, stopping = list(self._table.servers.values()), list(self._table.stopping)
        for managed in staying:
            await managed.wait_for_old_generation()
        for managed in stopping:
            await managed.stopped.wait()
        await trio.lowlevel.cancel_shielded_checkpoint()

    async def client(self, name: str) -> Client:
        """Wait until a server is ready, and return its client, valid until it is removed.

        A network server that has failed is tried once more. Cancelling this ends only the wait.

        Raises:
            NotFoundError: There is no such server, or it was removed meanwhile.
            ConfigError: It is disabled, or its entry has an error.
            ConnectError: It could not be started; likewise `AuthError`.
            ConnectionLostError: It ran, and an attempt to bring it back has failed.
        """
        _, client = await lookup.ready(self._table, lambda: self._table.named(name))
        return client

    def status(self) -> dict[str, ServerStatus]:
        """Return a snapshot of each server, by name."""
        return {name: managed.status() for name, managed in self._table.visible().items()}

    @async_block
    async def watch(self) -> AsyncIterator[AsyncIterator[ServerStatus]]:
        """Get each server's present status and then every change, for as long as the block lasts.

        The loop ends when the host has closed. Cancelling the wait for a change loses none. A
        reader that falls 10,000 behind skips to each server's latest.
        """
        await trio.lowlevel.checkpoint()
        self._table.check_open()
        changes = StatusQueue()
        for status in self.status().values():
            changes._add(status)
        self._table.watchers.add(changes)
        try:
            yield changes
        finally:
            self._table.watchers.discard(changes)
            changes._end()

    async def list_tools(self, *, wait: float | None = None) -> list[types.Tool]:
        """Return the allowed tools of every server that is ready, named ``server__tool``.

        Each has ``meta["mcp-trio/server"]``, and its own name in ``meta["mcp-trio/name"]``. No
        server's failure is raised here: see `status`. Cancelling this ends only the wait, since
        the requests are the host's, and shared.

        Args:
            wait: Seconds to wait for servers that are starting or slow to answer. By default, a
                straggler gets 5 s from when the last other server became ready, and 5 s to
                answer. After that its previous list is used, if it has one.
        """
        return await lookup.list_all(self._table, types.Tool, wait)

    async def list_prompts(self, *, wait: float | None = None) -> list[types.Prompt]:
        """Return the prompts of every server, named ``server__prompt``. See `list_tools`."""
        return await lookup.list_all(self._table, types.Prompt, wait)

    async def list_resources(self, *, wait: float | None = None) -> list[types.Resource]:
        """Return the resources of every server, with names and URIs unchanged. See `list_tools`."""
        return await lookup.list_all(self._table, types.Resource, wait)

    async def list_resource_templates(
        self, *, wait: float | None = None
    ) -> list[types.ResourceTemplate]:
        """Return the resource templates of every server. See `list_resources`."""
        return await lookup.list_all(self._table, types.ResourceTemplate, wait)

    def instructions(self) -> dict[str, str]:
        """Return the instructions of the servers that are ready and have any, clipped, by name."""
        self._table.check_open()
        limit = self._table.settings.max_description_length
        return {
            name: clip(text, limit)
            for name, managed in self._table.servers.items()
            if managed.catalogue and (text := managed.catalogue.session.instructions)
        }

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> types.CallToolResult:
        """Call a tool by its name in the catalogue, waiting for its server alone.

        It takes and raises what `Client.call_tool` does, and raises what `client` does.

        Raises:
            NotFoundError: No server lists the tool.
            ConfigError: The server's settings rule the tool out.
        """
        managed, client, tool = await lookup.find(self._table, types.Tool, name)
        with self._using(managed):
            return await client.call_tool(tool, arguments, on_progress=on_progress, meta=meta)

    async def start_task(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        meta: Mapping[str, Any] | None = None,
    ) -> Task:
        """Do as `Client.start_task`, for a tool's name in the catalogue. See `call_tool`."""
        managed, client, tool = await lookup.find(self._table, types.Tool, name)
        with self._using(managed):
            task = await client.start_task(tool, arguments, meta=meta)
        task.server, task._connect = managed.name, partial(self._task_client, managed.name)
        return task

    def task(self, task_id: str, *, server: str) -> Task:
        """Return a handle to a task of that server. Its methods also raise what `client` does."""
        self._table.check_open()
        return Task(partial(self._task_client, server), task_id, server=server)

    async def _task_client(self, server: str) -> TaskClient:
        return (await self.client(server))._tasks

    async def get_prompt(
        self,
        name: str,
        arguments: Mapping[str, str] | None = None,
        *,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> types.GetPromptResult:
        """Fill in a prompt by its name in the catalogue. See `call_tool`."""
        managed, client, prompt = await lookup.find(self._table, types.Prompt, name)
        with self._using(managed):
            return await client.get_prompt(prompt, arguments, on_progress=on_progress, meta=meta)

    async def read_resource(
        self,
        uri: str,
        *,
        server: str | None = None,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> types.ReadResourceResult:
        """Read a resource from ``server``, or else from the one that lists it or its template.

        Raises:
            NotFoundError: No server does so, or several do. Otherwise, see `call_tool`.
        """
        name = await lookup.server_of(self._table, uri) if server is None else server
        managed, client = await lookup.ready(self._table, lambda: self._table.named(name))
        with self._using(managed):
            return await client.read_resource(uri, on_progress=on_progress, meta=meta)

    @contextmanager
    def _using(self, managed: ManagedServer) -> Iterator[None]:
        """Report a server's removal by another task as a lost connection, not as a misuse."""
        try:
            yield
        except trio.ClosedResourceError:
            if self._table.closed or self._table.servers.get(managed.name) is managed:
                raise
            raise ConnectionLostError(f"the server '{excerpt(managed.name)}' was removed") from None

"""Which servers a host has.

Each change is one synchronous step, so no order of calls and no cancellation can leave it half
done. A server starts only after those that it replaces have stopped.
"""

import contextvars
from collections.abc import Mapping
from typing import Any

import trio

from .._text import excerpt
from .._transports.client.opening import Target
from .entry import ServerConfig
from .errors import NotFoundError
from .managed_server import LiveServer, ManagedServer, Settings
from .names import SEPARATOR, prefix_for
from .status import StatusQueue

#: mypy infers the second for a variable that holds targets of several classes.
Servers = Mapping[str, Target | ServerConfig] | dict[str, object]


def as_config(name: str, server: Any) -> ServerConfig:
    if not isinstance(name, str):
        raise TypeError(f"a server's name is a string, not {type(name).__name__}")
    if isinstance(server, Mapping):
        raise TypeError(
            f"the server {name!r} is a mapping; give a target such as Stdio(command, args),"
            " or read a config file with load_config(path)"
        )
    return server if isinstance(server, ServerConfig) else ServerConfig(server)


class ServerTable:
    """A host's servers by name, and those that have been removed but are still stopping."""

    def __init__(self, nursery: trio.Nursery, settings: Settings) -> None:
        self.settings = settings
        self.servers: dict[str, ManagedServer] = {}
        #: Removed, but not yet stopped; oldest first.
        self.stopping: list[ManagedServer] = []
        self.watchers: set[StatusQueue] = set()
        self.changed = trio.lowlevel.ParkingLot()
        self.closed = False
        self._nursery = nursery
        self._context = contextvars.copy_context()

    def check_open(self) -> None:
        if self.closed:
            raise trio.ClosedResourceError("this host's `async with` block has ended")

    def named(self, name: str) -> ManagedServer:
        self.check_open()
        if (managed := self.servers.get(name)) is None:
            raise NotFoundError(f"there is no server '{excerpt(str(name))}'; {self._known()}")
        return managed

    def owner_of(self, qualified: str) -> ManagedServer:
        self.check_open()
        prefix, separator, _ = qualified.partition(SEPARATOR)
        for managed in self.servers.values():
            if separator and managed.prefix == prefix:
                return managed
        starts = ", ".join(f"{managed.prefix}{SEPARATOR}" for managed in self.servers.values())
        known = f"the names here begin with {excerpt(starts, 1000)}" if starts else self._known()
        raise NotFoundError(f"'{excerpt(qualified)}' is no server's SERVER__NAME; {known}")

    def _known(self) -> str:
        return f"the host has {excerpt(', '.join(self.servers), 1000) or 'none'}"

    def visible(self) -> dict[str, ManagedServer]:
        """Return the newest server of each name."""
        return {managed.name: managed for managed in self.stopping} | self.servers

    def _publish(self, managed: ManagedServer) -> None:
        self.changed.unpark_all()
        if (
            self.watchers
            and (self.servers.get(managed.name) or self.visible().get(managed.name)) is managed
        ):
            status = managed.status()
            for watcher in self.watchers:
                watcher._add(status)
        if managed.stopped.is_set() and managed in self.stopping:
            self.stopping.remove(managed)

    def _check_prefixes(self, names: list[str]) -> None:
        owners: dict[str, str] = {}
        for name in names:
            owner = owners.setdefault(prefix_for(name, self.settings.max_name_length), name)
            if owner != name:
                raise ValueError(
                    f"the servers {owner!r} and {name!r} would share their tools' names"
                )

    @trio.lowlevel.enable_ki_protection
    def add(self, name: str, config: ServerConfig) -> None:
        self.check_open()
        if name in self.servers:
            raise ValueError(f"there is a server {name!r} already")
        self._check_prefixes([*self.servers, name])
        self._insert(name, config)

    def _insert(self, name: str, config: ServerConfig) -> None:
        kind = LiveServer if config._why_unusable() is None else ManagedServer
        self.servers[name] = managed = kind(name, config, self.settings, self._publish)
        # A renamed server is the same server, and may hold the same locks.
        before = [
            m.stopped for m in self.stopping if m.name == name or m.config.target == config.target
        ]
        # Whoever adds a server lends it no context variables.
        self._context.run(self._nursery.start_soon, managed.run, before)
        if not self.settings.lazy:
            managed.start()
        managed.publish_status()

    @trio.lowlevel.enable_ki_protection
    def remove(self, name: str) -> None:
        self.check_open()
        if (managed := self.servers.pop(name, None)) is not None and not managed.stopped.is_set():
            self.stopping.append(managed)
            managed.stop()

    @trio.lowlevel.enable_ki_protection
    def replace_all(self, servers: Servers) -> None:
        self.check_open()
        if not isinstance(servers, Mapping):
            raise TypeError(
                "servers is a mapping of names to targets, such as load_config(path),"
                f" not {type(servers).__name__}"
            )
        configs = {name: as_config(name, server) for name, server in servers.items()}
        self._check_prefixes(list(configs))
        for name, managed in list(self.servers.items()):
            if name not in configs or not managed.reconfigure(configs[name]):
                self.remove(name)
        for name, config in configs.items():
            if name not in self.servers:
                self._insert(name, config)
        self.servers = {name: self.servers[name] for name in configs}

    @trio.lowlevel.enable_ki_protection
    def close(self) -> list[trio.Event]:
        """Tell every server to stop, all at once, and return what to wait for."""
        self.closed = True
        for managed in self.servers.values():
            managed.stop()
        return [managed.stopped for managed in (*self.stopping, *self.servers.values())]

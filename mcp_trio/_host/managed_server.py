"""One named server of a host. Its task alone opens and closes things; others only ask it to."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import attrs
import trio

from .. import types
from .._client.client import Client
from .._client.options import Options
from .._client.supervisor import Supervisor
from .._errors import AuthError, McpError
from .._log import log
from .._scopes.nurseries import open_scope
from .._text import excerpt
from .._transports.client.opening import is_local
from .catalogue import Catalogue
from .entry import ServerConfig
from .names import prefix_for
from .status import ServerStatus, State
from .tool_filter import ToolFilter

_FLAPPING_WINDOW = 60  # seconds


@attrs.frozen(kw_only=True)
class Settings:
    """The settings that all of a host's servers share."""

    options: Options
    #: The ``on_*`` options of `open_client`, each taking a server's name first.
    callbacks: dict[str, Callable[..., Any]]
    lazy: bool
    max_name_length: int
    max_description_length: int | None

    def options_for(self, name: str, config: ServerConfig, tool_filter: ToolFilter) -> Options:
        named: dict[str, Any] = {key: partial(f, name) for key, f in self.callbacks.items()}
        callbacks = attrs.evolve(self.options.callbacks, **named)
        return attrs.evolve(
            self.options,
            name=name,
            callbacks=callbacks,
            middleware=(*self.options.middleware, tool_filter),
            **config._timeouts(),
        )


class ManagedServer:
    """One of a host's servers.

    This base class is never run, and stands for one that is disabled or whose entry has an error.
    """

    def __init__(
        self,
        name: str,
        config: ServerConfig,
        settings: Settings,
        publish: Callable[["ManagedServer"], None],
    ) -> None:
        self.name = name
        self.config = config
        self.tool_filter = ToolFilter(config)
        self.prefix = prefix_for(name, settings.max_name_length)
        self.is_stopping = False
        #: Set once all that it and its predecessors held is released.
        self.stopped = trio.Event()
        self.catalogue: Catalogue | None = None
        #: When it last became ready, or began to be waited for.
        self.since = trio.current_time()
        #: Whether it has been lost twice in quick succession, so that no listing waits for it.
        self.is_flapping = False
        self._settings = settings
        self._publish = publish
        self._published: object = None
        self._is_logged = False
        self._catalogue_version = 0
        self._wanted = trio.Event()
        self.last_error: McpError | None = None if config.disabled else config._why_unusable()

    @property
    def state(self) -> State:
        if self.is_stopping:
            return "stopped" if self.stopped.is_set() else "stopping"
        return "disabled" if self.config.disabled else "failed"

    def status(self) -> ServerStatus:
        return ServerStatus(
            name=self.name,
            state=self.state,
            pid=None,
            uptime=0.0,
            restarts=0,
            last_error=self.last_error,
            stderr="",
            catalogue_version=self._catalogue_version,
        )

    def publish_status(self) -> None:
        summary = (self.state, self.last_error, self._catalogue_version)
        if summary != self._published:
            self._published = summary
            self._log_failure()
            self._publish(self)

    def _log_failure(self) -> None:
        """Log each outage once, since a listing leaves a failed server out without a word."""
        if self.state == "ready":
            self._is_logged = False
        elif self.state == "failed" and self.last_error is not None and not self._is_logged:
            self._is_logged = True
            reason = str(self.last_error).partition("\n")[0]  # a child's stderr may hold secrets
            log.warning("the server '%s' has failed: %s", excerpt(self.name), reason)

    @trio.lowlevel.enable_ki_protection
    async def run(self, predecessors: list[trio.Event]) -> None:
        try:
            # The wait is shielded, since `stopped` also stands for them. They are cancelled too.
            with trio.CancelScope(shield=True):
                while predecessors:
                    await predecessors.pop().wait()
            await self._serve()
        finally:
            self.stop()
            self.stopped.set()
            self.publish_status()

    async def _serve(self) -> None:
        await self._wanted.wait()

    def stop(self) -> None:
        self.is_stopping = True
        self._wanted.set()
        self.publish_status()

    def start(self) -> None:
        """Start the server, if it is waiting for its first use."""

    def restart(self) -> None:
        """Stop the server, and start it again."""

    def try_again(self, *, urgent: bool) -> None:
        """Retry a failed network server, which may come up at any time and costs no process."""

    def reconfigure(self, config: ServerConfig) -> bool:
        """Take new settings if that is possible without being replaced."""
        return config == self.config

    async def wait_for_old_generation(self) -> None:
        """Wait until the connection that `restart` has replaced is gone."""

    async def client(self) -> Client:
        await trio.lowlevel.checkpoint()
        error = self.config._why_unusable(self.name)
        assert error is not None
        raise error


class LiveServer(ManagedServer):
    """A server that runs. Its `Supervisor` does the restarting, and outlasts each generation."""

    def __init__(
        self,
        name: str,
        config: ServerConfig,
        settings: Settings,
        publish: Callable[[ManagedServer], None],
    ) -> None:
        super().__init__(name, config, settings, publish)
        self._target = config._prepare()
        options = settings.options_for(name, config, self.tool_filter)
        self._supervisor = Supervisor(self._target, options, on_change=self._on_supervisor_change)
        self._client = Client(self._supervisor)
        self._nursery: trio.Nursery | None = None
        self._lost_at = -math.inf
        self._old_generation_gone: trio.Event | None = None

    @property
    def state(self) -> State:
        if self.stopped.is_set():
            return "stopped"
        return self._supervisor.health().state if self._wanted.is_set() else "idle"

    def status(self) -> ServerStatus:
        health = self._supervisor.health()
        return attrs.evolve(
            super().status(),
            pid=health.pid,
            uptime=health.uptime,
            restarts=max(0, health.attempts - 1),
            stderr=health.child.stderr_tail if health.child else "",
        )

    async def _serve(self) -> None:
        await self._wanted.wait()
        async with open_scope() as self._nursery:
            await self._supervisor.run(restartable=True)

    def _on_supervisor_change(self) -> None:
        """Bring the catalogue and the status in line with the supervisor, and tell the host."""
        health = self._supervisor.health()
        if (session := health.session) is not (self.catalogue and self.catalogue.session):
            self.catalogue = None
            self._catalogue_version += 1
            self.since = trio.current_time()
            if session is not None:
                assert self._nursery is not None
                limit = self._settings.max_name_length
                self.catalogue = Catalogue(
                    self._client, session, self.prefix, limit, self._on_catalogue_change
                )
                self._nursery.start_soon(self.catalogue.run)
        if health.failure not in (None, self.last_error) and health.state != "stopping":
            self.last_error = health.failure
            self.is_flapping = trio.current_time() < self._lost_at + _FLAPPING_WINDOW
            self._lost_at = trio.current_time()
        self.publish_status()

    def _on_catalogue_change(self, error: McpError | None) -> None:
        if error is None:
            self._catalogue_version += 1
        else:
            log.warning("could not list the server '%s': %s", excerpt(self.name), error)
            self.last_error = error
        self._on_supervisor_change()

    def stop(self) -> None:
        self.is_stopping = True
        self._wanted.set()
        self._supervisor.close()

    @trio.lowlevel.enable_ki_protection
    def start(self) -> None:
        if not self._wanted.is_set():
            self._wanted.set()
            self.since = trio.current_time()
            self._on_supervisor_change()

    def restart(self) -> None:
        self.since = trio.current_time()
        self.is_flapping, self._lost_at = False, -math.inf
        self._old_generation_gone = self._supervisor.restart()
        self.start()

    def try_again(self, *, urgent: bool) -> None:
        policy = self._settings.options.reconnect
        if policy is None or is_local(self._target) or self.state != "failed":
            return
        is_due = urgent or trio.current_time() >= self._lost_at + policy.max_delay
        would_repeat_login = isinstance(self._supervisor.health().failure, AuthError)
        if is_due and not would_repeat_login:
            # `since` stays as it is, so that by default no listing waits for it.
            self._supervisor.restart()

    def reconfigure(self, config: ServerConfig) -> bool:
        if config._why_unusable() is not None:
            return False
        old, self.config = self.config, config
        self.tool_filter.config = config
        has_new_lists = (config.allow_tools, config.deny_tools) != (old.allow_tools, old.deny_tools)
        if has_new_lists and self.catalogue is not None:
            self.catalogue.lists[types.Tool].clear()
        if config != old:
            has_moved = (config.target, config.oauth) != (old.target, old.oauth)
            needs_restart = has_moved or self.state == "failed"
            if needs_restart:
                self._target = config._prepare()
            options = self._settings.options_for(self.name, config, self.tool_filter)
            self._supervisor.configure(self._target, options)
            self._catalogue_version += 1
            if needs_restart and self.state != "idle":
                self.restart()
            self._on_supervisor_change()
        return True

    async def wait_for_old_generation(self) -> None:
        if self._old_generation_gone is not None:
            await self._old_generation_gone.wait()

    @trio.lowlevel.enable_ki_protection
    async def client(self) -> Client:
        self.start()
        self.try_again(urgent=True)
        await self._supervisor.wait_for_session()
        return self._client

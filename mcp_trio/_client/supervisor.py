"""The owner task of a client: it opens each connection, closes it, and rebuilds a lost one."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from .._errors import AuthError, ConnectError, ConnectionLostError, McpError
from .._log import log
from .._scopes.deadlines import Deadline
from .._scopes.nurseries import open_scope
from .._transports.client.base import Transport
from .._transports.client.opening import Reachable, fallback_for, is_local, open_transport
from .inbox import Inbox
from .negotiate import ProbeKilledServerError, negotiate
from .options import Options, backoff
from .session import Session

CLOSED = "this client is closed: its block has ended, or its host has removed it"


class Supervisor:
    """Only `run` opens or closes anything, so one connection is gone before the next begins."""

    def __init__(self, target: Reachable, options: Options) -> None:
        self.target = target
        self.options = options
        #: The newest session, which may have ended.
        self.session: Session | None = None
        #: The newest transport, whether or not its handshake succeeded.
        self.transport: Transport | None = None
        self.connected_at = 0.0
        self.attempts = 0
        self.connections = 0
        #: Whether a request has succeeded on the newest session.
        self.has_served = False
        #: Why there is no connection, if there is none.
        self.failure: McpError | None = None
        self.closing = False
        #: From `restart` until the old connection is torn down.
        self.restarting = False
        self.given_up = False
        #: Called when any of the above has changed. It must neither wait nor raise.
        self.on_change: Callable[[], None] = lambda: None
        self.finished = trio.Event()
        self._dependents: set[trio.CancelScope] = set()
        self._rebuilding = False
        self._has_connected = False
        self._settled = trio.Event()
        self._demand = trio.Event()
        self._interrupt: Callable[[], None] = lambda: None

    @property
    def live_session(self) -> Session | None:
        session = self.session
        return None if session is None or session.transport.failure else session

    @property
    def _is_between_connections(self) -> bool:
        return self.live_session is None and not (self.closing or self.given_up)

    @property
    def _is_leaving(self) -> bool:
        return self.closing or self.restarting

    @trio.lowlevel.enable_ki_protection
    async def wait_for_session(self, *, urgent: bool = True) -> Session:
        """Wait for the outcome of the next attempt to connect, and raise if it is a failure."""
        if not self._is_between_connections:
            await trio.lowlevel.checkpoint()
        # An attempt that is under way may have missed the server's return.
        outcomes = 2 if urgent and self._rebuilding and not is_local(self.target) else 1
        while self._is_between_connections and (outcomes > 0 or self.failure is None):
            if urgent:
                self._demand.set()
            await self._settled.wait()
            outcomes -= 1
            # A cancellation since the wake-up may be the very reason for a failure.
            await trio.lowlevel.checkpoint_if_cancelled()
        if self.closing:
            raise trio.ClosedResourceError(CLOSED)
        if self.failure is None:
            assert self.session is not None
            return self.session
        error = self.failure
        lost = isinstance(error, ConnectError) and self._has_connected
        raise (ConnectionLostError if lost else type(error))(*error.args) from error.__cause__

    @contextmanager
    def until_finished(self) -> Iterator[None]:
        """Cancel a block in a caller's task once there will be no connection any more."""
        with trio.CancelScope() as scope:
            if self.finished.is_set():
                scope.cancel()
            self._dependents.add(scope)
            try:
                yield
            finally:
                self._dependents.discard(scope)

    def close(self) -> None:
        """Ask for a normal close. Cancel `run` for a hurried one."""
        self.closing = True
        self._interrupt()
        self._settle()

    def restart(self) -> None:
        """Ask a restartable `run` for a normal close and then a fresh start."""
        if not self.closing:
            self.restarting = True
            self.failure, self.given_up, self._has_connected = None, False, False
            self._interrupt()
            self.on_change()

    def _settle(self) -> None:
        self._rebuilding = False
        self._settled.set()
        self._settled = trio.Event()
        self._demand = trio.Event()
        self.on_change()

    @trio.lowlevel.enable_ki_protection
    async def run(self, *, restartable: bool = False) -> None:
        """If ``restartable``, giving up is not the end: it waits for `restart` or `close`."""
        try:
            await (self._keep_available() if restartable else self._keep_connected())
        except BaseException:
            self.closing = True
            raise
        finally:
            self.given_up = True
            self._settle()
            self.finished.set()
            for scope in self._dependents:
                scope.cancel()

    async def _keep_available(self) -> None:
        while not self.closing:
            try:
                await self._keep_connected()
            except Exception as error:  # it must not take down the servers beside this one
                log.exception("could not connect to %r", self.target)
                reason = f"could not connect to {self.target!r}: {type(error).__name__} was raised"
                self.failure = ConnectError(reason)
                self.failure.__cause__ = error
            if not self._is_leaving:
                with trio.CancelScope() as rest:
                    self._interrupt, self.given_up = rest.cancel, True
                    self._settle()
                    await trio.sleep_forever()

    async def _keep_connected(self) -> None:
        policy = self.options.reconnect
        failures = 0
        self.restarting = False
        while not self._is_leaving:
            connections = self.connections
            self.attempts += 1
            self.on_change()
            self._rebuilding = self._has_connected
            await self._connect_and_hold()
            if policy is None or not self._has_connected or self._is_leaving:
                return
            if self.connections == connections:
                self._settle()
            elif trio.current_time() - self.connected_at >= policy.stable_after or (
                self.has_served and not is_local(self.target)
            ):
                failures = 0
            if failures >= policy.attempts:
                log.warning("gave up on %r after %d attempts", self.target, failures)
                return
            # Another try might open a browser, so that is left to somebody who waits for it.
            refused = isinstance(self.failure, AuthError)
            with trio.move_on_after(math.inf if refused else backoff(policy, failures)) as pause:
                self._interrupt = pause.cancel
                # A caller brings the attempt forward, free of charge; but not a child's restart.
                if is_local(self.target):
                    await trio.sleep_forever()
                await self._demand.wait()
            failures += pause.cancelled_caught

    async def _connect_and_hold(self) -> None:
        """Return once a connection has come and gone, or failed to come, and is torn down."""
        deadline = Deadline(self.options.connect_timeout)
        error = await self._attempt(self.target, deadline, may_probe=True)
        if isinstance(error, ProbeKilledServerError):
            error = await self._attempt(self.target, deadline, may_probe=False)
        if error is not None and (fallback := fallback_for(self.target, error)):
            fallback_error = await self._attempt(fallback, deadline, may_probe=False)
            if fallback_error is None or isinstance(fallback_error, AuthError):
                error = fallback_error
        if error is not None and not self._is_leaving:
            self.failure = self._as_connect_error(error)
            log.info("could not connect to %r: %s", self.target, error)

    def _as_connect_error(self, error: McpError) -> McpError:
        if isinstance(error, AuthError | ConnectError):
            return error
        reason, *child = error.args if isinstance(error, ConnectionLostError) else (str(error),)
        failure = ConnectError(f"could not connect to {self.target!r}: {reason}", *child)
        failure.__cause__ = error.__cause__ if child else error
        return failure

    async def _attempt(
        self, target: Reachable, deadline: Deadline, *, may_probe: bool
    ) -> McpError | None:
        """Return None after a connection's whole life, or else why there was none."""
        if self._is_leaving:
            return None
        transport: Transport | None = None
        session: Session | None = None
        error: McpError | None = None
        returncode = None
        try:
            with deadline as scope:
                self._interrupt = scope.cancel
                async with (
                    open_transport(target, self.options.transport_settings()) as transport,
                    open_scope() as nursery,
                ):
                    self.transport = transport
                    inbox = Inbox(transport, self.options, nursery)
                    try:
                        session = await negotiate(
                            Session(transport, inbox, self.options),
                            nursery,
                            may_probe=may_probe and not transport.needs_handshake,
                        )
                        deadline.lift()
                        await trio.lowlevel.checkpoint_if_cancelled()
                    except McpError as failure:
                        error = failure
                    except trio.Cancelled:
                        session = None
                        raise
                    else:
                        await self._hold(session)
                    finally:
                        returncode = transport.child.returncode if transport.child else None
                    if not self._is_leaving:
                        scope.cancel()  # what failed gets no leisurely close
        except McpError as failure:
            return failure
        if session is not None:
            return None
        stderr = transport.child.stderr_tail if transport and transport.child else ""
        if error is None:
            waited = f"connect_timeout ({self.options.connect_timeout:g} s)"
            return ConnectError(f"{target!r} did not answer within {waited}", returncode, stderr)
        if stderr and not isinstance(error, ConnectionLostError):
            refusal = ConnectError(f"could not connect to {target!r}: {error}", returncode, stderr)
            refusal.__cause__ = error
            return refusal
        return error

    async def _hold(self, session: Session) -> None:
        transport = session.transport
        self.session, self.failure, self.has_served = session, None, False
        self.connections += 1
        self._has_connected = True
        self.connected_at = trio.current_time()
        self._interrupt = lambda: transport.end(
            "the client closed the connection" if self.closing else "the server is being restarted"
        )
        self._settle()
        log.info("connected to %r, protocol %s", self.target, session.protocol_version)
        try:
            await transport.ended.wait()
        finally:
            transport.end("the client was cancelled")
            assert transport.failure is not None
            if not self._is_leaving:
                self.failure = transport.failure
            uptime = trio.current_time() - self.connected_at
            # Without the child's stderr, which is many lines and may hold secrets.
            reason = ConnectionLostError(transport.failure.reason, transport.failure.returncode)
            log.info("closed %r after %.3f s: %s", self.target, uptime, reason)
        self.on_change()

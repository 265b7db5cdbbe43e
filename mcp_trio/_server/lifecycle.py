"""The handlers of the methods that concern the connection: greetings, pings and subscriptions."""

from collections.abc import Callable

import attrs
import trio

from .. import types
from .._errors import RemoteError
from .._rpc.call import read_params
from .._rpc.changes import ChangeSubscription
from .._rpc.connection import ServerCall
from .._rpc.identity import seconds_left
from .._rpc.limits import CacheHint, cache_fields
from .._rpc.pipeline import Request
from .._rpc.session import Session
from .._wire import methods, revisions
from .._wire.jsonrpc import INVALID_REQUEST, Json, meta_of
from .context import check_log_level
from .handshake import peer_of
from .router import Router, call_of


@attrs.frozen
class Lifecycle:
    """A server's description of itself, and the handlers that give it out."""

    router: Router
    info: Json
    instructions: str | None
    cache: CacheHint

    def add_routes(self) -> None:
        self.router.add(
            {
                "server/discover": self._discover,
                "initialize": self._initialize,
                "ping": _ping,
                "logging/setLevel": _set_level,
                "resources/subscribe": _subscribe,
                "resources/unsubscribe": _unsubscribe,
                methods.LISTEN: _listen,
            },
            {"logging": {}},
        )

    def _description(self) -> Json:
        advice = {"instructions": self.instructions} if self.instructions else {}
        return {"capabilities": self.router.capabilities, **advice}

    async def _discover(self, request: Request) -> Json:
        versions = {"supportedVersions": revisions.ALL}
        return versions | self._description() | cache_fields(self.cache)

    async def _initialize(self, request: Request) -> Json:
        if (call := call_of(request)).connection.session is not None:
            raise RemoteError(INVALID_REQUEST, "the session is initialized already")
        read_params(methods.InitializeParams, request.params)
        call.peer = peer = peer_of(request.params)  # a middleware may have changed them
        return {"protocolVersion": peer.revision, "serverInfo": self.info} | self._description()


async def _ping(request: Request) -> Json:
    return {}


def _session_of(request: Request) -> Session:
    if (session := call_of(request).connection.session) is None:
        raise RemoteError(INVALID_REQUEST, f"{request.method} needs a session")
    return session


async def _set_level(request: Request) -> Json:
    _session_of(request).peer.log_level = check_log_level(request.params.get("level"))
    return {}


async def _subscribe(request: Request) -> Json:
    _session_of(request).changes.watch(read_params(methods.ResourceParams, request.params).uri)
    return {}


async def _unsubscribe(request: Request) -> Json:
    _session_of(request).changes.unwatch(read_params(methods.ResourceParams, request.params).uri)
    return {}


async def _listen(request: Request) -> Json:
    wanted = read_params(methods.ListenParams, request.params).notifications
    wanted.extra, wanted.meta, wanted.task_ids = {}, None, None
    return await stream_changes(call_of(request), changes_for(wanted), wanted)


def changes_for(wanted: types.SubscriptionFilter) -> ChangeSubscription:
    changes = ChangeSubscription(
        name for name, (field, _) in methods.LIST_CHANGES.items() if getattr(wanted, field)
    )
    for uri in wanted.resource_subscriptions or ():
        changes.watch(uri)
    return changes


async def stream_changes(
    call: ServerCall,
    changes: ChangeSubscription,
    accepted: types.SubscriptionFilter,
    on_acknowledged: Callable[[], object] = lambda: None,
) -> Json:
    """Acknowledge a ``subscriptions/listen``, send its changes, and return its result."""
    agreed = {kind: value for kind, value in accepted.to_wire().items() if value}
    for join in call.on_listen:
        join(changes, agreed)
    tag = {"_meta": {revisions.SUBSCRIPTION_ID: call.id}}
    call.on_drain = changes.close
    with (
        call.running.subscribed(changes),
        call.running.on_drain(changes.close),
        trio.move_on_after(seconds_left(call.identity)),
    ):
        await call.notify(methods.ACKNOWLEDGED, {"notifications": agreed, **tag})
        on_acknowledged()
        while not call.draining and (change := await changes.next()):
            method, params = change
            await call.notify(method, params | {"_meta": meta_of(params) | tag["_meta"]})
    return tag

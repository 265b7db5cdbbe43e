"""The stateless revision: each request says who sends it, and carries its own answers."""

import trio

from .._errors import RemoteError
from .._rpc.call import LOG_LEVELS, Call, Peer, invalid_params, read_params
from .._rpc.changes import ChangeSubscription
from .._rpc.identity import seconds_left
from .._rpc.limits import cache_fields
from .._text import excerpt
from .._wire import methods, revisions
from .._wire.jsonrpc import METHOD_NOT_FOUND, UNSUPPORTED_VERSION, Json, Request, meta_of
from .asking import InputNeeded, seal, unseal
from .router import CAPABILITIES, MAY_ASK, METHODS, Method

LISTEN = "subscriptions/listen"


def is_stateless(request: Request) -> bool:
    return revisions.PROTOCOL_VERSION in meta_of(request.params)


def no_such_method(method: str) -> RemoteError:
    return RemoteError(METHOD_NOT_FOUND, f"no such method: {excerpt(method)}")


def peer_of(request: Request) -> Peer:
    """Raises `RemoteError`."""
    meta = meta_of(request.params)
    revision = meta.get(revisions.PROTOCOL_VERSION)
    if type(revision) is not str:
        raise invalid_params(
            f"_meta needs {revisions.PROTOCOL_VERSION}, unless initialize has begun a session"
        )
    if revision != revisions.STATELESS:
        supported = [revisions.STATELESS] if revision in revisions.ALL else list(revisions.ALL)
        details = {"supported": supported, "requested": revision}
        raise RemoteError(UNSUPPORTED_VERSION, "unsupported protocol version", details)
    if type(capabilities := meta.get(revisions.CLIENT_CAPABILITIES)) is not dict:
        raise invalid_params(f"_meta needs {revisions.CLIENT_CAPABILITIES}, an object")
    if (level := meta.get(revisions.LOG_LEVEL)) is not None and level not in LOG_LEVELS:
        raise invalid_params(f"the log level must be one of {', '.join(LOG_LEVELS)}")
    return Peer(revision, meta.get(revisions.CLIENT_INFO), capabilities, level)


async def serve(call: Call) -> Json:
    request = call.request
    if (method := _METHODS.get(request.method)) is None:
        raise no_such_method(request.method)
    if "inputResponses" in request.params or "requestState" in request.params:
        call.answers = _answers(call)
    try:
        result = await method(call)
        result["resultType"] = "complete"
    except InputNeeded as needed:
        if request.method not in MAY_ASK:
            raise RuntimeError(f"{request.method} cannot ask the client for input") from None
        result = {
            "resultType": "input_required",
            "inputRequests": needed.questions,
            "requestState": seal(call, needed.answered),
        }
    signature = call.running.server._signature
    result["_meta"] = signature | result["_meta"] if "_meta" in result else signature
    return result


def _answers(call: Call) -> Json:
    params = read_params(methods.MultiRoundParams, call.request.params)
    earlier = {} if params.request_state is None else unseal(call, params.request_state)
    return (params.input_responses or {}) | earlier


async def _discover(call: Call) -> Json:
    server = call.running.server
    result = {"supportedVersions": revisions.ALL, "capabilities": CAPABILITIES}
    advice = {"instructions": server._instructions} if server._instructions else {}
    return result | advice | cache_fields(server._cache)


async def _listen(call: Call) -> Json:
    wanted = read_params(methods.ListenParams, call.request.params).notifications
    wanted.extra, wanted.meta = {}, None
    changes = ChangeSubscription(
        name for name, (field, _) in methods.LIST_CHANGES.items() if getattr(wanted, field)
    )
    for uri in wanted.resource_subscriptions or ():
        changes.watch(uri)
    agreed = {kind: value for kind, value in wanted.to_wire().items() if value}
    tag = {"_meta": {revisions.SUBSCRIPTION_ID: call.request.id}}
    call.drain = changes.close
    running = call.running
    with (
        running.subscribed(changes),
        running.on_drain(changes.close),
        trio.move_on_after(seconds_left(call.identity)),
    ):
        await call.notify(methods.ACKNOWLEDGED, {"notifications": agreed, **tag})
        while not call.draining and (change := await changes.next()):
            await call.notify(change[0], change[1] | tag)
    return tag


_METHODS: dict[str, Method] = {**METHODS, "server/discover": _discover, LISTEN: _listen}

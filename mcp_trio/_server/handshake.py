"""The adapter for the revisions that begin with ``initialize``: 2024-11-05 to 2025-11-25."""

import itertools

import trio

from .._errors import ConnectionLostError, RemoteError
from .._rpc.call import LOG_LEVELS, Call, Peer, Responder, invalid_params, read_params
from .._rpc.changes import ChangeSubscription
from .._rpc.running import RunningServer
from .._wire import jsonrpc, methods, revisions
from .._wire.jsonrpc import INTERNAL_ERROR, INVALID_REQUEST, Json, Notification, Request, Response
from .asking import InputNeeded
from .downgrade import downgrade_question, downgrade_result, upgrade_answer, usable_capabilities
from .features.resources import NotFoundError
from .router import CAPABILITIES, MAY_ASK, METHODS
from .stateless import no_such_method

MAX_ROUNDS = 100

_RESOURCE_NOT_FOUND = -32002


class Session:
    def __init__(self, running: RunningServer, initialize: Request) -> None:
        """Raises `RemoteError`."""
        params = read_params(methods.InitializeParams, initialize.params)
        known = params.protocol_version in revisions.HANDSHAKE
        revision = params.protocol_version if known else revisions.HANDSHAKE[0]
        declared = usable_capabilities(initialize.params.get("capabilities") or {}, revision)
        self.peer = Peer(revision, initialize.params.get("clientInfo"), declared, "info")
        self.changes = ChangeSubscription(methods.LIST_CHANGES)
        self._running = running
        self._ids = itertools.count(1)
        self._asked: dict[int | None, trio.MemorySendChannel[Response]] = {}
        self._can_ask = True

    @property
    def takes_batches(self) -> bool:
        return self.peer.revision <= "2025-03-26"

    def greeting(self) -> Json:
        server = self._running.server
        return {
            "protocolVersion": self.peer.revision,
            "capabilities": CAPABILITIES,
            "serverInfo": server._info.to_wire(),
            **({"instructions": server._instructions} if server._instructions else {}),
        }

    def answer_at_once(self, request: Request) -> Json | None:
        """Serve a request that changes the session, so that it holds for the very next one."""
        match request.method:
            case "initialize":
                raise RemoteError(INVALID_REQUEST, "the session is initialized already")
            case "logging/setLevel":
                if (level := request.params.get("level")) not in LOG_LEVELS:
                    raise invalid_params(f"the log level must be one of {', '.join(LOG_LEVELS)}")
                self.peer.log_level = level
            case "resources/subscribe":
                self.changes.watch(read_params(methods.ResourceParams, request.params).uri)
            case "resources/unsubscribe":
                self.changes.unwatch(read_params(methods.ResourceParams, request.params).uri)
            case _:
                return None
        return {}

    async def serve(self, call: Call) -> Json:
        name = call.request.method
        if (method := METHODS.get(name)) is None:
            raise no_such_method(name)
        for _ in range(MAX_ROUNDS):
            try:
                return downgrade_result(name, await method(call), self.peer.revision)
            except NotFoundError as error:
                raise RemoteError(_RESOURCE_NOT_FOUND, error.message, error.data) from None
            except InputNeeded as needed:
                questions, call.answers = needed.questions, needed.answered
            if name not in MAY_ASK:
                raise RuntimeError(f"{name} cannot ask the client for input")
            for key, question in questions.items():
                call.answers[key] = await self._ask(call, **question)
        raise RuntimeError(f"the handler still asks for input after {MAX_ROUNDS} rounds")

    async def _ask(self, call: Call, method: str, params: Json) -> Json:
        request = Request(
            next(self._ids), method, downgrade_question(method, params, self.peer.revision)
        )
        assert type(request.id) is int
        self._asked[request.id], replies = trio.open_memory_channel[Response](1)
        limit = self._running.limits.answer_timeout
        problem = f"none came within {limit:g} s"
        try:
            with trio.move_on_after(limit):
                if not (self._can_ask and await call.responder.send(jsonrpc.encode(request))):
                    raise RemoteError(
                        INTERNAL_ERROR, f"there is no stream on which to ask {method}"
                    )
                outcome = (await replies.receive()).outcome
                if isinstance(outcome, dict):
                    return upgrade_answer(params, outcome, self.peer.revision)
                problem = str(outcome)
        finally:
            if self._asked.pop(request.id, None):  # so that the client stops asking its user
                withdrawal = Notification(methods.CANCELLED, {"requestId": request.id})
                call.responder.send_nowait(jsonrpc.encode(withdrawal))
        raise RemoteError(INTERNAL_ERROR, f"no answer to {method}: {problem}")

    def take_answer(self, response: Response) -> None:
        if asker := self._asked.pop(jsonrpc.own_id(response.id), None):
            asker.send_nowait(response)

    def drain(self) -> None:
        """No more answers can come."""
        self._can_ask = False
        self.changes.close()
        for request_id in list(self._asked):
            self.take_answer(Response(request_id, ConnectionLostError("the session is ending")))

    @trio.lowlevel.enable_ki_protection
    async def pass_on_changes(self, responder: Responder) -> None:
        while change := await self.changes.next():
            await responder.send(jsonrpc.encode(Notification(*change)))

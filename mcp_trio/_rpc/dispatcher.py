"""The requests of one client, on a connection or in a session: starts, cancels and ends them."""

from collections.abc import Awaitable, Callable

import trio

from .._errors import RemoteError
from .._server import stateless
from .._server.failures import is_refusal, only_failure, report
from .._server.handshake import Session
from .._wire import jsonrpc
from .._wire.codec import MAX_MESSAGE_SIZE, too_large
from .._wire.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    Id,
    Invalid,
    Json,
    Message,
    Notification,
    Request,
    Response,
)
from .._wire.methods import CANCELLED
from .call import Call, Responder
from .identity import Identity
from .running import RunningServer

UNAVAILABLE = -31503  # refused before it ran; outside the range that the protocol reserves

_EARLY_CANCELS = 1024
_EARLY_CANCEL_LIFE = 10


class Dispatcher:
    """Taking in a message never waits, so the order of a client's messages is kept."""

    def __init__(
        self, running: RunningServer, nursery: trio.Nursery, *, ordered: bool = True
    ) -> None:
        """Unless ``ordered``, a cancel notice may overtake its request."""
        self.session: Session | None = None
        self.calls: dict[Id, tuple[Call, trio.CancelScope]] = {}
        self._running = running
        self._nursery = nursery
        self._early_cancels: dict[Id, float] | None = None if ordered else {}
        self._refusal: str | None = None
        self._idle = trio.lowlevel.ParkingLot()

    def receive(
        self, parsed: Message | list[Message], responder: Responder, identity: Identity | None
    ) -> None:
        """Calls ``responder.reply`` exactly once, now or later."""
        if type(parsed) is Request:
            try:
                self._begin(parsed, responder, identity)
            except RemoteError as error:
                responder.reply(Response(parsed.id, error))
        elif isinstance(parsed, list):
            self._receive_batch(parsed, responder, identity)
        elif isinstance(parsed, Invalid):
            responder.reply(parsed.reply())
        else:
            if isinstance(parsed, Notification) and parsed.method == CANCELLED:
                self.cancel(parsed.params.get("requestId"))
            elif isinstance(parsed, Response) and self.session is not None:
                self.session.take_answer(parsed)
            responder.reply(None)

    def _receive_batch(
        self, messages: list[Message], responder: Responder, identity: Identity | None
    ) -> None:
        if self.session is None or not self.session.takes_batches:
            return responder.reply(Invalid("this revision has no batches").reply())
        if len(messages) > (limit := self._running.limits.max_handlers):
            return responder.reply(Invalid(f"a batch may have {limit:,} messages").reply())
        batch = _Batch(responder, len(messages))
        for message in messages:
            self.receive(message, batch, identity)
        return None

    def _begin(self, request: Request, responder: Responder, identity: Identity | None) -> None:
        running = self._running
        serve: Callable[[Call], Awaitable[Json]]
        if request.id in self.calls:
            raise RemoteError(INVALID_REQUEST, "a request with this id is still running")
        if self._refusal is not None:
            raise RemoteError(UNAVAILABLE, self._refusal)
        if stateless.is_stateless(request):
            peer, serve = stateless.peer_of(request), stateless.serve
        elif (result := self._answer_at_once(request)) is not None:
            return responder.reply(Response(request.id, result))
        elif self.session is None:
            peer, serve = stateless.peer_of(request), stateless.serve  # says what is missing
        else:
            peer, serve = self.session.peer, self.session.serve
        if self._early_cancels and self._early_cancels.pop(request.id, 0) > trio.current_time():
            return responder.reply(None)
        if running.handlers >= running.limits.max_handlers:
            limit = f"max_handlers ({running.limits.max_handlers:,})"
            raise RemoteError(UNAVAILABLE, f"the server is at {limit}; try again later")
        call, scope = Call(running, request, peer, identity, responder), trio.CancelScope()
        self._nursery.start_soon(self._run, call, scope, serve, name=request.method[:100])
        self.calls[request.id] = call, scope
        running.handlers += 1
        return None

    def _answer_at_once(self, request: Request) -> Json | None:
        if request.method == "ping":
            return {}
        if self.session is not None:
            return self.session.answer_at_once(request)
        if request.method == "initialize":
            self.session = Session(self._running, request)
            return self.session.greeting()
        return None

    @trio.lowlevel.enable_ki_protection
    async def _run(
        self, call: Call, scope: trio.CancelScope, serve: Callable[[Call], Awaitable[Json]]
    ) -> None:
        outcome: RemoteError | None = None
        try:
            with scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                # Here, so that the client need not wait while we tidy up.
                self._end(call, Response(call.request.id, await serve(call)))
        except* Exception as group:  # noqa: BLE001 - a failure may come mixed with a cancellation
            failure = only_failure(group)
            if isinstance(failure, RemoteError) and is_refusal(failure):
                outcome = failure
            else:
                outcome = RemoteError(INTERNAL_ERROR, report(call, failure))
        finally:
            self._running.handler_ended()
            self._end(call, None if outcome is None else Response(call.request.id, outcome))

    def _end(self, call: Call, response: Response | None) -> None:
        if not call.over:
            call.over = True
            del self.calls[call.request.id]
            call.responder.reply(response)
            if self._idle and not self.calls:
                self._idle.unpark_all()

    def cancel(self, request_id: object) -> None:
        if not isinstance(request_id, int | str):
            return
        if calls := self.calls.get(request_id):
            calls[1].cancel()
            self._end(calls[0], None)
        elif (early := self._early_cancels) is not None and len(str(request_id)) < 200:
            early[request_id] = trio.current_time() + _EARLY_CANCEL_LIFE
            if len(early) > _EARLY_CANCELS:
                del early[next(iter(early))]

    def cancel_all(self) -> None:
        self._refusal = "the session has ended"
        for request_id in list(self.calls):
            self.cancel(request_id)

    def drain(self, reason: str) -> None:
        """Refuse new requests, and end those that would never end by themselves."""
        self._refusal = reason
        if self.session is not None:
            self.session.drain()
        for call, _ in self.calls.values():
            call.draining = True
            if call.drain is not None:
                call.drain()

    async def wait_idle(self) -> None:
        while self.calls:
            await self._idle.park()


class _Batch:
    def __init__(self, responder: Responder, size: int) -> None:
        self._responder = responder
        self._open = size
        self._responses: list[Response] = []

    async def send(self, frame: bytes) -> bool:
        return await self._responder.send(frame)

    def send_nowait(self, frame: bytes) -> None:
        self._responder.send_nowait(frame)

    def reply(self, response: Response | list[Response] | None) -> None:
        if isinstance(response, Response):
            self._responses.append(response)
        self._open -= 1
        if not self._open:
            self._responder.reply(self._responses or None)


def encode_reply(reply: Response | list[Response], running: RunningServer) -> bytes:
    """A result that cannot be sent becomes an error, so that its caller still gets an outcome."""
    if isinstance(reply, list):
        return b"[%s]" % b",".join(encode_reply(response, running) for response in reply)
    try:
        frame = jsonrpc.encode(reply)
        if len(frame) > MAX_MESSAGE_SIZE and len(frame) > running.limits.max_message_size:
            raise too_large(max(MAX_MESSAGE_SIZE, running.limits.max_message_size))
    except (TypeError, ValueError) as error:
        problem = RemoteError(INTERNAL_ERROR, f"the result cannot be sent: {error}")
        return jsonrpc.encode(Response(reply.id, problem))
    return frame

"""Handles what a server sends unasked: its own requests, logs and change notifications."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

import attrs
import trio

from .. import types
from .._errors import McpError, RemoteError
from .._log import log
from .._transports.client.base import Signal, Transport, Unsolicited
from .._wire import revisions
from .._wire.jsonrpc import INTERNAL_ERROR, Id, Notification, Request, Response, encode
from .._wire.methods import CANCELLED, LOG_MESSAGE
from .callbacks import call
from .options import Options

MAX_SERVER_REQUESTS = 1_000  # being answered at once; as many again are refused, then we hang up
MAX_UNREAD_LOGS = 10_000
_LOG_TIMEOUT = 0.1


@attrs.define
class _Reply:
    """The responses to one request, or to one batch, as they come in."""

    size: int
    is_batch: bool
    finished: int = 0
    responses: list[Response] = attrs.Factory(list)


class Inbox:
    def __init__(self, transport: Transport, options: Options, nursery: trio.Nursery) -> None:
        #: Synchronous functions that see each signal, and each notification not handled here.
        self.watchers: set[Callable[[Notification | Signal], None]] = set()
        #: False once the server is known to be stateless: then it may not ask, nor we answer.
        self.answers_requests = True
        #: What the answers must fit.
        self.revision = revisions.HANDSHAKE[0]
        self.unread_logs: deque[types.LogMessage] = deque()
        self._transport = transport
        self._options = options
        self._callbacks = options.callbacks
        self._nursery = nursery
        self._answering: dict[Id, trio.CancelScope] = {}
        self._unanswered = 0
        self._log_reader: trio.lowlevel.Task | None = None
        self._logs_read = trio.Event()
        transport.on_unsolicited = self._receive

    def _receive(self, message: Unsolicited) -> None:
        if self._nursery.cancel_scope.cancel_called:
            return
        if isinstance(message, Request | list):
            self._accept(message)
        elif isinstance(message, Notification) and message.method == LOG_MESSAGE:
            self._queue_log(message)
        elif isinstance(message, Notification) and message.method == CANCELLED:
            request_id = message.params.get("requestId")
            if isinstance(request_id, int | str) and request_id in self._answering:
                self._answering[request_id].cancel()
        else:
            for watcher in list(self.watchers):
                watcher(message)

    def _accept(self, asked: Request | list[Request]) -> None:
        requests = asked if isinstance(asked, list) else [asked]
        if not self.answers_requests:
            log.warning("ignored a request, which a stateless server must not send")
        elif self._unanswered + len(requests) > 2 * MAX_SERVER_REQUESTS:
            self._transport.end(f"the server has over {MAX_SERVER_REQUESTS:,} requests open")
        else:
            self._unanswered += len(requests)
            refuse = self._unanswered > MAX_SERVER_REQUESTS
            reply = _Reply(len(requests), is_batch=isinstance(asked, list))
            for request in requests:
                # Made now, since the cancel notice may arrive before the task starts.
                self._answering[request.id] = scope = trio.CancelScope()
                self._nursery.start_soon(self._contribute, reply, request, scope, refuse)

    @trio.lowlevel.enable_ki_protection
    async def _contribute(
        self, reply: _Reply, request: Request, scope: trio.CancelScope, refuse: bool
    ) -> None:
        """Answer one request. The last of a batch to finish sends the reply."""
        with scope:
            await trio.lowlevel.checkpoint_if_cancelled()
            response = await self._answer(request, refuse=refuse)
            if not scope.cancel_called:
                reply.responses.append(response)
        self._answering.pop(request.id, None)
        reply.finished += 1
        if reply.finished < reply.size:
            return
        try:
            if reply.responses:
                await self._transport.send(
                    reply.responses if reply.is_batch else reply.responses[0]
                )
        except McpError as error:
            log.debug("could not answer the server: %s", error)
        finally:
            self._unanswered -= reply.size

    async def _answer(self, request: Request, *, refuse: bool) -> Response:
        if refuse:
            busy = RemoteError(INTERNAL_ERROR, f"over {MAX_SERVER_REQUESTS:,} requests at once")
            return Response(request.id, busy)
        if request.method == "ping":
            return Response(request.id, {})
        try:
            try:
                result = await self._options.answer(request.method, request.params, self.revision)
                response = Response(request.id, result)
            except RemoteError as error:
                response = Response(request.id, error)
            encode(response)  # so that a value unfit for JSON counts as the callback's failure
        except Exception:
            log.exception("the callback for %r failed", request.method)
            return Response(request.id, RemoteError(INTERNAL_ERROR, "the client's callback failed"))
        return response

    def _queue_log(self, notification: Notification) -> None:
        if self._callbacks.on_log is None:
            return
        if len(self.unread_logs) >= MAX_UNREAD_LOGS:
            log.warning("dropped a log message: on_log is %d behind", MAX_UNREAD_LOGS)
            return
        with suppress(ValueError):
            self.unread_logs.append(types.LogMessage.from_wire(notification.params))
            if len(self.unread_logs) == 1:
                self._logs_read = trio.Event()
                self._nursery.start_soon(self._read_logs, self._callbacks.on_log)

    @trio.lowlevel.enable_ki_protection
    async def _read_logs(self, on_log: Callable[[types.LogMessage], object]) -> None:
        self._log_reader = trio.lowlevel.current_task()
        while self.unread_logs:
            try:
                await call(on_log, self.unread_logs[0])
            except Exception:
                log.exception("on_log failed")
            self.unread_logs.popleft()
        self._logs_read.set()

    async def let_logs_catch_up(self) -> None:
        """Let ``on_log`` see a call's messages before the call returns, unless it is slow."""
        if trio.lowlevel.current_task() is not self._log_reader:
            with trio.move_on_after(_LOG_TIMEOUT):
                await self._logs_read.wait()

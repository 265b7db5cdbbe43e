"""The HTTP+SSE transport of 2024-11-05, as a duplex channel: one GET down, many POSTs up."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import Context, copy_context
from typing import cast

import attrs
import httpx
import trio

from ..._errors import (
    HttpStatusError,
    McpError,
    NeverRanError,
    NotTheServersFaultError,
    ProtocolError,
)
from ..._http.client import HttpClient, same_origin_url
from ..._http.reply import Reply
from ..._log import log
from ..._scopes.deadlines import Deadline
from ..._scopes.nurseries import open_scope
from ..._targets import Sse
from ..._wire.codec import LimitError
from ..._wire.jsonrpc import Id, Json, Notification, Request
from ..._wire.methods import CANCELLED
from ..._wire.sse import Event, EventParser
from ..channel import Channel
from .base import OnRelated, Transport
from .endpoint import http_client
from .multiplexer import Multiplexer, Outgoing, running
from .notices import MAX_SENDERS, SEND_TIMEOUT, Notices
from .settings import Settings
from .statuses import error_for, lacking

#: Seconds to wait for a POST's acceptance where order matters. Most servers accept at once;
#: a few only when the handler is done, which may itself take another POST.
_TURN = 0.25
_HEADERS = {"content-type": "application/json"}


class _Frame(bytes):
    """An encoded message that carries the message too, since each kind is sent differently."""

    message: Outgoing


@attrs.define
class _Post:
    """The POST of a request, until the server has accepted it."""

    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    sent: bool = False
    #: Its cancel notice, which must not overtake it.
    notice: bytes | None = None

    def note_sent(self) -> None:
        self.sent = True


class SseChannel(Channel):
    """A channel that reads frames from one event stream, and writes each as a POST."""

    def __init__(
        self, http: HttpClient, reply: Reply, parser: EventParser, nursery: trio.Nursery
    ) -> None:
        #: Gets the id of the request, if it was one.
        self.on_undelivered: Callable[[Id | None, McpError], None] = lambda request_id, error: None
        #: A POST runs in its caller's context, so that a login stops the caller's clocks.
        self.callers: dict[Id, Context] = {}
        self._http = http
        self._reply = reply
        self._nursery = nursery
        self._parser = parser
        self._early: list[Event] = []
        self._unsent: deque[_Frame] = deque()
        self._posts: dict[Id, _Post] = {}
        self._senders = trio.Semaphore(MAX_SENDERS)

    async def find_endpoint(self) -> None:
        self._endpoint = await self._read_endpoint()
        self.notices = Notices(self._http, self._nursery, self._endpoint)

    async def _read_endpoint(self) -> httpx.URL:
        try:
            while chunk := await self._reply.read_some():
                self._early = self._parser.feed(chunk)
                for event in self._early:
                    if event.name == b"endpoint":
                        link = event.data.decode(errors="replace").strip()
                        return same_origin_url(self._http.url, link)
        except LimitError as error:
            raise ProtocolError(str(error)) from None
        except ValueError as error:
            raise ProtocolError(f"refused an endpoint event that points to {error}") from None
        raise ProtocolError(
            "the event stream ended without an endpoint event;"
            " if the server speaks Streamable HTTP, use an Http target"
        )

    async def receive(self) -> list[bytes]:
        events, self._early = self._early, []
        if not events:
            try:
                chunk = await self._reply.read_some()
            except McpError as error:
                raise trio.BrokenResourceError(str(error)) from error
            if not chunk:
                raise trio.EndOfChannel
            events = self._parser.feed(chunk)
        return [event.data for event in events if event.name == b"message" and event.data]

    def write(self, frames: list[bytes]) -> bool:
        self._unsent.extend(cast("list[_Frame]", frames))
        return self._start_posts()

    async def flush(self) -> None:
        while not self._start_posts():
            await self._senders.acquire()
            frame, accepted = self._unsent.popleft(), trio.Event()
            self._nursery.start_soon(self._post_one_way, frame, accepted)
            if isinstance(frame.message, Notification):  # No request may overtake `initialized`.
                with trio.move_on_after(_TURN):
                    await accepted.wait()

    def _start_posts(self) -> bool:
        """Start the requests and cancel notices that come next; return whether that was all."""
        while self._unsent:
            frame = self._unsent[0]
            if isinstance(message := frame.message, Request):
                self._posts[message.id] = _Post()
                caller = self.callers.get(message.id) or copy_context()
                caller.run(self._nursery.start_soon, self._post_request, message.id, frame)
            elif not isinstance(message, Notification) or message.method != CANCELLED:
                return False
            elif post := self.let_go(message.params["requestId"]):
                post.notice = frame
            else:
                self.notices.post(_HEADERS, frame)
            self._unsent.popleft()
        return True

    def let_go(self, request_id: Id) -> _Post | None:
        """End the POST of a request that is over, if the server is holding it open."""
        if post := self._posts.get(request_id):
            post.scope.deadline = trio.current_time() + _TURN
            if not post.sent:
                post.scope.cancel()
        return post

    async def _post_request(self, request_id: Id, frame: _Frame) -> None:
        post = self._posts[request_id]
        with post.scope:
            await trio.lowlevel.checkpoint_if_cancelled()
            await self._post(request_id, frame, post.note_sent)
        del self._posts[request_id]
        if post.sent and post.notice is not None:
            self.notices.post(_HEADERS, post.notice)

    @trio.lowlevel.enable_ki_protection
    async def _post_one_way(self, frame: _Frame, accepted: trio.Event) -> None:
        with Deadline(SEND_TIMEOUT):
            await self._post(None, frame)
        accepted.set()
        self._senders.release()

    async def _post(
        self, request_id: Id | None, frame: _Frame, on_sending: Callable[[], None] | None = None
    ) -> None:
        unasked = not isinstance(frame.message, Request | Notification)  # an answer
        try:
            with await self._http.send(
                "POST",
                _HEADERS,
                frame,
                url=self._endpoint,
                on_sending=on_sending,
                background=unasked,
            ) as reply:
                if not reply.ok:
                    raise await error_for(reply)
                reply.finish()
        except McpError as error:
            self.on_undelivered(request_id, error)


class SseTransport(Multiplexer):
    """A multiplexer on an `SseChannel`, where a request can fail by its POST too."""

    needs_handshake = True

    def __init__(self, channel: SseChannel) -> None:
        super().__init__(channel)
        self._let_go = channel.let_go
        self._callers = channel.callers
        channel.on_undelivered = self._note_undelivered

    @trio.lowlevel.enable_ki_protection
    async def exchange(
        self,
        request: Request,
        on_related: OnRelated | None = None,
        headers: Mapping[str, str] | None = None,
        deadline: Deadline | None = None,
    ) -> Json:
        if deadline is not None:  # Only a deadline that is entered can be paused by a login.
            return await deadline.run(self.exchange, request, on_related, headers)
        self._callers[request.id] = copy_context()
        try:
            return await super().exchange(request, on_related, headers)
        finally:
            del self._callers[request.id]
            self._let_go(request.id)

    def _encode(self, message: Outgoing) -> bytes:
        frame = _Frame(super()._encode(message))
        frame.message = message
        return frame

    def _note_undelivered(self, request_id: Id | None, error: McpError) -> None:
        if isinstance(error, HttpStatusError) and error.status in (404, 410):
            error = NeverRanError(f"the session has expired (HTTP {error.status})")
        if request_id is None:
            log.info("the server did not take a message: %s", error)
        else:
            self.fail(request_id, error)
        if isinstance(error, NeverRanError) and not isinstance(error, NotTheServersFaultError):
            self.end(error.reason, error)


@asynccontextmanager
async def open_sse(target: Sse, settings: Settings) -> AsyncIterator[Transport]:
    async with open_scope() as nursery:
        http = http_client(target, nursery, settings)
        with await http.send("GET", {"accept": "text/event-stream"}) as reply:
            if not reply.ok:
                raise await error_for(reply)
            if not reply.is_event_stream:
                raise lacking(reply, "event stream")
            channel = SseChannel(http, reply, EventParser(settings.max_message_size), nursery)
            await channel.find_endpoint()
            async with running(SseTransport(channel)) as transport:
                yield transport
            with trio.move_on_after(_TURN):
                await channel.notices.wait_sent()

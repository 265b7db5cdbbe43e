"""A connection whose revision is agreed. The core speaks the stateless revision."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

import trio

from .. import types
from .._errors import ProtocolError, RemoteError
from .._transports.client.base import OnRelated, Signal, Transport
from .._wire import methods, revisions
from .._wire.jsonrpc import METHOD_NOT_FOUND, Json, Notification, Request, meta_of
from .callbacks import Callback, call
from .inbox import Inbox
from .options import Options
from .tools import ToolIndex

_M = TypeVar("_M", bound=types.Model)

OnProgress = Callback[types.Progress, object]
OnAgreed = Callable[[types.SubscriptionFilter], None]
OnEvent = Callable[[types.Event], None]


def read_result(cls: type[_M], result: Json, method: str) -> _M:
    try:
        return cls.from_wire(result)
    except ValueError as error:
        raise ProtocolError(f"the reply to {method} is malformed: {error}") from None


def read_event(notification: Notification, wanted: types.SubscriptionFilter) -> types.Event | None:
    """Return the event that a notification stands for, if it is of a wanted kind."""
    with suppress(ValueError):
        if notification.method in methods.LIST_CHANGES:
            field, event = methods.LIST_CHANGES[notification.method]
            if getattr(wanted, field):
                return event()  # type: ignore[call-arg]
        elif notification.method == methods.RESOURCE_UPDATED and wanted.resource_subscriptions:
            return types.ResourceUpdated(
                uri=types.ResourceUpdated.from_wire(notification.params).uri
            )
    return None


class Session:
    protocol_version = revisions.STATELESS
    ping_method = "server/discover"

    def __init__(self, transport: Transport, inbox: Inbox, options: Options) -> None:
        self.transport = transport
        self.inbox = inbox
        self.options = options
        self.server_info: types.Implementation | None = None
        self.capabilities = types.ServerCapabilities()
        self.instructions: str | None = None
        self.uses_headers = transport.uses_headers
        self.tools = ToolIndex()
        self.ids = itertools.count(1)
        self._meta: Json = {
            revisions.PROTOCOL_VERSION: revisions.STATELESS,
            revisions.CLIENT_INFO: options.identity(),
            revisions.CLIENT_CAPABILITIES: options.declared_capabilities(),
        }
        if options.callbacks.on_log is not None:
            self._meta[revisions.LOG_LEVEL] = options.log_level
        inbox.watchers.add(self._drop_stale_tools)

    def adopt(self, found: methods.DiscoverResult) -> None:
        """Take the server's description of itself."""
        self.capabilities = found.capabilities or types.ServerCapabilities()
        self.instructions = found.instructions
        info = (found.meta or {}).get(revisions.SERVER_INFO) or found.extra.get("serverInfo")
        with suppress(ValueError):
            self.server_info = types.Implementation.from_wire(info)
        self.inbox.answers_requests = False

    async def request(
        self,
        method: str,
        params: Json,
        on_progress: OnProgress | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        request = self._build(method, params)
        on_related = None if on_progress is None else _track_progress(request, on_progress)
        try:
            return await self.transport.exchange(request, on_related, headers)
        finally:
            if self.inbox.unread_logs:
                await self.inbox.let_logs_catch_up()

    def _build(self, method: str, params: Json) -> Request:
        if meta := self._meta | params["_meta"] if "_meta" in params else self._meta:
            params = {**params, "_meta": meta}
        return Request(next(self.ids), method, params)

    async def listen(
        self, wanted: types.SubscriptionFilter, on_agreed: OnAgreed, on_event: OnEvent
    ) -> None:
        """Deliver events until the server ends the subscription; raise if it breaks."""

        async def on_related(notification: Notification) -> None:
            self._drop_stale_tools(notification)
            if notification.method == methods.ACKNOWLEDGED:
                agreed = read_result(methods.ListenParams, notification.params, request.method)
                on_agreed(agreed.notifications)
            elif notification.method == methods.CANCELLED:
                ended_by_server.cancel()
            elif event := read_event(notification, wanted):
                on_event(event)

        request = self._build("subscriptions/listen", {"notifications": wanted.to_wire()})
        with trio.CancelScope() as ended_by_server:
            try:
                await self.transport.exchange(request, on_related)
            except RemoteError as error:
                if error.code != METHOD_NOT_FOUND or self._offered(wanted).to_wire():
                    raise
                # It has nothing to report, which is no error in the older revisions either.
                on_agreed(types.SubscriptionFilter())
                await self.transport.ended.wait()
                raise self.transport.error(sent=True) from None

    def _offered(self, wanted: types.SubscriptionFilter) -> types.SubscriptionFilter:
        """Return the part of ``wanted`` that the server's capabilities cover."""
        offered = types.SubscriptionFilter()
        if self.capabilities.resources and self.capabilities.resources.subscribe:
            offered.resource_subscriptions = wanted.resource_subscriptions
        for field, _ in methods.LIST_CHANGES.values():
            capability = getattr(self.capabilities, field.removesuffix("_list_changed"))
            if getattr(wanted, field) and capability and capability.list_changed:
                setattr(offered, field, True)
        return offered

    def _drop_stale_tools(self, news: Notification | Signal) -> None:
        if isinstance(news, Signal) or news.method == "notifications/tools/list_changed":
            self.tools.invalidate()


def _track_progress(request: Request, on_progress: OnProgress) -> OnRelated:
    # The transport finds the caller by the token, so the token is the request's id.
    meta = meta_of(request.params) | {"progressToken": request.id}
    request.params = {**request.params, "_meta": meta}

    async def on_related(notification: Notification) -> None:
        if notification.method == methods.PROGRESS:
            try:
                progress = types.Progress.from_wire(notification.params)
            except ValueError:
                return
            await call(on_progress, progress)

    return on_related

"""The last stage of a server's pipeline: it finds the handler of each method."""

from collections.abc import Awaitable, KeysView, Mapping
from functools import partial
from typing import Any

from .._errors import RemoteError
from .._rpc.connection import ServerCall
from .._rpc.pipeline import Handler, Middleware, Request
from .._text import excerpt
from .._wire import methods, revisions
from .._wire.jsonrpc import METHOD_NOT_FOUND, Json
from .asking import InputNeeded


def call_of(request: Request) -> ServerCall:
    call: ServerCall = request._call
    return call


async def no_such_method(request: Request) -> Json:
    raise RemoteError(METHOD_NOT_FOUND, f"no such method: {excerpt(request.method)}")


def _through(stage: Middleware, following: Handler, request: Request) -> Awaitable[Json]:
    return stage(request, following)


class Router:
    """A table of handlers by method, and the capabilities that announce them."""

    def __init__(self) -> None:
        self.capabilities: Json = {}
        self.notifications: dict[str, Handler] = {}
        #: These get what has no handler of its own.
        self.fallback: Handler = no_such_method
        self.notification_fallback: Handler | None = None
        self._handlers: dict[str, Handler] = {}
        self._detour: Handler | None = None

    @property
    def methods(self) -> KeysView[str]:
        return self._handlers.keys()

    def add_detour(self, stage: Middleware) -> None:
        """Let ``stage`` see each request before its handler, so that it can send it elsewhere."""
        self._detour = partial(_through, stage, self._detour or self._dispatch)

    def _dispatch(self, request: Request) -> Awaitable[Json]:
        return self._handlers.get(request.method, self.fallback)(request)

    def add(self, handlers: Mapping[str, Handler], capabilities: Json | None = None) -> None:
        """Raise ValueError if a method has a handler already."""
        if taken := handlers.keys() & self._handlers.keys():
            raise ValueError(f"the method {min(taken)!r} has a handler already")
        self._handlers |= handlers
        self.capabilities |= capabilities or {}

    def declare_extension(self, name: str, settings: Mapping[str, Any]) -> None:
        self.capabilities.setdefault("extensions", {})[name] = dict(settings)

    def for_notification(self, method: str) -> Handler | None:
        return self.notifications.get(method) or self.notification_fallback

    async def route(self, request: Request) -> Json:
        """Return a result in the newest revision's form. A handler's questions are a result too."""
        era = "stateless" if request._call.peer.revision == revisions.STATELESS else "handshake"
        if methods.facts(request.method).era not in (None, era):
            return await no_such_method(request)
        try:
            handler = self._detour or self._handlers.get(request.method, self.fallback)
            return await handler(request)
        except InputNeeded as needed:
            return needed.as_result()

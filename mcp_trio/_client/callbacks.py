"""Answers what a server asks of the client, by way of the application's callbacks."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import attrs
import trio

from .. import types
from .._errors import RemoteError, check_callback
from .._log import log
from .._schema.validation import PeerSchema
from .._text import excerpt
from .._wire import revisions
from .._wire.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, Json
from ..types._model import evolve, read_tolerantly

_T = TypeVar("_T")
_R = TypeVar("_R")
_M = TypeVar("_M", bound=types.Model)

_FORM_TIME = 0.01  # seconds of CPU time to compile a form, and again to check an answer

#: A function of one argument, synchronous or not.
Callback = Callable[[_T], Awaitable[_R] | _R]
#: A function of a notification's method and params, synchronous or not.
OnNotification = Callable[[str, dict[str, Any]], object]
RootLike = types.Root | str | os.PathLike[str]
Roots = Iterable[RootLike] | Callable[[], Awaitable[Iterable[RootLike]] | Iterable[RootLike]]


@trio.lowlevel.disable_ki_protection
async def call(function: Callable[..., Awaitable[_R] | _R], *args: Any) -> _R:
    """Run the application's code, where Ctrl-C must work even if it never yields."""
    result = function(*args)
    return await result if inspect.isawaitable(result) else result


def _root(root: RootLike) -> types.Root:
    if isinstance(root, str) and "://" in root:
        root = types.Root(uri=root)
    elif not isinstance(root, types.Root):
        path = Path(root).expanduser().resolve()
        root = types.Root(uri=path.as_uri(), name=path.name or None)
    if not root.uri.startswith("file://"):
        raise ValueError(f"a root must be a path or a file:// URI, not {root.uri!r}")
    return root


def _checked_roots(roots: Roots | None) -> Roots | None:
    if isinstance(roots, str | os.PathLike):
        raise TypeError("roots is a list of paths, not one path")
    return roots if roots is None or callable(roots) else [_root(root) for root in roots]


@attrs.frozen(kw_only=True)
class Callbacks:
    """The application's functions for what a server asks and tells."""

    roots: Roots | None = attrs.field(default=None, converter=_checked_roots)
    on_elicit: Callback[types.ElicitRequestParams, types.ElicitResult] | None = None
    on_sample: Callback[types.CreateMessageRequestParams, types.CreateMessageResult] | None = None
    on_log: Callback[types.LogMessage, object] | None = None
    on_notification: OnNotification | None = None

    def __attrs_post_init__(self) -> None:
        for name in ("on_elicit", "on_sample", "on_log", "on_notification"):
            check_callback(name, getattr(self, name))

    def capabilities(self) -> types.ClientCapabilities:
        return types.ClientCapabilities(
            roots=None if self.roots is None else {},
            elicitation=None if self.on_elicit is None else {"form": {}, "url": {}},
            sampling=None if self.on_sample is None else {},
        )

    async def answer(self, method: str, params: Json, declared: Json, revision: str) -> Json:
        """Raise `RemoteError` for a request that we cannot take, or what a callback raises."""
        if method == "roots/list" and self.roots is not None:
            roots = await call(self.roots) if callable(self.roots) else self.roots
            return {"roots": [_root(root).to_wire() for root in roots]}
        if method == "elicitation/create" and self.on_elicit is not None:
            return await _elicit(self.on_elicit, params, declared.get("elicitation") or {})
        if method == "sampling/createMessage" and self.on_sample is not None:
            request = _read(types.CreateMessageRequestParams, params)
            wants_tools = request.tools is not None or request.tool_choice is not None
            if wants_tools and "tools" not in declared.get("sampling", ()):
                raise RemoteError(INVALID_PARAMS, "this client has not declared sampling.tools")
            reply = _expect(types.CreateMessageResult, await call(self.on_sample, request))
            sample = reply.to_wire()
            return sample | {"content": _sampled_content(sample["content"], revision)}
        raise RemoteError(METHOD_NOT_FOUND, f"this client does not offer {excerpt(method)}")


def _sampled_content(content: Json | list[Json], revision: str) -> Json | list[Json]:
    """Raise ValueError if the revision cannot carry it."""
    blocks = content if isinstance(content, list) else [content]
    if (kinds := revisions.sampled_types(revision)) is None:
        return blocks[0] if len(blocks) == 1 else blocks
    if len(blocks) == 1 and blocks[0]["type"] in kinds:
        return blocks[0]
    if all(block["type"] == "text" for block in blocks):
        return {"type": "text", "text": "\n".join(block["text"] for block in blocks)}
    raise ValueError(f"on revision {revision} a sample is one block of {' or '.join(kinds)}")


async def _elicit(
    on_elicit: Callback[types.ElicitRequestParams, types.ElicitResult], params: Json, declared: Json
) -> Json:
    modes = [mode for mode in ("form", "url") if mode in declared] or ["form"]
    if (mode := params.get("mode") or "form") not in modes:
        raise RemoteError(INVALID_PARAMS, f"this client offers only {' and '.join(modes)} mode")
    request: types.ElicitRequestParams
    if mode == "url":
        request = _read(types.ElicitRequestURLParams, params)
    else:
        request = _read(types.ElicitRequestFormParams, params)
    reply = _expect(types.ElicitResult, await call(on_elicit, request))
    if reply.action not in ("accept", "decline", "cancel"):
        raise ValueError(f"action is 'accept', 'decline' or 'cancel', not {reply.action!r}")
    content = None
    if reply.action == "accept" and isinstance(request, types.ElicitRequestFormParams):
        content = _filled_in(request.requested_schema, reply.content or {})
        await trio.lowlevel.cancel_shielded_checkpoint()  # one message may hold many forms
    answer: types.ElicitResult = evolve(reply, content=content)
    return answer.to_wire()


def _filled_in(form: Json, given: Json) -> Json:
    content = {name: value for name, value in given.items() if value is not None}
    if isinstance(fields := form.get("properties"), dict):
        for name, field in fields.items():
            if isinstance(field, dict) and field.get("default") is not None:
                content.setdefault(name, field["default"])
    with suppress(ValueError):  # a form that is malformed or costly is the server's to judge
        if PeerSchema(form, _FORM_TIME).problem(content, _FORM_TIME):
            log.warning("the answer from on_elicit does not fit the server's form")
    return content


def _read(cls: type[_M], params: Json) -> _M:
    try:
        return read_tolerantly(cls, params)
    except ValueError as error:
        raise RemoteError(INVALID_PARAMS, str(error)) from None


def _expect(cls: type[_M], reply: object) -> _M:
    if not isinstance(reply, cls):
        raise TypeError(f"the callback must return {cls.__name__}, not {type(reply).__name__}")
    return reply

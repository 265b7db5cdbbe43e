"""The OpenTelemetry middleware. It sees requests only through the public API."""

import json
import time
from typing import Any

import attrs
import trio

from .. import Handler, RemoteError, Request, __version__
from .._errors import missing_extra

try:
    from opentelemetry import context, metrics, propagate, trace
except ModuleNotFoundError as error:
    raise missing_extra("mcp_trio.otel", "otel", error) from None

_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_MAX_TEXT = 1024  # characters of a name, a URI or an error's message, which a peer may choose
_METHOD = "mcp.method.name"
_TARGETS = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}
_ABOUT_A_RESOURCE = ("resources/read", "resources/subscribe", "resources/unsubscribe")
_METHOD_NOT_FOUND, _INVALID_PARAMS = "-32601", "-32602"

_Attributes = dict[str, str]


class OpenTelemetry:
    """A middleware that makes a span and records a duration for each request.

    It carries the trace context in ``_meta``. One instance may serve any number of clients, hosts
    and servers. Put it first, so that it covers the other middleware.

    Args:
        tracer_provider: Where spans go; by default, to the global provider.
        meter_provider: Where durations go; by default, to the global provider.
        record_content: Put each tool call's arguments and result on its span. They may be secret.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        record_content: bool = False,
    ) -> None:
        self._tracer = trace.get_tracer("mcp_trio", __version__, tracer_provider)
        meter = metrics.get_meter("mcp_trio", __version__, meter_provider)
        self._client_duration, self._server_duration = (
            meter.create_histogram(
                f"mcp.{side}.operation.duration",
                unit="s",
                description=f"How long an MCP request took, as the {side} saw it.",
                explicit_bucket_boundaries_advisory=_BUCKETS,
            )
            for side in ("client", "server")
        )
        self._record_content = record_content

    async def __call__(self, request: Request, call_next: Handler) -> dict[str, Any]:
        if request.context is None:
            return await self._trace(request, call_next, trace.SpanKind.CLIENT, [])
        # The caller's span is the parent. One that is current here is the transport's, if any.
        ambient = trace.get_current_span().get_span_context()
        carrier = {key: value for key, value in _meta(request).items() if isinstance(value, str)}
        token = context.attach(propagate.extract(carrier))
        try:
            links = [trace.Link(ambient)] if ambient.is_valid else []
            return await self._trace(request, call_next, trace.SpanKind.SERVER, links)
        finally:
            context.detach(token)

    async def _trace(
        self, request: Request, call_next: Handler, kind: trace.SpanKind, links: list[trace.Link]
    ) -> dict[str, Any]:
        shared = _shared_attributes(request)
        target = shared.get(_TARGETS.get(request.method, ""))
        records = self._record_content and request.method == "tools/call"
        attributes = shared | _span_attributes(request)
        if records:
            attributes["gen_ai.tool.call.arguments"] = _as_text(request.params.get("arguments", {}))
        began = time.perf_counter()
        with self._tracer.start_as_current_span(
            f"{shared[_METHOD]} {target}" if target else shared[_METHOD],
            kind=kind,
            attributes=attributes,
            links=links,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                result = await call_next(request if request.context else _with_trace(request))
            except BaseException as error:
                shared |= _note_failure(span, error)
                raise
            else:
                if request.method == "tools/call" and result.get("isError") is True:
                    shared |= _note_failure(span, None)
                elif records and "content" in result:
                    content = result.get("structuredContent", result["content"])
                    span.set_attribute("gen_ai.tool.call.result", _as_text(content))
                return result
            finally:
                seconds = time.perf_counter() - began
                if request.context is None:
                    self._client_duration.record(seconds, shared)
                else:
                    self._server_duration.record(seconds, _without_unknown_names(shared))


def _meta(request: Request) -> dict[str, Any]:
    return meta if isinstance(meta := request.params.get("_meta"), dict) else {}


def _with_trace(request: Request) -> Request:
    carrier: _Attributes = {}
    propagate.inject(carrier)
    if not carrier:
        return request
    return attrs.evolve(request, params=request.params | {"_meta": _meta(request) | carrier})


def _text(value: object) -> str:
    """Shorten it, and replace lone surrogates, on which an exporter would lose a whole batch."""
    return str(value)[:_MAX_TEXT].encode(errors="replace").decode()


def _as_text(value: object) -> str:
    return json.dumps(value, default=repr, skipkeys=True)


def _shared_attributes(request: Request) -> _Attributes:
    """Return those that both the span and the duration have."""
    attributes = {_METHOD: _text(request.method)}
    if request.method in _TARGETS and isinstance(name := request.params.get("name"), str):
        attributes[_TARGETS[request.method]] = _text(name)
    if request.method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    if (ctx := request.context) is not None:
        attributes["mcp.protocol.version"] = ctx.protocol_version
        if headers := ctx.headers:
            upgraded = headers.get("upgrade", "").lower() == "websocket"
            attributes["network.protocol.name"] = "websocket" if upgraded else "http"
            attributes["network.transport"] = "tcp"
    return attributes


def _span_attributes(request: Request) -> _Attributes:
    """Return those that have too many values for a metric."""
    attributes = {}
    if request.method in _ABOUT_A_RESOURCE and isinstance(uri := request.params.get("uri"), str):
        attributes["mcp.resource.uri"] = _text(uri)
    if (ctx := request.context) is not None:
        attributes["jsonrpc.request.id"] = _text(ctx.request_id)
        if session := ctx.headers.get("mcp-session-id"):
            attributes["mcp.session.id"] = _text(session)
    return attributes


def _note_failure(span: trace.Span, error: BaseException | None) -> _Attributes:
    """Mark a span as failed, by an exception or else by a tool's result. Return the attributes."""
    attributes, description = {"error.type": "tool_error"}, None
    if isinstance(error, RemoteError):
        attributes = dict.fromkeys(("error.type", "rpc.response.status_code"), str(error.code))
        description = _text(error.message)
    elif isinstance(error, trio.Cancelled):
        attributes["error.type"] = "cancelled"
    elif error is not None:
        attributes["error.type"] = type(error).__qualname__
    span.set_attributes(attributes)
    span.set_status(trace.StatusCode.ERROR, description)
    return attributes


def _without_unknown_names(attributes: _Attributes) -> _Attributes:
    """A client that invents names must not make a server keep a time series for each."""
    code = attributes.get("rpc.response.status_code")
    if code == _METHOD_NOT_FOUND:
        return attributes | {_METHOD: "_OTHER"}
    if code == _INVALID_PARAMS:
        return {key: value for key, value in attributes.items() if key not in _TARGETS.values()}
    return attributes

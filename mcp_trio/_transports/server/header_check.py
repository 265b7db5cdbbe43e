"""Checks that a stateless request's headers say what its body says."""

from collections.abc import Mapping
from decimal import Decimal

from ..._rpc.connection import Application
from ..._wire import headers as mcp_headers
from ..._wire import revisions
from ..._wire.jsonrpc import HEADER_MISMATCH, Json, Request, meta_of
from .rejections import Rejection


def check_headers(app: Application, request: Request, headers: Mapping[str, str]) -> None:
    """A gateway may have routed or allowed it by those headers alone. Raises `Rejection`."""
    revision = meta_of(request.params)[revisions.PROTOCOL_VERSION]
    if not isinstance(revision, str):
        return  # which gets an error of its own
    for header, value in (
        (mcp_headers.PROTOCOL_VERSION, revision),
        (mcp_headers.METHOD, request.method),
    ):
        if headers.get(header) != value:
            raise _mismatch(request, header, headers)
        if revision != revisions.STATELESS:
            return  # likewise; and we cannot know that revision's rules
    expected: Json = {}
    if isinstance(name := mcp_headers.name_of(request.method, request.params), str):
        expected[mcp_headers.NAME] = name
        if request.method == "tools/call" and (params := app.param_headers(name)):
            values = mcp_headers.param_values(params, request.params.get("arguments"))
            expected |= dict.fromkeys(params) | values
    for header, value in expected.items():
        if not _agrees(headers.get(header), value):
            raise _mismatch(request, header, headers)


def _agrees(header: str | None, value: object) -> bool:
    if header is None or value is None:
        return header is value
    try:
        text = mcp_headers.decode_value(header)
        if isinstance(value, bool):
            return text == ("true" if value else "false")
        return text == value if isinstance(value, str) else Decimal(text) == Decimal(str(value))
    except (ValueError, ArithmeticError):
        return False


def _mismatch(request: Request, header: str, headers: Mapping[str, str]) -> Rejection:
    problem = "does not match the body" if header in headers else "is missing"
    return Rejection(
        400, f"the header {header} {problem}", code=HEADER_MISMATCH, request_id=request.id
    )

"""What an HTTP status in place of a result means in MCP."""

from contextlib import suppress

from ..._errors import AuthError, HttpStatusError, McpError, RemoteError
from ..._http.reply import Reply
from ..._text import excerpt
from ..._wire import jsonrpc

#: No such method, tool or resource. Some servers send these with a 404, in a live session.
_HANDLERS_NOT_FOUND = (jsonrpc.METHOD_NOT_FOUND, jsonrpc.INVALID_PARAMS, -32002)


async def error_for(reply: Reply, request_id: jsonrpc.Id | None = None) -> McpError:
    """Return the error that an unwelcome status stands for."""
    body = await reply.error_body()
    text = f"HTTP {reply.status}" + (f": {excerpt(body)}" if body.strip() else "")
    if reply.status in (401, 403):
        return AuthError(text)
    error, answers_us = _error_in(body, request_id)
    if error and reply.status != 429 and (answers_us or error.code in jsonrpc.STATELESS_ERRORS):
        return error
    wait = reply.headers.get("retry-after", "")
    return HttpStatusError(text, reply.status, float(wait) if wait.isdecimal() else None)


async def says_session_is_unknown(reply: Reply, request_id: jsonrpc.Id | None) -> bool:
    """Whether a 400 or 404 says that the session is unknown, and so that nothing ran."""
    error, answers_us = _error_in(await reply.error_body(), request_id)
    if reply.status == 404:
        handled = answers_us and error and error.code in _HANDLERS_NOT_FOUND
        return not handled or "session" in str(error).lower()
    # Servers built on a widespread example say 400 and -32000, but so may a handler that ran.
    if error is None or error.code not in (-32000, -32001):
        return False
    return not answers_us or "session id" in error.message.lower()


def _error_in(body: bytes, request_id: jsonrpc.Id | None) -> tuple[RemoteError | None, bool]:
    """Return the JSON-RPC error in a body, and whether it names our request."""
    with suppress(ValueError):
        message = jsonrpc.parse(body)
        if isinstance(message, jsonrpc.Response) and isinstance(message.outcome, RemoteError):
            answers_us = request_id is not None and jsonrpc.own_id(message.id) == request_id
            return message.outcome, answers_us
    return None, False

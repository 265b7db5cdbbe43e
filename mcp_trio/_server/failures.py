"""What a client is told when an author's code fails."""

from .._errors import ConnectError, ConnectionLostError
from .._log import log
from .._rpc.connection import ServerCall
from .._text import excerpt

_MAX_TEXT = 10_000


def report(call: ServerCall, error: BaseException) -> str:
    """Log the traceback, and return words for the client that have none."""
    params = call.params
    subject = excerpt(f"{call.method} {params.get('name') or params.get('uri') or ''}")
    log.error("%s failed", subject, exc_info=error)
    return "internal error" if call.running.mask_errors else _describe(error)[:_MAX_TEXT]


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_describe, error.exceptions))
    # A child's standard error may hold tracebacks and secrets.
    text = error.reason if isinstance(error, ConnectError | ConnectionLostError) else str(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__

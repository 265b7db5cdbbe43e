"""What a client is told when an author's code fails."""

from .._errors import ConnectError, ConnectionLostError, RemoteError
from .._log import log
from .._rpc.call import Call
from .._text import excerpt

_MAX_TEXT = 10_000


def only_failure(error: Exception) -> Exception:
    """Look through the groups that a handler's own nurseries wrap around one exception."""
    while isinstance(error, ExceptionGroup) and (
        len(error.exceptions) == 1 or all(is_refusal(e) for e in error.exceptions)
    ):
        error = error.exceptions[0]
    return error


def is_refusal(error: BaseException) -> bool:
    """Whether it was raised to be sent on; not so one that another server sent to a handler."""
    return isinstance(error, RemoteError) and not error._received


def report(call: Call, error: BaseException) -> str:
    """Log the traceback, and return words for the client that have none."""
    params = call.request.params
    subject = excerpt(f"{call.request.method} {params.get('name') or params.get('uri') or ''}")
    log.error("%s failed", subject, exc_info=error)
    return "internal error" if call.running.server._mask_errors else _describe(error)[:_MAX_TEXT]


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_describe, error.exceptions))
    # A child's standard error may hold tracebacks and secrets.
    text = error.reason if isinstance(error, ConnectError | ConnectionLostError) else str(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__

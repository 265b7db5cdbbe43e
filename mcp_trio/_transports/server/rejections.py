"""The HTTP responses that end a request before it reaches the pipeline."""

from ..._errors import RemoteError
from ..._http.exchange import Exchange, Headers, HttpError
from ..._wire import jsonrpc
from ..._wire.jsonrpc import INVALID_REQUEST, Id, Response

JSON = {"content-type": "application/json"}
RETRY_SOON = {"retry-after": "1"}


class Rejection(HttpError):  # noqa: N818 - the usual word
    """An `HttpError` with the code and the id of the JSON-RPC error in its body."""

    def __init__(
        self,
        status: int,
        problem: str,
        headers: Headers | None = None,
        *,
        code: int = INVALID_REQUEST,
        request_id: Id | None = None,
    ) -> None:
        super().__init__(status, problem, headers)
        self.code = code
        self.request_id = request_id


class EarlyAnswer(HttpError):  # noqa: N818 - it is no error
    """A success that is no business of the endpoint's: metadata, or a CORS preflight."""

    def __init__(self, status: int, headers: Headers, body: bytes = b"") -> None:
        super().__init__(status, "", headers)
        self.body = body


async def reject(exchange: Exchange, error: HttpError) -> None:
    if isinstance(error, EarlyAnswer):
        return await exchange.respond(error.status, error.headers, error.body)
    if not isinstance(error, Rejection):
        error = Rejection(error.status, error.problem, error.headers)
    body = jsonrpc.encode(Response(error.request_id, RemoteError(error.code, error.problem)))
    return await exchange.respond(error.status, {**JSON, **error.headers}, body)

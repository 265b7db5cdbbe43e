"""Goes on with a request whose event stream broke before the response, in a 2025 session."""

from ..._errors import ConnectionLostError, HttpStatusError, McpError
from ..._wire.jsonrpc import Request, Response
from ..._wire.sse import EventParser
from .base import OnRelated, SessionExpiredError
from .session_endpoint import SessionEndpoint, can_resume


async def resume(
    session: SessionEndpoint, request: Request, on_related: OnRelated | None, events: EventParser
) -> Response:
    """GET the rest of the stream, again and again for as long as that brings new events."""
    endpoint = session.endpoint
    fruitless = failures = 0
    while True:
        await session.wait_to_reopen(events, fruitless)
        last_id = events.last_id
        outcome: Response | McpError | None
        try:
            reply = await session.open_stream(events, counted=False, background=False)
        except SessionExpiredError as error:
            session.report_expiry()
            raise ConnectionLostError(f"could not resume the stream: {error}") from None
        except McpError as error:
            if _offers_no_stream(error):
                raise ConnectionLostError(f"could not resume the stream: {error}") from error
            outcome = error
        else:
            with reply:
                outcome = await endpoint.read_events(reply, request, on_related, events)
        if isinstance(outcome, Response):
            return outcome
        if not can_resume(events):  # A GET without an id would open another standing stream.
            raise ConnectionLostError("could not resume the stream: it has no event id")
        if events.last_id != last_id:
            fruitless = failures = 0
            continue
        fruitless += 1
        failures += outcome is not None
        if failures >= endpoint.settings.max_errors:
            reason = f"could not resume a stream in {failures} tries: {outcome}"
            endpoint.transport.end(reason, outcome)
            raise endpoint.transport.error(sent=True)


def _offers_no_stream(error: McpError) -> bool:
    return isinstance(error, HttpStatusError) and (error.status < 300 or error.status in (405, 406))

"""What every request goes through: its deadline, a safe second try, rounds of input, pages."""

from collections.abc import Mapping
from typing import Generic, TypeVar

import attrs
import trio

from .. import types
from .._errors import (
    ConnectionLostError,
    ProtocolError,
    RemoteError,
    RequestTimeoutError,
    check_callback,
)
from .._log import log
from .._scopes.deadlines import Deadline
from .._text import excerpt
from .._transports.client.base import NeverRanError
from .._wire import methods, revisions
from .._wire.jsonrpc import METHOD_NOT_FOUND, Json
from .session import OnProgress, Session, read_result
from .supervisor import Supervisor

_M = TypeVar("_M", bound=types.Model)

MAX_ROUNDS = 100
MAX_PAGES = 100_000
MAX_ITEMS = 1_000_000

#: For each kind of item: its method, its key in the result, and the field that identifies one.
_LISTS: dict[type[types.Model], tuple[str, str, str]] = {
    types.Tool: ("tools/list", "tools", "name"),
    types.Prompt: ("prompts/list", "prompts", "name"),
    types.Resource: ("resources/list", "resources", "uri"),
    types.ResourceTemplate: ("resources/templates/list", "resourceTemplates", "uri_template"),
}


@attrs.frozen
class Listing(Generic[_M]):
    items: list[_M]
    #: Seconds for which the server says that this stays fresh, if it says.
    ttl: float | None


class Caller:
    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self.in_flight = 0
        self.started = 0

    async def next_session(self) -> Session:
        """Wait for a lost connection to be rebuilt, for as long as a request would."""
        with Deadline(timeout := self.supervisor.options.request_timeout):
            return await self.supervisor.wait_for_session()
        raise RequestTimeoutError(f"no connection within request_timeout ({timeout:g} s)")

    @trio.lowlevel.enable_ki_protection
    async def request(
        self,
        method: str,
        params: Json,
        on_progress: OnProgress | None = None,
        headers: Mapping[str, str] | None = None,
        deadline: Deadline | None = None,
    ) -> Json:
        """Return the final result, answering the server's questions on the way.

        ``deadline`` is the first round's, if the caller has used some of it in preparation.
        """
        if on_progress is not None:
            check_callback("on_progress", on_progress)
        result = await self._send(method, params, on_progress, headers, deadline)
        rounds = 1
        while result.get("resultType") == "input_required":
            if (rounds := rounds + 1) > MAX_ROUNDS:
                raise ProtocolError(f"the server still wants input after {MAX_ROUNDS} rounds")
            wanted = read_result(methods.InputRequiredResult, result, method)
            answers: Json = {}
            with self.supervisor.until_finished():  # after which the next round raises why
                answers = await self._answer(wanted, rounds)
            result = await self._send(method, params | answers, on_progress, headers)
        return result

    async def _answer(self, wanted: methods.InputRequiredResult, rounds: int) -> Json:
        params: Json = {}
        if wanted.request_state is not None:
            params["requestState"] = wanted.request_state
        if wanted.input_requests:
            params["inputResponses"] = responses = {}
            for key, asked in wanted.input_requests.items():
                try:
                    answer = await self.supervisor.options.answer(
                        asked.method, asked.params or {}, revisions.STATELESS
                    )
                except RemoteError as error:  # this revision has no way to tell the server
                    raise ProtocolError(f"could not answer the server: {error}") from error
                responses[key] = answer
        elif params:
            await trio.sleep(min(1, 0.01 * 2**rounds))  # it only wants to be asked again
        else:
            raise ProtocolError("the server wants input, but does not say which")
        return params

    async def _send(
        self,
        method: str,
        params: Json,
        on_progress: OnProgress | None,
        headers: Mapping[str, str] | None,
        deadline: Deadline | None = None,
    ) -> Json:
        supervisor = self.supervisor
        may_repeat = supervisor.options.reconnect is not None
        self.started += 1
        self.in_flight += 1
        try:
            with deadline or Deadline(supervisor.options.request_timeout):
                while True:
                    session = supervisor.live_session or await supervisor.wait_for_session()
                    try:
                        result = await session.request(method, params, on_progress, headers)
                    except ConnectionLostError as error:
                        await trio.lowlevel.checkpoint_if_cancelled()  # that may be the cause
                        if supervisor.closing:
                            raise trio.ClosedResourceError("the client was closed") from None
                        safe = isinstance(error, NeverRanError) or method in methods.READ_ONLY
                        if not (may_repeat and safe):
                            if type(error) is ConnectionLostError:
                                raise
                            raise ConnectionLostError(*error.args) from error.__cause__
                        may_repeat = False
                    else:
                        supervisor.has_served = True
                        return result
        finally:
            self.in_flight -= 1
        limit = f"request_timeout ({supervisor.options.request_timeout:g} s)"
        raise RequestTimeoutError(f"no reply to {method} within {limit}")

    async def list_all(self, kind: type[_M]) -> Listing[_M]:
        method, key, identity = _LISTS[kind]
        items: dict[str, _M] = {}
        cursors: set[str] = set()
        ttls: list[float] = []
        params: Json = {}
        while len(cursors) < MAX_PAGES and len(items) <= MAX_ITEMS:
            try:
                page = complete(methods.Page, await self.request(method, params), method)
            except RemoteError as error:
                assert self.supervisor.session is not None
                declared = getattr(self.supervisor.session.capabilities, method.partition("/")[0])
                if error.code == METHOD_NOT_FOUND and (not declared or key == "resourceTemplates"):
                    return Listing([], None)
                raise
            if not isinstance(entries := page.extra.get(key) or [], list):
                raise ProtocolError(f"the reply to {method} is malformed: {key} is not an array")
            for entry in entries:
                try:
                    item = kind.from_wire(entry)
                except ValueError as error:
                    log.warning("left out one of the %s: %s: %s", key, error, excerpt(str(entry)))
                else:
                    items.setdefault(getattr(item, identity), item)
            if page.ttl_ms is not None:
                ttls.append(min(max(0, page.ttl_ms), 2**53) / 1000)
            if page.next_cursor is None or page.next_cursor in cursors:
                return Listing(list(items.values()), min(ttls, default=None))
            cursors.add(page.next_cursor)
            params = {"cursor": page.next_cursor}
        raise ProtocolError(f"{method} goes on past {MAX_PAGES:,} pages or {MAX_ITEMS:,} items")


def complete(cls: type[_M], result: Json, method: str) -> _M:
    """Read a final result of a core method."""
    if (kind := result.get("resultType")) not in ("complete", None):
        raise ProtocolError(
            f"the reply to {method} has an unknown resultType {excerpt(repr(kind))}"
        )
    return read_result(cls, result, method)

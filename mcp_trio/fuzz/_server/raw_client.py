"""A client that says exactly what it is told to, and watches everything that comes back."""

import abc
import itertools
from collections.abc import Callable
from contextlib import suppress

import attrs
import trio

from ..._errors import ProtocolError, RemoteError
from ..._text import excerpt
from ..._wire import jsonrpc, methods, revisions
from ..._wire.jsonrpc import Invalid, Json, Notification, Request, Response
from ...testing._wires import Wire
from .._trial import Trial

_IDENTITY = {"name": "mcp-trio-fuzz", "version": "1"}
_META = {
    revisions.PROTOCOL_VERSION: revisions.STATELESS,
    revisions.CLIENT_INFO: _IDENTITY,
    revisions.CLIENT_CAPABILITIES: {},
}

Outgoing = Request | Notification | Response


@attrs.define(eq=False)
class Sent:
    """A request that a raw client has sent, and what has come of it so far."""

    request: Request
    #: Seconds that it takes when all is well; None if it may never end.
    duration: float | None
    wire: Wire | None = None
    response: Response | None = None
    #: An HTTP status that came instead of a response.
    status: int | None = None
    #: Whether the server made use of a right not to answer here, such as a rate limit.
    excused: bool = False
    heard_of: bool = False
    cancelled: bool = False
    #: From when the server must have known of the cancellation.
    silent_from: float | None = None
    began: float = attrs.Factory(trio.current_time)

    @property
    def is_over(self) -> bool:
        return self.response is not None or self.status is not None or self.excused

    @property
    def fate(self) -> str:
        if self.response is None:
            return f"HTTP {self.status}" if self.status else "no answer"
        outcome = self.response.outcome
        return "a result" if isinstance(outcome, dict) else f"an error: {outcome}"

    def __str__(self) -> str:
        name = self.request.params.get("name")
        return f"{self.request.method}{f' {name}' if name else ''} (id {self.request.id})"


class RawClient(abc.ABC):
    """One connection, or on HTTP one session or group of requests."""

    #: Whether messages arrive in the order in which the server sent them.
    is_ordered = True

    def __init__(self, trial: Trial, nursery: trio.Nursery, label: str) -> None:
        self.trial = trial
        self.protocol = trial.scenario.protocol
        self.sent: dict[object, Sent] = {}
        self.wires: list[Wire] = []
        #: Whether we have done nothing so far that lets the server off answering.
        self.sound = True
        #: Whether we are done with it.
        self.left = False
        #: What went wrong on the way to the server, if anything.
        self.trouble: str | None = None
        self._nursery = nursery
        self._label = label
        self._ids = itertools.count(1)

    @property
    def is_stateless(self) -> bool:
        return self.protocol == revisions.STATELESS

    @abc.abstractmethod
    async def open(self) -> None: ...

    @abc.abstractmethod
    async def transmit(self, message: Outgoing, sent: Sent | None = None, share: float = 1) -> None:
        """Send the message, or that share of its bytes."""

    @abc.abstractmethod
    async def leave(self) -> None:
        """End it as a good client would."""

    async def abort(self, sent: Sent) -> None:
        await self.transmit(Notification(methods.CANCELLED, {"requestId": sent.request.id}))

    async def cancel(self, sent: Sent) -> None:
        sent.cancelled = True
        self.note("client", f"cancels {sent}")
        await self.abort(sent)

    def running(self) -> list[Sent]:
        """Return what may be cancelled, which the handshake may not."""
        return [
            s for s in self.sent.values() if not (s.is_over or s.cancelled) and s.request.id != 1
        ]

    def note(self, side: str, text: str) -> None:
        self.trial.note(side, f"{self._label}{text}")

    def end(self, how: Callable[[Wire], None], text: str) -> None:
        self.note("client", text)
        self.sound, self.left = False, True
        for wire in self.wires:
            how(wire)

    def build(self, method: str, params: Json) -> Request:
        request_id = next(self._ids)
        meta: Json = {"progressToken": request_id} if method == "tools/call" else {}
        meta = _META | meta if self.is_stateless else meta
        return Request(request_id, method, {**params, "_meta": meta} if meta else params)

    async def request(self, method: str, params: Json, duration: float | None = 0) -> Sent:
        sent = Sent(self.build(method, params), duration)
        self.sent[sent.request.id] = sent
        self.note("client", f"sends {sent}")
        await self.transmit(sent.request, sent)
        return sent

    async def probe(self) -> Sent:
        return await self.request("server/discover" if self.is_stateless else "ping", {})

    async def greet(self, *, malformed: bool = False) -> Sent:
        if self.is_stateless:
            sent = Sent(self.build("server/discover", {}), 0)
            if malformed:
                sent.request.params["_meta"] = _META | {revisions.PROTOCOL_VERSION: "1999-01-01"}
        else:
            params = {"protocolVersion": self.protocol, "capabilities": {}, "clientInfo": _IDENTITY}
            sent = Sent(self.build("initialize", {} if malformed else params), 0)
        self.sent[sent.request.id] = sent
        self.note("client", f"sends {'a bad ' * malformed}{sent}")
        await self.transmit(sent.request, sent)
        return sent

    def take(self, frame: bytes) -> None:
        parsed: jsonrpc.Message | list[jsonrpc.Message] = Invalid("it is nested too deeply")
        with suppress(ValueError):
            parsed = jsonrpc.parse(frame)
        for message in parsed if isinstance(parsed, list) else [parsed]:
            bad = isinstance(message, Invalid) or (
                isinstance(message, Response) and isinstance(message.outcome, ProtocolError)
            )
            self.trial.check("clean-wire", [f"the server sent: {excerpt(frame)}"] if bad else [])
            if isinstance(message, Response):
                self._take_response(message)
            elif isinstance(message, Notification):
                self._take_notification(message)
            elif isinstance(message, Request) and self.is_stateless:
                self.trial.fail(
                    "clean-wire",
                    f"{self.protocol} has no requests from a server, yet it sent {message.method}",
                )
            elif isinstance(message, Request) and not self.left:
                refusal = RemoteError(jsonrpc.METHOD_NOT_FOUND, "not offered")
                answer = Response(message.id, {} if message.method == "ping" else refusal)
                self._nursery.start_soon(self.transmit, answer)

    def _take_response(self, response: Response) -> None:
        if response.id is None:
            return self.note("server", f"reports an error: {response.outcome}")
        if (sent := self.sent.get(response.id)) is None:
            # An error may answer a frame that we cut, or a stray reply of ours.
            stray = isinstance(response.outcome, dict)
            return self.trial.check(
                "one-outcome", [f"a result for id {response.id!r}, never used"] * stray
            )
        outcome = response.outcome
        failed = "" if isinstance(outcome, dict) else f" with an error: {excerpt(str(outcome), 60)}"
        self.note("server", f"answers {sent}{failed}")
        self.trial.check("one-outcome", [f"a second response to {sent}"] * bool(sent.response))
        sent.response = response
        return self._judge_silence(sent, "a response")

    def _take_notification(self, notification: Notification) -> None:
        params = notification.params
        subscription = jsonrpc.meta_of(params).get(revisions.SUBSCRIPTION_ID)
        owner = params.get("progressToken", subscription)
        if not isinstance(owner, int | str) or (sent := self.sent.get(owner)) is None:
            return
        overdue = self.is_ordered and subscription is None and sent.response is not None
        if not sent.heard_of or sent.cancelled or overdue:
            self.note("server", f"sends {notification.method} for id {owner}")
        if subscription is None and self.is_ordered:
            self.trial.check(
                "progress-ends", [f"progress came for {sent}, answered before"] * overdue
            )
        if subscription is not None and not sent.heard_of:
            early = notification.method != methods.ACKNOWLEDGED
            self.trial.check("acknowledged-first", [f"{notification.method} came first"] * early)
        sent.heard_of = True
        self._judge_silence(sent, notification.method)

    def _judge_silence(self, sent: Sent, what: str) -> None:
        if sent.silent_from is not None and trio.current_time() > sent.silent_from:
            self.trial.fail(
                "silent-after-cancel",
                f"{what} came for {sent}, after the server had read its cancellation",
            )

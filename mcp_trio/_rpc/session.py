"""What a server keeps of a client that began with ``initialize``."""

import itertools

import attrs

from .._errors import ConnectionLostError, McpError
from .._wire import jsonrpc, methods
from .._wire.jsonrpc import Json, Notification, Response
from .budgets import Budget
from .call import Responder
from .changes import ChangeSubscription
from .pending import Pending, PendingRequests


@attrs.define
class Peer:
    """A client's account of itself, given with one request or once for its session."""

    revision: str
    info: object
    capabilities: Json
    log_level: str | None


class Session:
    """The state of one handshake: its peer, what that watches, and our open requests to it."""

    def __init__(self, peer: Peer, budget: Budget) -> None:
        self.peer = peer
        self.changes = ChangeSubscription(methods.LIST_CHANGES, budget)
        self.pending = PendingRequests[Pending]()
        self._ids = itertools.count(1)
        self._draining = False

    async def request(
        self, responder: Responder, method: str, params: Json
    ) -> Json | McpError | None:
        """Ask the client, and return the outcome; or None if there is no stream to ask on."""
        request_id, pending = next(self._ids), Pending()
        frame = jsonrpc.encode(jsonrpc.Request(request_id, method, params))
        self.pending[request_id] = pending
        try:
            if self._draining or not await responder.send(frame):
                return None
            while pending.response is None:
                await pending.sleep()
            return pending.response.outcome
        finally:
            if self.pending.pop(request_id, None):  # so that the client stops asking its user
                withdrawal = Notification(methods.CANCELLED, {"requestId": request_id})
                responder.send_nowait(jsonrpc.encode(withdrawal))

    def drain(self) -> None:
        """Note that no more answers can come."""
        self._draining = True
        self.changes.close()
        for request_id in list(self.pending):
            self.pending.settle(Response(request_id, ConnectionLostError("the session is ending")))

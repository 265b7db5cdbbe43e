"""The raw client on Streamable HTTP. Each request has a connection, which stays open after it."""

import attrs
import h11
import trio

from ..._os.sockets import describe
from ..._os.streams import BROKEN
from ..._wire import headers as mcp_headers
from ..._wire import jsonrpc, revisions
from ..._wire.codec import MAX_MESSAGE_SIZE, LimitError
from ..._wire.jsonrpc import Request
from ..._wire.sse import EventParser
from ...testing._wires import Wire, share_of
from .._trial import Trial
from .raw_client import Outgoing, RawClient, Sent
from .raw_duplex import Address

_COME_BACK_LATER = (429, 503)


@attrs.define(eq=False)
class Exchange:
    """One HTTP request and its response."""

    what: str
    wire: Wire | None = None
    status: int | None = None
    ended: bool = False


class HttpClient(RawClient):
    """A raw client on Streamable HTTP."""

    is_ordered = False

    def __init__(
        self,
        trial: Trial,
        nursery: trio.Nursery,
        label: str,
        address: Address,
        param_headers: dict[str, mcp_headers.ParamHeaders],
    ) -> None:
        super().__init__(trial, nursery, label)
        self.session: str | None = None
        self.deletion: Exchange | None = None
        self.streams: list[Exchange] = []
        self.last_notice: Exchange | None = None
        self._address = address
        self._param_headers = param_headers

    async def open(self) -> None:
        await trio.lowlevel.checkpoint()

    def _headers(self, message: Outgoing | None) -> dict[str, str]:
        headers = {"host": self._address.authority, "accept": "application/json, text/event-stream"}
        if isinstance(message, Request) and self.is_stateless:
            revision = jsonrpc.meta_of(message.params)[revisions.PROTOCOL_VERSION]
            headers |= {mcp_headers.PROTOCOL_VERSION: revision, mcp_headers.METHOD: message.method}
            if name := mcp_headers.name_of(message.method, message.params):
                mirrored = mcp_headers.param_values(
                    self._param_headers.get(name, {}), message.params.get("arguments")
                )
                mirrored[mcp_headers.NAME] = name
                headers |= {key: mcp_headers.encode_value(value) for key, value in mirrored.items()}
        elif getattr(message, "method", None) != "initialize":
            headers[mcp_headers.PROTOCOL_VERSION] = self.protocol
            headers |= {mcp_headers.SESSION_ID: self.session} if self.session else {}
        return headers | {name.lower(): value for name, value in self._address.headers.items()}

    async def _begin(
        self, method: str, message: Outgoing | None, sent: Sent | None = None, share: float = 1
    ) -> Exchange:
        exchange = Exchange(str(sent) if sent else f"the {method}")
        body, headers = jsonrpc.encode(message) if message else b"", self._headers(message)
        if body:
            headers |= {"content-type": "application/json", "content-length": str(len(body))}
        http = h11.Connection(h11.CLIENT)
        head = h11.Request(method=method, target=self._address.path, headers=list(headers.items()))
        data = http.send(head) + http.send(h11.Data(data=body)) + http.send(h11.EndOfMessage())
        try:
            exchange.wire = wire = Wire.over(await self._address.dial(), self._nursery)
        except BROKEN as error:
            self.trouble, exchange.ended = f"could not connect: {describe(error)}", True
            return exchange
        self.wires.append(wire)
        if sent is not None:
            sent.wire = wire
        wire.write(share_of(data, share))
        self._nursery.start_soon(self._read, http, wire, exchange, sent)
        return exchange

    async def transmit(self, message: Outgoing, sent: Sent | None = None, share: float = 1) -> None:
        exchange = await self._begin("POST", message, sent, share)
        if sent is None:
            self.last_notice = exchange

    async def _read(
        self, http: h11.Connection, wire: Wire, exchange: Exchange, sent: Sent | None
    ) -> None:
        events, body = None, bytearray()
        try:
            while not isinstance(
                event := http.next_event(), h11.EndOfMessage | h11.ConnectionClosed
            ):
                if isinstance(event, h11.Response):
                    events = self._take_head(event, exchange)
                elif not isinstance(event, h11.Data):
                    http.receive_data(await wire.read())
                elif events is None:
                    body += event.data[: MAX_MESSAGE_SIZE - len(body)]
                else:
                    for arrived in events.feed(bytes(event.data)):
                        if arrived.name == b"message" and arrived.data.strip():
                            self.take(arrived.data)
            self._take_end(exchange, sent, bytes(body))
            if sent and not sent.is_over and events and events.last_id and not self.is_stateless:
                sent.excused = True  # it may end a stream that can be resumed
        except (h11.ProtocolError, LimitError):
            if wire.peer_left:
                self.note("server", f"breaks off its answer to {exchange.what}")
        finally:
            exchange.ended = True
            self.trial.wake()

    def _take_head(self, head: h11.Response, exchange: Exchange) -> EventParser | None:
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        exchange.status = head.status_code
        if not self.is_stateless:
            self.session = self.session or headers.get(mcp_headers.SESSION_ID)
        if head.status_code >= 300 or exchange.what in ("the GET", "the DELETE"):
            self.note("server", f"answers {exchange.what} with HTTP {head.status_code}")
        self.trial.wake()
        is_stream = headers.get("content-type", "").startswith("text/event-stream")
        return EventParser(MAX_MESSAGE_SIZE) if is_stream else None

    def _take_end(self, exchange: Exchange, sent: Sent | None, body: bytes) -> None:
        if sent is None or exchange.status is None:
            return
        if exchange.status >= 300:
            sent.status, sent.excused = exchange.status, exchange.status in _COME_BACK_LATER
        elif body:
            self.take(body)

    async def abort(self, sent: Sent) -> None:
        if not self.is_stateless:
            await super().abort(sent)
        elif sent.wire is not None:
            sent.wire.close()

    async def stand_by(self) -> Exchange:
        self.note("client", "opens the GET stream")
        self.streams.append(await self._begin("GET", None))
        return self.streams[-1]

    async def delete(self) -> Exchange:
        self.sound = False
        self.deletion = await self._begin("DELETE", None)
        return self.deletion

    async def leave(self) -> None:
        if self.session is not None and self.deletion is None:
            self.note("client", "deletes the session")
            deletion = await self.delete()
            await self.trial.until(lambda: deletion.ended, self.trial.timeout)
        self.end(Wire.close, "closes its connections")

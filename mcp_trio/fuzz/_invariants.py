"""What is judged. A level says what the specification makes of a violation."""

from typing import Literal

import attrs

from .._wire.revisions import STATELESS

Level = Literal["MUST", "SHOULD", "hygiene"]


@attrs.frozen
class Invariant:
    """A rule that a subject must keep, and how strongly the specification demands it."""

    claim: str
    level: Level
    #: The level in the stateless revision, if that is stricter.
    stateless_level: Level | None = None
    #: The level in the stateless revision on stdio, if that is stricter still.
    stateless_stdio_level: Level | None = None

    def level_in(self, protocol: str, transport: str) -> Level:
        if protocol != STATELESS:
            return self.level
        on_stdio = self.stateless_stdio_level if transport == "stdio" else None
        return on_stdio or self.stateless_level or self.level


#: What is judged by comparing a process before and after.
GROWTH = {"sockets-closed", "descriptors-released", "descendants-reaped"}
OF_THE_PROCESS = GROWTH | {"stays-up"}

INVARIANTS = {
    # Of both sides.
    "one-outcome": Invariant("each request has exactly one outcome, and it is its own", "MUST"),
    "stays-up": Invariant("the program does not exit or hang unless told to", "hygiene"),
    "sockets-closed": Invariant("a socket whose peer or owner has gone is closed", "hygiene"),
    "descriptors-released": Invariant("open descriptors do not pile up", "hygiene"),
    "descendants-reaped": Invariant(
        "what a server started ends with it, or with its client", "hygiene"
    ),
    # Of clients.
    "teardown-time": Invariant("closing is prompt, whatever the server does", "hygiene"),
    "keeps-working": Invariant("with a sound server, connecting and calling succeed", "hygiene"),
    "cancel-returns": Invariant("a cancelled call ends without waiting for the server", "hygiene"),
    "cancel-reaches-server": Invariant(
        "the server learns of a cancellation", "SHOULD", None, "MUST"
    ),
    "cancel-closes-stream": Invariant(
        "the POST of a cancelled call is closed", "hygiene", "SHOULD"
    ),
    "disconnect-noticed": Invariant("a call fails once its connection has ended", "hygiene"),
    "exit-noticed": Invariant("a call fails once the server's process has exited", "hygiene"),
    "close-ends-calls": Invariant("no call still waits after close", "hygiene"),
    "close-ends-requests": Invariant("no request or stream outlives close", "hygiene"),
    "child-gone-at-close": Invariant("the server is reaped when close returns", "SHOULD"),
    "failed-connect-reaped": Invariant("a failed handshake leaves no process", "SHOULD"),
    "no-overlap": Invariant("a retry starts only once the old process has exited", "hygiene"),
    "no-repeat": Invariant("a tool call that may have run is not sent again", "hygiene"),
    "host-death": Invariant("servers end when their client is killed", "hygiene"),
    # Of servers.
    "keeps-answering": Invariant("each request on a sound connection is answered", "MUST"),
    "clean-wire": Invariant("nothing but valid messages is sent", "MUST"),
    "silent-after-cancel": Invariant(
        "nothing more is sent for a cancelled request", "SHOULD", None, "MUST"
    ),
    "progress-ends": Invariant("no progress is reported after the response", "MUST"),
    "exits-at-eof": Invariant("the server exits when its input ends", "hygiene", "SHOULD"),
    "acknowledged-first": Invariant("a subscription begins with its acknowledgement", "MUST"),
    "session-ends": Invariant("a request for a deleted session gets 404", "MUST"),
    "streams-end-with-session": Invariant("a deleted session's streams are closed", "hygiene"),
    # Of hosts.
    "one-generation": Invariant("two processes of one server never run at once", "hygiene"),
}

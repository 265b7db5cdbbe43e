"""The table of the protocol's revisions, and the ``_meta`` keys of the stateless one."""

import attrs


@attrs.frozen(kw_only=True)
class Revision:
    """What the messages of one revision can hold. The defaults are those of the newest."""

    batches: bool = False
    audio: bool = True
    resource_links: bool = True
    elicitation: bool = True
    #: Whether forms have modes and multiple choice, and a sample has tools and several blocks.
    rich_questions: bool = True
    #: Whether a client takes the empty event that makes a stream resumable.
    primed_streams: bool = True


STATELESS = "2026-07-28"

_JUNE_2025 = Revision(rich_questions=False, primed_streams=False)
_MARCH_2025 = attrs.evolve(_JUNE_2025, batches=True, resource_links=False, elicitation=False)

#: Newest first.
REVISIONS = {
    STATELESS: Revision(),
    "2025-11-25": Revision(),
    "2025-06-18": _JUNE_2025,
    "2025-03-26": _MARCH_2025,
    "2024-11-05": attrs.evolve(_MARCH_2025, audio=False),
}
ALL = tuple(REVISIONS)
#: Those that begin with ``initialize``.
HANDSHAKE = ALL[1:]
#: What to assume of an HTTP request that names no revision.
BEFORE_THE_HEADER = "2025-03-26"

PROTOCOL_VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"
PROGRESS_TOKEN = "progressToken"

#: The keys of a request's ``_meta`` that describe one connection, and must not travel further.
HOP_KEYS = frozenset(
    {PROTOCOL_VERSION, CLIENT_INFO, CLIENT_CAPABILITIES, LOG_LEVEL, SUBSCRIPTION_ID, PROGRESS_TOKEN}
)


def sampled_types(revision: str) -> tuple[str, ...] | None:
    """Return the types that a sampled message may have, if it is limited to one plain block."""
    if (facts := REVISIONS[revision]).rich_questions:
        return None
    return ("text", "image", "audio") if facts.audio else ("text", "image")

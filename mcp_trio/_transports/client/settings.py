"""What a client's options mean for its transport."""

from collections.abc import Callable

import attrs


@attrs.frozen(kw_only=True)
class Settings:
    """The limits and the retry policy that a transport works with."""

    max_message_size: int
    connect_timeout: float
    #: Whether a broken standing stream is opened again.
    recovers: bool
    #: Network errors in a row, or failed resumptions, that end the connection.
    max_errors: int
    #: Seconds after which a stream has proved itself.
    stable_after: float
    #: The seconds to wait after so many failures in a row.
    backoff: Callable[[int], float]

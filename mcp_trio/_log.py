"""The package's loggers."""

import logging

from ._text import excerpt

log = logging.getLogger("mcp_trio")
_wire_log = logging.getLogger("mcp_trio.wire")


def trace(direction: str, frame: bytes) -> None:
    if _wire_log.isEnabledFor(logging.DEBUG):
        extra = {"direction": direction, "frame": bytes(frame)}  # a long line is a bytearray
        _wire_log.debug("%s %s", direction, excerpt(frame, 2000), extra=extra)

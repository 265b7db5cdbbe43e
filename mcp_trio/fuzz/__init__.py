"""Fuzzes the order and timing of lifecycle events, in any client or server."""

try:
    import hypothesis
    import psutil
except ImportError as error:
    raise ImportError("the fuzzer needs an extra: pip install 'mcp-trio[fuzz]'") from error

from ._outside import CannotFuzzError
from ._report.findings import Finding, Report
from ._running import explore, replay
from ._subjects import ClientSubject, ServerSubject

del hypothesis, psutil

__all__ = [
    "CannotFuzzError",
    "ClientSubject",
    "Finding",
    "Report",
    "ServerSubject",
    "explore",
    "replay",
]

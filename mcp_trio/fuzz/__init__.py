"""Fuzzes the order and timing of lifecycle events, in any client or server."""

import warnings

from .._errors import missing_extra as _missing_extra

try:
    with warnings.catch_warnings():
        # Hypothesis looks for references to Trio's generator, and sees none after ``gc.freeze``.
        warnings.filterwarnings("ignore", "It looks like `register_random`")
        import hypothesis
    import psutil
except ImportError as error:
    raise _missing_extra("the fuzzer", "fuzz", error) from error

from ._outside import CannotFuzzError
from ._report.findings import Finding, Report
from ._running import explore, replay
from ._subjects import ClientSubject, ServerSubject

del hypothesis, psutil, warnings

__all__ = [
    "CannotFuzzError",
    "ClientSubject",
    "Finding",
    "Report",
    "ServerSubject",
    "explore",
    "replay",
]

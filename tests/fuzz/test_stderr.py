"""A crash is named by its error, in the same way each time and in any language."""

import pytest

from mcp_trio.fuzz import _stderr

PYTHON_GROUP = """\
ValueError: an error that was only logged
  + Exception Group Traceback (most recent call last):
  |   File "/app/main.py", line 3, in <module>
  | ExceptionGroup: unhandled errors in a TaskGroup (2 sub-exceptions)
  +-+---------------- 1 ----------------
    |   File "/app/session.py", line 12, in respond
    | AssertionError: Request 17 already responded to
    +---------------- 2 ----------------
    |   File "/app/stdio.py", line 9, in reader
    | anyio.BrokenResourceError
    +------------------------------------"""
PYTHON_BARE = """\
Traceback (most recent call last):
  File "/app/session.py", line 12, in respond
  File "/lib/anyio/streams/memory.py", line 7, in send_nowait
anyio.ClosedResourceError"""
NODE = """\
\x1b[31mError: write EPIPE\x1b[0m
    at afterWriteDispatched (node:internal/stream_base_commons:161:15)
Node.js v22.1.0"""
GO = "panic: send on closed channel\n\ngoroutine 41 [running]:\nmain.serve(0xc000012345)"
RUST = "thread 'main' panicked at src/main.rs:4:5:\nexplicit panic"


@pytest.mark.parametrize(
    ("text", "signature"),
    [
        (PYTHON_GROUP, "AssertionError-Request-already-responded-to"),
        (PYTHON_BARE, "ClosedResourceError-in-respond"),
        (NODE, "Error-write-EPIPE"),
        (GO, "panic-send-on-closed-channel"),
        (RUST, "thread-panicked-at"),
        ("listening\nshutting down", ""),
    ],
)
def test_the_signature_of_a_crash(text, signature):
    log = _stderr.StderrLog()
    for line in text.splitlines():
        log.add(line)
    lines = log.since(0)
    assert _stderr.signature(lines) == signature
    assert _stderr.has_stack_trace(lines) == bool(signature)
    shown = _stderr.relevant_part(lines, or_else_the_end=False)
    assert _stderr.headline(shown) == _stderr.headline(lines)


def test_a_flood_keeps_its_end(monkeypatch):
    monkeypatch.setattr(_stderr, "MAX_SIZE", 20)
    log = _stderr.StderrLog()
    for number in range(1000):
        log.add(f"line {number}")
    assert log.whole() == "(998 earlier lines were dropped)\nline 998\nline 999\n"
    assert log.since(999) == ["line 999"]

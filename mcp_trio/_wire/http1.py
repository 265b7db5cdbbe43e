"""Writes HTTP/1.1. Our few kinds of head need only the one check here."""

import re
from collections.abc import Iterable

LAST_CHUNK = b"0\r\n\r\n"

_FIELD = rb"[!#$%&'*+\-.^_`|~0-9A-Za-z]++: [\t -~\x80-\xff]*+\r\n"
_FIRST_LINE = rb"(?:[A-Za-z-]++ [!-~]++ HTTP/1\.1|HTTP/1\.1 \d{3} [ -~]*+)\r\n"
_HEAD = re.compile(rb"%s(?:%s)*+\r\n" % (_FIRST_LINE, _FIELD))


def encode_head(first_line: str, fields: Iterable[tuple[str, str]]) -> bytes:
    """Raise ValueError, which shows no value, if any part could break out of its line."""
    lines = [first_line, *map(": ".join, fields), "\r\n"]
    try:
        head = "\r\n".join(lines).encode("latin-1")
    except UnicodeError:
        head = b""
    if head.count(b"\n") != len(lines) or not _HEAD.fullmatch(head):
        raise ValueError("a header or the URL has characters that HTTP forbids")
    return head


def chunk(data: bytes) -> list[bytes]:
    return [b"%x\r\n" % len(data), data, b"\r\n"] if data else []

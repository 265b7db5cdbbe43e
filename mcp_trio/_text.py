"""Makes text from a peer, or with secrets in it, fit for errors, logs and terminals."""

import re
from urllib.parse import urlsplit

# Control characters but tab and newline, line separators, direction overrides, lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out every character that a terminal would act on, but for tab and newline."""
    text = text.replace("\r\n", "\n")
    # A table is ten times as quick as a call for each character, of which there may be millions.
    found = set(_UNPRINTABLE.findall(text))
    return text.translate({ord(each): ascii(each)[1:-1] for each in found}) if found else text


def excerpt(text: str | bytes, length: int = 200) -> str:
    """Return the start of ``text`` as one printable line."""
    start = text[: length * 4]
    line = " ".join((start if isinstance(start, str) else start.decode(errors="replace")).split())
    clipped = len(line) > length or len(start) < len(text)
    return printable(line[:length]) + ("..." if clipped else "")


def public_url(url: str) -> str:
    """Drop the user, password and query, where URLs carry their secrets."""
    parts = urlsplit(url)
    return printable(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")

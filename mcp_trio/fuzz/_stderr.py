"""What a subject writes to standard error, and which part of it explains a failure."""

import re
from collections import deque
from collections.abc import Sequence

from .._text import printable

#: The most characters that are kept of one process; the oldest lines go first.
MAX_SIZE = 4 * 1024 * 1024

_SEARCHED_LINES = 400
_LINES_BEFORE, _LINES_AFTER = 6, 4
_WORDS_IN_A_CAUSE = 7
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# The headline of an uncaught error, as Python, JavaScript, the JVM, .NET, Go and Rust print it.
_HEADLINE = re.compile(
    r"(?:Uncaught |Unhandled exception\. |Exception in thread \S+ )?(?:[\w$]+\.)*"
    r"(?P<error>\w*(?:Error|Exception)(?: \[\w+\])?(?::.*)?)"
    r"|(?P<panic>(?:panic|fatal error|Fatal Python error): .*|thread .* panicked at .*)"
)
_PYTHON_FRAME = re.compile(r'File "(.*)", line \d+, in (\S+)')
_FRAME = re.compile(rf"{_PYTHON_FRAME.pattern}|at .*:\d+.*|goroutine \d+ .*|thread .* panicked .*")
# Quoted text, and words with a digit or a slash, differ between two sightings of one error.
_VARIABLE = re.compile(r"""'[^']*'|"[^"]*"|\S*[\d/\\]\S*""")


class StderrLog:
    """The lines that one process has written to standard error."""

    def __init__(self) -> None:
        #: How many lines there have been, which marks a position for `since`.
        self.count = 0
        self._lines: deque[str] = deque()
        self._size = 0

    def add(self, line: str) -> None:
        self.count += 1
        self._lines.append(line)
        self._size += len(line) + 1
        while self._size > MAX_SIZE:
            self._size -= len(self._lines.popleft()) + 1

    def since(self, position: int) -> list[str]:
        """Return the last few hundred lines after ``position``, without colours."""
        wanted = min(self.count - position, len(self._lines), _SEARCHED_LINES)
        return [_COLOUR.sub("", self._lines[index]) for index in range(-wanted, 0)]

    def whole(self) -> str:
        dropped = self.count - len(self._lines)
        lines = [f"({dropped:,} earlier lines were dropped)"] * bool(dropped) + list(self._lines)
        return printable("".join(f"{_COLOUR.sub('', line)}\n" for line in lines))


def _bare(line: str) -> str:
    """Strip the margin that Python draws around the members of an exception group."""
    return line.lstrip(" \t|").rstrip()


def _last_headline(lines: Sequence[str]) -> int | None:
    """Find the last error. In an exception group one with a message is the cause of the others."""
    last = None
    for index in reversed(range(len(lines))):
        is_in_group = lines[index].lstrip().startswith(("|", "+"))
        if last is not None and not is_in_group:
            break
        if _HEADLINE.fullmatch(line := _bare(lines[index])):
            if ":" in line or not is_in_group:
                return index
            last = index if last is None else last
    return last


def headline(lines: Sequence[str]) -> str:
    """Return the line that names the last error, or nothing."""
    index = _last_headline(lines)
    return "" if index is None else _bare(lines[index])


def has_stack_trace(lines: Sequence[str]) -> bool:
    return bool(headline(lines)) and any(_FRAME.fullmatch(_bare(line)) for line in lines)


def signature(lines: Sequence[str]) -> str:
    """Return a name for the last error that is the same each time that it happens, or nothing."""
    if (index := _last_headline(lines)) is None:
        return ""
    match = _HEADLINE.fullmatch(_bare(lines[index]))
    assert match is not None
    words = re.findall(r"[A-Za-z_]+", _VARIABLE.sub(" ", match["error"] or match["panic"]))
    if len(words) == 1:  # with no message, name the place from which its library was called
        library = _bare(lines[index]).partition(".")[0]
        frames = filter(None, (_PYTHON_FRAME.fullmatch(_bare(line)) for line in lines[:index]))
        places = [frame[2] for frame in frames if library not in re.split(r"[/\\]", frame[1])]
        words += ["in", *re.findall(r"\w+", places[-1], re.ASCII)] if places else []
    return "-".join(words[:_WORDS_IN_A_CAUSE])[:80]


def relevant_part(lines: Sequence[str], *, or_else_the_end: bool) -> list[str]:
    """Return the last error with a few lines around it."""
    lines = [line for line in lines if line.strip(" \t|^~+-0123456789")]
    if (index := _last_headline(lines)) is None:
        return lines[-_LINES_BEFORE:] if or_else_the_end else []
    return lines[max(0, index - _LINES_BEFORE) : index + 1 + _LINES_AFTER]

"""From a file to plain values."""

import json
import re
from pathlib import Path
from typing import Any

from ..._text import printable
from ..errors import ConfigError

MAX_FILE_SIZE = 256 * 2**20  # Claude Code keeps its history in the same file as its servers
#: Files that have other uses, and so need not hold servers.
GENERAL_FILES = ("settings", "config", ".claude", "claude_desktop_config", "opencode")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE:
            raise config_error(path, f"the file is larger than {MAX_FILE_SIZE >> 20} MiB")
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise config_error(path, error.strerror or "the file cannot be read") from None
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        raise config_error(
            path, "this is neither UTF-8 nor UTF-16; save it as UTF-8", before
        ) from None
    return re.sub(r"\r\n?", "\n", text)


def config_error(path: Path, problem: str, before: str | None = None) -> ConfigError:
    """``before`` is the text up to the fault. None of it is shown, since it may hold secrets."""
    lines = (before or "").split("\n")
    place = "" if before is None else f", line {len(lines)}, column {len(lines[-1]) + 1}"
    return ConfigError(printable(f"{path}{place}: {problem}"))


def read_document(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if not text.strip() and not path.stem.startswith(GENERAL_FILES):
        raise config_error(path, "the file is empty")  # as when it is caught halfway through a save
    try:
        document = (_toml if path.suffix.lower() == ".toml" else _jsonc)(path, text)
    except RecursionError:
        raise config_error(path, "the values are nested too deeply") from None
    if not isinstance(document, dict):
        raise config_error(path, "the top level must be an object")
    return document


def _toml(path: Path, text: str) -> object:
    import tomllib

    try:
        return tomllib.loads(text)
    except ValueError as error:
        problem, _, place = str(error).partition(" (at ")
    before = text
    if found := re.search(r"line (\d+), column (\d+)\)$", place):
        *lines, last = text.split("\n")[: int(found[1])]
        before = "\n".join([*lines, last[: int(found[2]) - 1]])
    raise _syntax_error(path, problem, before, text)


def _jsonc(path: Path, text: str) -> object:
    # Not a JSON5 parser, which would read "C:\Users\me" as "C:Usersme" without a word.
    import rapidjson

    try:
        return rapidjson.loads(
            text, parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS
        )
    except ValueError as error:
        if not (found := re.fullmatch(r"Parse error at offset (\d+): (.*?)\.?", str(error))):
            raise config_error(path, "this is not valid JSON") from None
    before, problem = text.encode()[: int(found[1])].decode(errors="ignore"), found[2]
    if problem == "The document is empty" and before == text:
        return {}
    raise _syntax_error(path, problem, before, text)


def _syntax_error(path: Path, problem: str, before: str, text: str) -> ConfigError:
    rest = text[len(before) :]
    if "escape" in problem.lower():
        problem += r" (write each backslash twice, as in C:\\Users)"
    elif not rest:
        problem += " (the file ends too soon)"
    elif rest.startswith("```"):
        problem += " (remove the ``` lines that Markdown puts around code)"
    elif not " " <= rest[0] <= "~" and rest[0] != "\n":
        problem += f" (found U+{ord(rest[0]):04X}; only plain quotes and spaces will do)"
    return config_error(path, problem, before)

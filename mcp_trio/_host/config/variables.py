"""Fills in the variables of a config file. What is filled in is never expanded again."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from ..._text import excerpt
from ..errors import ConfigError
from .fields import EntryError, Fields
from .syntax import read_text

_BRACED = r"\$\{(?P<braced>(?:[^{}]|\{[^{}]*\})*+)\}"
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"


@attrs.frozen(kw_only=True)
class ConfigInput:
    """A value that a config file wants from the user, as in VS Code's ``${input:id}``.

    Attributes:
        id: Its name in the file.
        description: What to tell the user. This is the file's text, unchecked.
        password: Whether to hide what is typed.
        default: The value to suggest.
        options: The values to choose from; empty if any will do.
    """

    id: str
    description: str | None = None
    password: bool = False
    default: str | None = attrs.field(default=None, repr=False)
    options: tuple[str, ...] = ()


OnInput = Callable[[ConfigInput], str | None]


@attrs.define(kw_only=True)
class Variables:
    """The values of a file's variables, with one method for each dialect's way to expand them."""

    file: Path
    project: Path
    environ: Mapping[str, str]
    inputs: Any
    on_input: OnInput | None
    answers: dict[str, str | None] = attrs.Factory(dict)

    def literal(self, text: str) -> str:
        return text

    def common(self, text: str) -> str:
        """Claude, Cursor and Windsurf share a key, so their forms are read alike."""
        return re.sub(_BRACED, self._replace, text)

    def gemini(self, text: str) -> str:
        return re.sub(rf"{_BRACED}|\$(?P<bare>{_NAME})", self._replace, text)

    def vscode(self, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            value = self._editor_variable(match["braced"])
            return match[0] if value is None else value  # left for a shell, as VS Code leaves it

        return re.sub(_BRACED, replace, text)

    def opencode(self, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            return self.env(match[2]) if match[1] == "env" else self._contents(match[2])

        return re.sub(r"\{(env|file):([^{}]+)\}", replace, text)

    def env(self, name: str) -> str:
        if (value := self.environ.get(name)) is None:
            raise EntryError(f"the environment variable {excerpt(name)} is not set")
        return value

    def _replace(self, match: re.Match[str]) -> str:
        body = match["braced"] if match["braced"] is not None else match["bare"]
        if found := re.fullmatch(rf"(?:env:)?({_NAME}):-(.*)", body, re.DOTALL):
            return self.environ.get(found[1]) or self.common(found[2])
        if (value := self._editor_variable(body)) is not None:
            return value
        return self.env(body) if re.fullmatch(_NAME, body) else match[0]

    def _editor_variable(self, body: str) -> str | None:
        match body.partition(":"):
            case "env", ":", name:
                return self.env(name)
            case "input", ":", name:
                return self._input(name)
            case "file", ":", name:
                return self._contents(name)
            case (("command" | "config" | "workspaceFolder"), ":", _):
                raise EntryError(f"only the editor knows the value of ${{{excerpt(body)}}}")
            case (("workspaceFolder" | "workspaceRoot" | "cwd" | "CLAUDE_PROJECT_DIR"), "", _):
                return str(self.project)
            case "workspacePath", "", _ if body not in self.environ:  # in Gemini's extensions
                return str(self.project)
            case "workspaceFolderBasename", "", _:
                return self.project.name
            case "userHome", "", _:
                return expand_home("~")
            case (("pathSeparator" | "/"), "", _):
                return os.sep
        return None

    def _contents(self, name: str) -> str:
        return read_named_file(self.file.parent / expand_home(name)).strip()

    def _input(self, name: str) -> str:
        wanted = self._declared(name)
        if self.on_input is None:
            answer = self.answers.get(name, wanted.default)
        elif name in self.answers:
            answer = self.answers[name]
        else:
            answer = self.answers[name] = self.on_input(wanted)
        if answer is None:
            about = f" ({excerpt(wanted.description)})" if wanted.description else ""
            raise EntryError(f"it needs the input '{excerpt(name)}'{about}")
        return answer

    def _declared(self, name: str) -> ConfigInput:
        for entry in self.inputs if isinstance(self.inputs, list) else ():
            if isinstance(entry, dict) and entry.get("id") == name:
                fields = Fields(entry, path="inputs.")
                options = [
                    option.get("value") if isinstance(option, dict) else option
                    for option in fields.items("options")
                ]
                return ConfigInput(
                    id=name,
                    description=fields.text("description"),
                    password=bool(fields.flag("password")),
                    default=fields.text("default"),
                    options=tuple(map(str, options)),
                )
        return ConfigInput(id=name)


def expand_home(path: str) -> str:
    return os.path.expanduser(path) if "\0" not in path else path  # noqa: PTH111  # keeps "./"


def read_named_file(path: Path) -> str:
    """Read a file that an entry names. A pipe or a terminal there would hang the listing."""
    if not os.path.isfile(path):  # noqa: PTH113  # never raises
        raise EntryError(f"there is no file {excerpt(str(path), 1000)}")
    try:
        return read_text(path)
    except ConfigError as error:
        raise EntryError(str(error)) from None

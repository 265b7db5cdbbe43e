"""``mcp-trio tools``."""

import inspect
import json
import sys
from collections.abc import Iterator
from itertools import islice

import click

from ..._text import excerpt
from ...types import Tool
from ..configs import brief
from ..connection import ConnectingCommand, Connection
from ..layout import console_for, say_table, say_wrapped
from ..lookup import find, listed
from ..output import aside, complain, is_terminal, json_option, one_line, say, say_json
from ..schema import Schema

_SUMMARY_LENGTH = 220
_DEEPEST_FIELD = 3
_MAX_FIELDS = 500


@click.command(cls=ConnectingCommand)
@click.argument("names", nargs=-1, metavar="[TOOL]...")
@json_option
def tools(connection: Connection, names: tuple[str, ...], as_json: bool) -> None:
    """List a server's tools, or describe some in full."""
    found = connection.use(lambda client: listed(client.list_tools))
    if names:
        found = [find(name, found, "tool") for name in names]
    if as_json:
        say_json({"tools": [tool.to_wire() for tool in found]})
        return
    if not found:
        server = connection.server
        is_limited = server.source and (server.allow_tools is not None or server.deny_tools)
        limits = f" that the settings in {brief(server.source)} allow" if server.source else ""
        complain(f"the server has no tools{limits if is_limited else ''}")
    on_terminal = is_terminal(sys.stdout)
    for place, tool in enumerate(found):
        if place and (names or on_terminal):
            say()
        _say_signature(tool)
        description = inspect.cleandoc(tool.description or tool.title or "")
        if on_terminal and not names:
            description = excerpt(description.partition("\n\n")[0], _SUMMARY_LENGTH)
        say_wrapped([(description, "")], indent=4)
        if names:
            _say_fields("Argument", Schema.of(tool.input_schema))
            _say_fields("Result", Schema.of(tool.output_schema))
    if found and not names:
        aside.tip("\n`tools NAME` describes one in full.")


def _say_signature(tool: Tool) -> None:
    schema = Schema.of(tool.input_schema)
    required = schema.required()
    parameters = [
        [
            (one_line(name) + ("" if name in required else "?"), ""),
            (f": {one_line(value.describe())}{_default(value)}", "dim"),
        ]
        for name, value in schema.properties().items()
    ]
    opening = [(one_line(tool.name), "bold cyan"), ("(", "")]
    closing = [(")", ""), *_claims(tool)]
    inner = [part for parameter in parameters for part in [(", ", ""), *parameter]][1:]
    length = sum(len(text) for text, _ in [*opening, *inner, *closing])
    if not (parameters and is_terminal(sys.stdout)) or length <= console_for(sys.stdout).width:
        say_wrapped([*opening, *inner, *closing])
        return
    say_wrapped(opening)
    for parameter in parameters:
        say_wrapped([*parameter, (",", "")], indent=2)
    say_wrapped(closing)


def _default(schema: Schema) -> str:
    default = schema.keyword("default")
    return "" if default is None else f" = {excerpt(json.dumps(default, ensure_ascii=False), 60)}"


def _claims(tool: Tool) -> list[tuple[str, str]]:
    if tool.annotations and tool.annotations.read_only_hint:
        return [("  read-only", "green")]
    if tool.annotations and tool.annotations.destructive_hint:
        return [("  destructive", "red")]
    return []


def _say_fields(heading: str, schema: Schema) -> None:
    # References can make a small schema describe a huge tree.
    if rows := list(islice(_fields(schema), _MAX_FIELDS)):
        say()
        if not is_terminal(sys.stdout):
            say(f"{heading}s:")
        say_table([heading, "Type", "Description"], rows)


def _fields(schema: Schema, prefix: str = "", depth: int = 1) -> Iterator[list[str]]:
    required = schema.required()
    for name, field in schema.properties().items():
        label = prefix + name + ("" if name in required else "?")
        yield [label, field.describe() + _default(field), field.text("description")]
        if depth < _DEEPEST_FIELD:
            yield from _fields(field, f"{prefix}{name}.", depth + 1)
            yield from _fields(field.items(), f"{prefix}{name}[].", depth + 1)

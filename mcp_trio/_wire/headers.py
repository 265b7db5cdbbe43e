"""The rules by which a stateless request is mirrored into HTTP headers."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .._text import excerpt
from .jsonrpc import Json
from .methods import facts

PROTOCOL_VERSION = "mcp-protocol-version"
SESSION_ID = "mcp-session-id"
METHOD = "mcp-method"
NAME = "mcp-name"

#: Each ``Mcp-Param-*`` header of a tool, with the path to its value in the arguments.
ParamHeaders = dict[str, tuple[str, ...]]

_ANNOTATION = "x-mcp-header"
_TOKEN = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")
_PLAIN = re.compile(r"(?:[!-~](?:[ -~]*[!-~])?)?")
_ENCODED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_DATA_KEYWORDS = ("const", "default", "enum", "examples")
_CONTAINERS = (dict, list)
_NAME_MAPS = ("$defs", "definitions", "patternProperties", "dependentSchemas")


def is_token(text: object) -> bool:
    return isinstance(text, str) and _TOKEN.fullmatch(text) is not None


def encode_value(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if _PLAIN.fullmatch(text) and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='surrogatepass')).decode()}?="


def decode_value(header: str) -> str:
    """Undo `encode_value`. Raises ValueError."""
    if match := _ENCODED.fullmatch(header):
        return base64.b64decode(match[1], validate=True).decode(errors="surrogatepass")
    if not _PLAIN.fullmatch(header.replace("\t", " ")):
        raise ValueError("it has characters that must be encoded")
    return header


def name_of(method: str, params: Json) -> Any:
    """Return the value that ``Mcp-Name`` mirrors, or None if the method has none."""
    return params.get(key) if (key := facts(method).named_by) else None


def param_headers(input_schema: Json) -> ParamHeaders:
    """Find a tool's ``x-mcp-header`` annotations. Raises ValueError if one breaks the rules."""
    headers: ParamHeaders = {}
    for schema, path in _annotated(input_schema):
        name = schema[_ANNOTATION]
        kinds = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
        if not is_token(name):
            problem = "is not a valid header name"
        elif not path:
            problem = "is not on a property that 'properties' alone leads to"
        elif [kind for kind in kinds if kind != "null"] not in (
            ["string"],
            ["integer"],
            ["boolean"],
        ):
            problem = "is not on a string, integer or boolean"
        elif (header := f"mcp-param-{name.lower()}") in headers:
            problem = "is used twice"
        else:
            headers[header] = path
            continue
        raise ValueError(f"{_ANNOTATION} {excerpt(repr(name))} {problem}")
    return headers


def _annotated(root: Json) -> Iterator[tuple[Json, tuple[str, ...] | None]]:
    """Yield each annotated subschema; its path is None if it is not statically reachable."""
    pending: list[tuple[Any, tuple[str, ...] | None]] = [(root, ())]
    for schema, path in pending:  # which grows, since nested generators would cost depth times size
        if isinstance(schema, list):
            pending += [(item, None) for item in schema if item and isinstance(item, _CONTAINERS)]
        elif isinstance(schema, dict):
            if _ANNOTATION in schema:
                yield schema, path
            for keyword, value in schema.items():
                if keyword == "properties" and isinstance(value, dict):
                    pending += [
                        (child, None if path is None else (*path, name))
                        for name, child in value.items()
                        if child and isinstance(child, _CONTAINERS)
                    ]
                elif keyword in _NAME_MAPS and isinstance(value, dict):
                    pending.append((list(value.values()), None))
                elif keyword not in _DATA_KEYWORDS and isinstance(value, _CONTAINERS):
                    pending.append((value, None))


def param_values(headers: ParamHeaders, arguments: object) -> Json:
    """Return the argument that each header mirrors, leaving out those absent or null."""
    values = {}
    place, holder = None, arguments
    for header, path in headers.items():
        if path[:-1] != place:  # headers that share a holder come together, so it is found once
            place, holder = path[:-1], arguments
            for step in place:
                if (holder := holder.get(step) if isinstance(holder, Mapping) else None) is None:
                    break
        value = holder.get(path[-1]) if isinstance(holder, Mapping) else None
        if isinstance(value, str | int | float):
            values[header] = value
    return values

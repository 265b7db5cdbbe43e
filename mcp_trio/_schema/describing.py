"""From type hints to JSON Schema."""

import datetime
import decimal
import enum
import pathlib
import re
import typing
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

from .._wire import codec
from .._wire.jsonrpc import Json
from ..types import Model
from . import portable, pydantic_types
from .docstrings import read_docstring
from .dumping import to_json
from .hints import (
    LISTS,
    MAPS,
    NO_DEFAULT,
    SETS,
    Member,
    is_alias,
    is_pydantic_class,
    is_record,
    is_union,
    one_level_in,
    origin_of,
    unwrapped,
)
from .markers import MarkerError, read_markers
from .members import members_of
from .validation import OwnSchema

_SIMPLE: dict[object, Json] = {
    Any: {},
    object: {},
    None: {"type": "null"},
    type(None): {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    typing.LiteralString: {"type": "string"},
    bytes: {"type": "string", "contentEncoding": "base64"},
    decimal.Decimal: {"type": "string", "format": "decimal"},
    pathlib.Path: {"type": "string", "format": "path"},
    uuid.UUID: {"type": "string", "format": "uuid"},
    datetime.datetime: {"type": "string", "format": "date-time"},
    datetime.date: {"type": "string", "format": "date"},
    datetime.time: {"type": "string", "format": "time"},
    datetime.timedelta: {"type": "string", "format": "duration"},
}
_BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
    "pattern": "pattern",
    "min_length": "min",
    "max_length": "max",
}
_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}


def schema_of(hint: Any, *, as_result: bool = False, enforced: bool = False) -> Json:
    """Return the schema of a hint. Raises TypeError, naming what JSON cannot hold.

    The ``enforced`` schema is the one that arguments are checked against. It allows anything where
    pydantic has the say, since a validator or an alias may take more than its schema shows.
    """
    builder = _Builder(as_result, enforced)
    return builder.with_definitions(builder.schema(hint))


def object_schema(
    members: Iterable[Member],
    *,
    others: Any = None,
    as_result: bool = False,
    enforced: bool = False,
) -> Json:
    """Return the schema of an object. ``others`` is the hint of any further members."""
    builder = _Builder(as_result, enforced)
    schema = builder.record(members)
    if others is not None:
        schema["additionalProperties"] = builder.schema(others) or True
    return builder.with_definitions(schema)


class _Builder:
    """A translator from hints to one schema, with the definitions that it has needed so far.

    Classes are written in place, which models read best. Only recursive ones use ``$ref``.
    """

    def __init__(self, as_result: bool, enforced: bool) -> None:
        self._as_result = as_result
        self._enforced = enforced
        self._open: list[object] = []
        self._recursive: dict[object, str] = {}
        self._definitions: Json = {}

    def with_definitions(self, schema: Json) -> Json:
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def schema(self, hint: Any) -> Json:
        if not pydantic_types.holds_pydantic(hint):
            return self._ours(hint)
        if self._enforced:
            return {}
        schema = pydantic_types.describe(hint, self.schema, as_result=self._as_result)
        return _with_plain_header(portable.with_definitions_in_place(schema, self._definitions))

    def _ours(self, hint: Any) -> Json:
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin is Annotated:
            return _annotate(self.schema(arguments[0]), arguments[1:])
        if is_alias(hint):
            return self._named(hint, lambda: self.schema(one_level_in(hint)))
        if (inner := one_level_in(hint)) is not hint:
            return self.schema(inner)
        if origin is Literal:
            return _choice(arguments)
        if is_union(hint):
            return {"anyOf": [self.schema(option) for option in arguments]}
        if origin is None and hint in _SIMPLE:
            return dict(_SIMPLE[hint])
        if isinstance(hint, type) and issubclass(hint, enum.Enum):
            return _choice(hint)
        if isinstance(hint, type) and issubclass(hint, Model):
            return {"type": "object"}
        if is_record(hint):
            return self._named(hint, lambda: self._class(hint))
        return self._container(hint, origin or hint, arguments)

    def _container(self, hint: Any, kind: Any, arguments: tuple[Any, ...]) -> Json:
        if kind is tuple and arguments and arguments[-1] is not ...:
            items = [self.schema(item) for item in arguments]
            size = {"minItems": len(items), "maxItems": len(items)}
            return {"type": "array", **portable.positions(items), **size}
        if kind is tuple or kind in LISTS or kind in SETS:
            schema: Json = {
                "type": "array",
                "items": self.schema(arguments[0] if arguments else Any),
            }
            return schema | {"uniqueItems": True} if kind in SETS else schema
        if kind in MAPS:
            key, value = (self.schema(part) for part in arguments or (str, Any))
            schema = {"type": "object", "additionalProperties": value or True}
            if key.get("type") == "integer":
                return schema | {"propertyNames": {"pattern": "^-?[0-9]+$"}}
            if key.get("type", "string") == "string":
                return schema | {"propertyNames": key} if len(key) > 1 else schema
        name = hint.__name__ if isinstance(hint, type) and not arguments else hint
        raise TypeError(
            f"there is no JSON Schema for {name}; use a JSON type, an attrs class, a dataclass, "
            "a TypedDict or a pydantic 2 model"
        )

    def _named(self, hint: Any, build: Callable[[], Json]) -> Json:
        if hint in self._open:
            taken = hint.__name__ in [*self._recursive.values(), *self._definitions]
            name = f"{hint.__name__}{len(self._recursive) if taken else ''}"
            return {"$ref": f"#/$defs/{self._recursive.setdefault(hint, name)}"}
        self._open.append(hint)
        schema = build()
        self._open.pop()
        if hint in self._recursive:
            self._definitions[self._recursive[hint]] = dict(schema)
        return schema

    def _class(self, hint: Any) -> Json:
        schema = self.record(members_of(hint, as_result=self._as_result))
        if description := _class_description(hint):
            schema["description"] = description
        return schema

    def record(self, members: Iterable[Member]) -> Json:
        properties, required = {}, []
        for member in members:
            try:
                properties[member.key] = schema = self.schema(member.hint)
            except TypeError as error:
                raise type(error)(f"{member.name}: {error}") from None
            general = (None, _class_description(member.hint))
            if member.description and schema.get("description") in general:
                schema["description"] = member.description
            if self._enforced and member.other_keys:  # the loader sees to it that one is there
                properties |= {key: {} for key in member.other_keys}
            elif member.required:
                required.append(member.key)
            elif member.default is not NO_DEFAULT and member.default is not None:
                with suppress(TypeError, ValueError):  # a sentinel, or an infinity
                    schema["default"] = codec.decode(codec.encode(to_json(member.default)))
        schema = {"type": "object", "properties": properties}
        if not self._as_result:  # which may be of a subclass, or gain fields later
            schema["additionalProperties"] = False
        return schema | {"required": required} if required else schema


def _class_description(hint: Any) -> str | None:
    cls = origin_of(unwrapped(hint))
    return read_docstring(cls)[0] if is_record(cls) or is_pydantic_class(cls) else None


def _choice(options: Iterable[object]) -> Json:
    return portable.one_of([to_json(option) for option in options])


def _annotate(schema: Json, markers: Iterable[object]) -> Json:
    marks = read_markers(markers)
    for attribute, value in marks.bounds:
        _bound(schema, attribute, value)
    return _with_plain_header(schema | marks.labels)


def _with_plain_header(schema: Json) -> Json:
    """Drop the null from a property with a header, since clients want it to have one plain type."""
    if "x-mcp-header" in schema and len(options := schema.get("anyOf", ())) == 2:
        kept: list[Json] = [option for option in options if option != {"type": "null"}]
        if len(kept) == 1:
            del schema["anyOf"]
            return kept[0] | schema
    return schema


def _bound(schema: Json, attribute: str, value: Any) -> None:
    """Add a bound. One that JSON Schema would ignore is refused, since the author relies on it."""
    keyword = _BOUNDS[attribute]
    if keyword in ("min", "max"):
        keywords = {kind: keyword + size for kind, size in _SIZES.items()}
    else:
        kinds = ["string"] if keyword == "pattern" else ["integer", "number"]
        keywords = dict.fromkeys(kinds, keyword)
    if not (options := [option for option in options_of(schema) if option.get("type") in keywords]):
        raise MarkerError(f"{attribute} applies only to JSON's {' or '.join(keywords)}")
    if isinstance(value, re.Pattern):
        if value.flags & ~re.UNICODE != re.compile(value.pattern).flags & ~re.UNICODE:
            raise MarkerError("a schema has no place for a pattern's flags; write them as in (?i)")
        value = value.pattern
    for option in options:
        bound = {(keyword := keywords[option["type"]]): value}
        try:
            OwnSchema(bound)
        except ValueError as error:
            raise MarkerError(f"{attribute} is invalid: {error}") from None
        if option.setdefault(keyword, value) == value:
            continue
        if keyword in ("pattern", "multipleOf"):  # both the earlier bound and this one must hold
            option.setdefault("allOf", []).append(bound)
        else:
            option[keyword] = (max if "min" in keyword.lower() else min)(option[keyword], value)


def options_of(schema: Json) -> list[Json]:
    """Return the members of a union, or else the schema itself."""
    if "anyOf" not in schema:
        return [schema]
    return [leaf for option in schema["anyOf"] for leaf in options_of(option)]

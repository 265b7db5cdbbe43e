"""From type hints to JSON Schema."""

import datetime
import decimal
import enum
import pathlib
import typing
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

from .._wire import codec
from .._wire.jsonrpc import Json
from ..types import Model
from .docstrings import read_docstring
from .dumping import to_json
from .hints import (
    LISTS,
    MAPS,
    NO_DEFAULT,
    SETS,
    Field,
    Member,
    is_alias,
    is_record,
    is_union,
    members_of,
    one_level_in,
    origin_of,
    unwrapped,
)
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
# The keys are the attribute names of `Field`, which annotated-types and msgspec use too.
_LABELS = {
    "title": "title",
    "description": "description",
    "documentation": "description",
    "header": "x-mcp-header",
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


def schema_of(hint: Any, *, as_result: bool = False) -> Json:
    """Return the schema of a hint. Raises TypeError, naming what JSON cannot hold."""
    builder = _Builder(as_result)
    return builder.with_definitions(builder.schema(hint))


def object_schema(
    members: Iterable[Member], *, others: Any = None, as_result: bool = False
) -> Json:
    """``others`` is the hint of further members, if there may be any."""
    builder = _Builder(as_result)
    schema = builder.record(members)
    if others is not None:
        schema["additionalProperties"] = builder.schema(others) or True
    return builder.with_definitions(schema)


class _Builder:
    """A translator from hints to one schema, with the definitions that it has needed so far.

    Classes are written in place, which models read best. Only recursive ones use ``$ref``.
    """

    def __init__(self, as_result: bool) -> None:
        self._as_result = as_result
        self._open: list[object] = []
        self._recursive: dict[object, str] = {}
        self._definitions: Json = {}

    def with_definitions(self, schema: Json) -> Json:
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def schema(self, hint: Any) -> Json:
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
            return {"type": "array", "prefixItems": items, **size}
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
        raise TypeError(f"there is no JSON Schema for {name}")

    def _named(self, hint: Any, build: Callable[[], Json]) -> Json:
        if hint in self._open:
            taken = hint.__name__ in self._recursive.values()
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
                properties[member.name] = schema = self.schema(member.hint)
            except TypeError as error:
                raise TypeError(f"{member.name}: {error}") from None
            general = (None, _class_description(member.hint))
            if member.description and schema.get("description") in general:
                schema["description"] = member.description
            if isinstance(member.default, Field):
                raise TypeError(
                    f"{member.name}: a Field goes into the hint: Annotated[..., Field()]"
                )
            if member.required:
                required.append(member.name)
            elif member.default is not NO_DEFAULT and member.default is not None:
                with suppress(TypeError, ValueError):  # a sentinel, or an infinity
                    schema["default"] = codec.decode(codec.encode(to_json(member.default)))
        schema = {"type": "object", "properties": properties}
        if not self._as_result:  # which may be of a subclass, or gain fields later
            schema["additionalProperties"] = False
        return schema | {"required": required} if required else schema


def _class_description(hint: Any) -> str | None:
    hint = unwrapped(hint)
    return read_docstring(origin_of(hint))[0] if is_record(hint) else None


def _choice(options: Iterable[object]) -> Json:
    values = [to_json(option) for option in options]
    kinds = {type(value) for value in values}
    return {**(_SIMPLE.get(kinds.pop(), {}) if len(kinds) == 1 else {}), "enum": values}


def _annotate(schema: Json, notes: Iterable[object]) -> Json:
    for note in notes:
        if isinstance(note, str):
            schema["description"] = note
            continue
        _annotate(schema, getattr(note, "metadata", None) or ())
        for attribute, keyword in _LABELS.items():
            if isinstance(value := getattr(note, attribute, None), str | int | float):
                schema[keyword] = value
        for attribute in _BOUNDS:
            value = getattr(note, attribute, None)
            if (value := getattr(value, "pattern", value)) is not None:  # it may be compiled
                _bound(schema, attribute, value)
    # Clients take a header only from a property with one plain type.
    if "x-mcp-header" in schema and len(options := schema.get("anyOf", ())) == 2:
        kept: list[Json] = [option for option in options if option != {"type": "null"}]
        if len(kept) == 1:
            del schema["anyOf"]
            return kept[0] | schema
    return schema


def _bound(schema: Json, attribute: str, value: object) -> None:
    """A bound that JSON Schema would ignore is refused, since the author relies on it."""
    keyword = _BOUNDS[attribute]
    if keyword in ("min", "max"):
        keywords = {kind: keyword + size for kind, size in _SIZES.items()}
    else:
        kinds = ["string"] if keyword == "pattern" else ["integer", "number"]
        keywords = dict.fromkeys(kinds, keyword)
    if not (options := [option for option in options_of(schema) if option.get("type") in keywords]):
        raise TypeError(f"{attribute} applies only to JSON's {' or '.join(keywords)}")
    for option in options:
        bound = {keywords[option["type"]]: value}
        try:
            OwnSchema(bound)
        except ValueError as error:
            raise TypeError(f"{attribute} is invalid: {error}") from None
        option.update(bound)


def options_of(schema: Json) -> list[Json]:
    """Return the members of a union, or else the schema itself."""
    if "anyOf" not in schema:
        return [schema]
    return [leaf for option in schema["anyOf"] for leaf in options_of(option)]

"""Rewrites schemas into the forms that editors and model APIs take, without changing their meaning.

Several of those refuse an array without ``items`` or an enum without a type, and several do not
follow ``$ref`` or know ``const`` and ``oneOf``.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .._wire.jsonrpc import Json
from .validation import size_of

_PREFIX = "#/$defs/"
_MAX_REPEATED = 2_000  # bytes; a larger definition that is used twice keeps its `$ref`
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_DATA = ("const", "default", "enum", "examples")
_BY_NAME = ("properties", "patternProperties", "$defs")


def one_of(values: list[Any]) -> Json:
    """Return the schema for some constants, with one typed enum for each of their types."""
    groups: dict[str | None, list[Any]] = {}
    for value in values:
        groups.setdefault(_TYPES.get(type(value)), []).append(value)
    if None in groups or not groups:
        return {"enum": values}
    options: list[Json] = [
        {"type": kind} if kind == "null" else {"type": kind, "enum": group}
        for kind, group in groups.items()
    ]
    return options[0] if len(options) == 1 else {"anyOf": options}


def positions(items: list[Json]) -> Json:
    """Return the keywords for the items of a tuple. Its length is bounded elsewhere."""
    distinct = [item for index, item in enumerate(items) if item not in items[:index]]
    if len(distinct) == 1:
        return {"items": distinct[0]}
    # `items` applies to none of them, but a reader that lacks `prefixItems` takes it for all.
    return {"prefixItems": items, "items": {"anyOf": distinct}}


def rewritten(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Return a copy in which each subschema has been changed, from the inside out."""
    if isinstance(schema, list):
        return [rewritten(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _BY_NAME:
            copy[keyword] = {name: rewritten(item, change) for name, item in value.items()}
        elif keyword not in _DATA:
            copy[keyword] = rewritten(value, change)
    return change(copy)


def plainer(schema: Json) -> Json:
    """Change one subschema of those that pydantic writes."""
    if "discriminator" in schema and "oneOf" in schema:  # the tags already exclude each other
        del schema["discriminator"]
        schema["anyOf"] = schema.pop("oneOf")
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "enum" in schema and "type" not in schema and "anyOf" not in schema:
        schema |= one_of(schema.pop("enum"))
    if schema.get("type") == "array" and "items" not in schema:
        fixed = schema.get("prefixItems")
        is_whole = fixed and schema.get("maxItems") == len(fixed)
        schema |= positions(schema.pop("prefixItems")) if is_whole else {"items": {}}
    return schema


def reachable(graph: Mapping[str, Iterable[str]], starts: Iterable[str]) -> set[str]:
    found, pending = set(), list(starts)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += graph.get(name, ())
    return found


def _references(schema: Json) -> Iterator[str]:
    found: list[Json] = []
    rewritten(schema, lambda part: found.append(part) or part)  # type: ignore[func-returns-value]
    return (part["$ref"].removeprefix(_PREFIX) for part in found if "$ref" in part)


def with_definitions_in_place(schema: Json, definitions: Json) -> Json:
    """Return the schema with its definitions written out, and move the others to ``definitions``.

    Those are the recursive ones, and large ones that are used twice. A clash of names is avoided.
    """
    own = schema.pop("$defs", {})
    graph = {name: list(_references(each)) for name, each in own.items()}
    uses = [*_references(schema), *(name for names in graph.values() for name in names)]
    kept = {name for name in own if name in reachable(graph, graph[name])}
    kept |= {name for name in own if uses.count(name) > 1 and size_of(own[name]) > _MAX_REPEATED}
    suffix = ""

    def replace(part: Json, *, always: bool = False) -> Json:
        if (name := str(part.get("$ref")).removeprefix(_PREFIX)) not in own:
            return part
        if name in kept and not always:
            return part | {"$ref": f"{_PREFIX}{name}{suffix}"}
        beside = {keyword: value for keyword, value in part.items() if keyword != "$ref"}
        return dict(rewritten(own[name], replace)) | beside

    for number in range(2, len(definitions) + 4):
        moved = {f"{name}{suffix}": rewritten(own[name], replace) for name in sorted(kept)}
        if all(definitions.get(name, each) == each for name, each in moved.items()):
            break
        suffix = f"_{number}"
    definitions |= moved
    return replace(schema, always=True) if "$ref" in schema else dict(rewritten(schema, replace))

"""Finds what a ``$ref`` points to, within one document. It never opens a URL or a file."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urljoin

import attrs

from ..._wire.jsonrpc import Json
from .budget import Budget

_MAX_URI_LENGTH = 2_048
_ROOT_URI = "https://schema.invalid/"  # a base for relative ids, where the root has none

#: The URI of each dialect, by a number that later ones have higher.
DIALECTS = {
    4: "http://json-schema.org/draft-04/schema#",
    6: "http://json-schema.org/draft-06/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
_HOLD_SCHEMAS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "contains"}
    | {"additionalItems", "additionalProperties", "propertyNames", "contentSchema"}
    | {"unevaluatedItems", "unevaluatedProperties"}
)
_NAME_SCHEMAS = frozenset(
    {"$defs", "definitions", "properties", "patternProperties", "dependentSchemas", "dependencies"}
)


def _bare(uri: object) -> str:
    return str(uri).removesuffix("#").removeprefix("https://").removeprefix("http://")


_BY_NAME = {_bare(uri): number for number, uri in DIALECTS.items()} | {
    "json-schema.org/schema": 2020
}


def dialect_named(uri: object) -> int | None:
    """Return the number of a dialect, whose URI people write with either scheme."""
    return _BY_NAME.get(_bare(uri))


@attrs.define(eq=False)
class Resource:
    """A schema that has a URI of its own, with the anchors that are declared inside it."""

    uri: str
    schema: Json
    dialect: int
    anchors: dict[str, Json] = attrs.Factory(dict)
    #: The name of ``$recursiveAnchor`` is the empty string.
    dynamic_anchors: dict[str, Json] = attrs.Factory(dict)


class Document:
    """A whole schema, indexed by the ids and anchors in it."""

    def __init__(self, root: Json, budget: Budget) -> None:
        """Raise ValueError for an unknown dialect or a malformed id."""
        self.root = Resource(_ROOT_URI, root, _dialect_of(root, 2020))
        self._resources = {_ROOT_URI: self.root}
        self._homes: dict[int, Resource] = {}
        self._budget = budget
        self._index(root, self.root)

    def _index(self, schema: Json, resource: Resource) -> None:
        self._budget.tick()
        name = schema.get("id" if resource.dialect == 4 else "$id")
        # Before 2019, a reference hides all that stands beside it.
        if isinstance(name, str) and (resource.dialect >= 2019 or "$ref" not in schema):
            uri, anchor = _join(resource.uri, name)
            if uri != resource.uri:
                resource = Resource(uri, schema, _dialect_of(schema, resource.dialect))
                self._resources.setdefault(uri, resource)
            if anchor:
                resource.anchors[anchor] = schema
        self._homes[id(schema)] = resource
        if isinstance(name := schema.get("$anchor"), str):
            resource.anchors[name] = schema
        if isinstance(name := schema.get("$dynamicAnchor"), str):
            resource.anchors[name] = resource.dynamic_anchors[name] = schema
        if schema.get("$recursiveAnchor") is True and schema is resource.schema:
            resource.dynamic_anchors[""] = schema
        for child in _subschemas(schema):
            if isinstance(child, dict):
                self._index(child, resource)

    def home_of(self, schema: object, around: Resource) -> Resource:
        """Return the resource that a subschema of ``around`` belongs to, which may be itself."""
        return self._homes.get(id(schema), around)

    def resolve(self, reference: str, base: Resource) -> tuple[Any, Resource]:
        """Return the target, and its resource. Raises ValueError if it is not in this document."""
        uri, fragment = _join(base.uri, reference)
        if (resource := self._resources.get(uri)) is None:
            raise ValueError(f"{reference} is outside the schema, and is never fetched")
        target: Any = resource.schema
        try:
            if fragment and not fragment.startswith("/"):
                return resource.anchors[fragment], resource
            for step in fragment.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) and key.isdigit() else key]
                resource = self.home_of(target, resource)
        except (LookupError, TypeError):
            raise ValueError(f"{reference} points to nothing") from None
        return target, resource


def _subschemas(schema: Json) -> Iterator[Any]:
    for keyword, value in schema.items():
        if keyword in _HOLD_SCHEMAS:
            yield from value if isinstance(value, list) else [value]
        elif keyword in _NAME_SCHEMAS and isinstance(value, dict):
            yield from value.values()


def _dialect_of(schema: Json, default: int) -> int:
    if "$schema" not in schema:
        return default
    if (dialect := dialect_named(schema["$schema"])) is None:
        raise ValueError(f"the dialect {schema['$schema']} is not supported")
    return dialect


def _join(base: str, reference: str) -> tuple[str, str]:
    """Return the absolute URI, and the decoded fragment."""
    if len(base) + len(reference) > _MAX_URI_LENGTH:
        raise ValueError(f"it has a URI of over {_MAX_URI_LENGTH:,} characters")
    uri, _, fragment = reference.partition("#")
    return urljoin(base, uri) if uri else base, unquote(fragment)

"""Estimates what a schema can cost, since the validator cannot be stopped once it has begun."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import attrs

MAX_SUBSCHEMAS = 100_000
MAX_CHAIN = 100

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_IN_PLACE_MAPS = ("dependentSchemas", "dependencies")
_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
#: Of each of these, at most one subschema applies to any one part of a value.
_TO_PARTS = (
    *("items", "prefixItems", "additionalItems", "contains"),
    *("additionalProperties", "propertyNames", *_UNEVALUATED),
)


@attrs.define(eq=False)
class _Node:
    """One subschema, with its links to the subschemas that it applies."""

    #: Subschemas for the same value; and groups, of which one member applies to a part of it.
    in_place: list["_Node"] = attrs.Factory(list)
    to_parts: list[list["_Node"]] = attrs.Factory(list)
    #: Finding what is unevaluated runs the subschemas again.
    passes: int = 1
    #: The longest run of subschemas for the same value; 0 until it is known.
    chain: int = 0


class Subschemas:
    """The graph of a schema. Where a reference could mean several places, it means all.

    Attributes:
        recursive: Whether the validator may follow a value to any depth.
        size: How many subschemas can be reached.
        chain: The most levels of the validator's stack that one level of a value takes.
    """

    def __init__(self, root: dict[str, Any]) -> None:
        """Raise ValueError or RecursionError if even a flat value could cost too much."""
        self.recursive = False
        self._resources: dict[str, list[Any]] = defaultdict(list, {"": [root]})
        self._anchors: dict[str, list[Any]] = defaultdict(list)
        self._index(root)
        self._nodes: dict[int, _Node] = {}
        self._open: set[_Node] = set()
        self._links = 0
        self._root = self._node(root)
        self.size = len(self._nodes)
        self._ordered: list[_Node] = []  # each after those that it applies in place
        self.chain = max(self._chain(node, 1) for node in self._nodes.values())
        if not self.is_cheap(0):
            raise ValueError(f"its references expand to over {MAX_SUBSCHEMAS:,} subschemas")

    def is_cheap(self, depth: int) -> bool:
        """Whether few enough subschemas apply along any path into a value this deep."""
        below: dict[_Node, int] = {}
        for _ in range(depth + 1):
            costs: dict[_Node, int] = {}
            for node in self._ordered:
                here = node.passes * sum(costs[other] for other in node.in_place)
                parts = sum(max(below.get(other, 0) for other in group) for group in node.to_parts)
                if (cost := 1 + here + parts) > MAX_SUBSCHEMAS:
                    return False
                costs[node] = cost
            if costs == below:
                break
            below = costs
        return True

    def _index(self, value: Any) -> None:
        if isinstance(value, dict):
            for keyword in ("$anchor", "$dynamicAnchor", "$id", "id"):
                if isinstance(name := value.get(keyword), str):
                    uri, _, anchor = name.partition("#") if "id" in keyword else ("", "", name)
                    if uri:
                        self._resources[_last_segment(uri)].append(value)
                    if anchor:
                        self._anchors[anchor].append(value)
        if isinstance(value, dict | list):
            for child in value.values() if isinstance(value, dict) else value:
                self._index(child)

    def _targets(self, reference: str) -> list[Any]:
        uri, _, fragment = reference.partition("#")
        if (fragment := unquote(fragment)) and not fragment.startswith("/"):
            return self._anchors.get(fragment, [])
        if uri:
            bases = self._resources.get(_last_segment(uri), [])
        else:
            bases = list({id(s): s for named in self._resources.values() for s in named}.values())
        self._count(len(bases))
        return [_follow(base, fragment) for base in bases]

    def _count(self, links: int) -> None:
        self._links += links
        if self._links > MAX_SUBSCHEMAS:
            raise ValueError(f"it has over {MAX_SUBSCHEMAS:,} subschemas")

    def _node(self, schema: dict[str, Any]) -> _Node:
        if (node := self._nodes.get(id(schema))) is not None:
            self.recursive |= node in self._open
            return node
        node = self._nodes[id(schema)] = _Node(passes=1 + any(k in schema for k in _UNEVALUATED))
        self._open.add(node)
        for keyword, value in schema.items():
            if keyword in _REFERENCES and isinstance(value, str):
                node.in_place += self._all(self._targets(value))
            elif keyword in _IN_PLACE:
                node.in_place += self._all(value)
            elif keyword in _IN_PLACE_MAPS:
                node.in_place += self._all(_values(value))
            elif keyword == "patternProperties":
                node.to_parts += ([other] for other in self._all(_values(value)))
            elif keyword == "properties" or keyword in _TO_PARTS:
                group = list(self._all(_values(value) if keyword == "properties" else value))
                node.to_parts += [group] if group else []
        self._open.remove(node)
        return node

    def _all(self, schemas: Any) -> Iterator[_Node]:
        for schema in schemas if isinstance(schemas, list) else [schemas]:
            if isinstance(schema, dict):
                self._count(1)
                yield self._node(schema)

    def _chain(self, node: _Node, level: int) -> int:
        if not node.chain and level <= MAX_CHAIN:
            node.chain = 1 + max((self._chain(o, level + 1) for o in node.in_place), default=0)
            self._ordered.append(node)
        if not 0 < node.chain <= MAX_CHAIN:
            raise ValueError(f"its references go in a circle, or over {MAX_CHAIN} levels deep")
        return node.chain


def _values(mapping: Any) -> list[Any]:
    return list(mapping.values()) if isinstance(mapping, dict) else []


def _last_segment(uri: str) -> str:
    return unquote(uri).rpartition("/")[2]


def _follow(value: Any, pointer: str) -> Any:
    for step in pointer.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value

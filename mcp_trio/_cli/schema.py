"""Reads what a JSON Schema allows. It comes from a server, so any part may be nonsense."""

import json
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any
from urllib.parse import unquote

import attrs

_MAX_PARTS = 1000


@attrs.frozen
class Schema:
    """Some schemas that a value may fit, and the document that their references point into."""

    root: Any
    nodes: tuple[Any, ...]

    @classmethod
    def of(cls, root: Any) -> "Schema":
        return cls(root, (root,))

    def _parts(self, *combinators: str) -> Iterator[dict[str, Any]]:
        pending, seen = list(reversed(self.nodes)), set[int]()
        while pending and len(seen) < _MAX_PARTS:
            if isinstance(node := pending.pop(), dict) and id(node) not in seen:
                seen.add(id(node))
                yield node
                pending.append(self._resolve(node.get("$ref")))
                for key in combinators or ("allOf", "anyOf", "oneOf"):
                    pending.extend(reversed(_list(node.get(key))))

    def _resolve(self, reference: Any) -> Any:
        if not isinstance(reference, str) or reference.partition("/")[0] != "#":
            return None
        node = self.root
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            if isinstance(node, list):
                node = {str(index): item for index, item in enumerate(node)}
            node = node.get(key) if isinstance(node, dict) else None
        return node

    def _below(self, key: str) -> "Schema":
        return Schema(self.root, tuple(part[key] for part in self._parts() if key in part))

    def choices(self) -> list[Any]:
        """The values named by ``enum`` and ``const``."""
        return [value for part in self._parts() for value in _choices(part)]

    def titled_choices(self) -> list[tuple[Any, str]]:
        """`choices`, each with the name to show for it, or an empty one."""
        found = []
        for part in self._parts():
            titles = [part.get("title")] if "const" in part else _list(part.get("enumNames"))
            for value, title in zip(_choices(part), chain(titles, repeat("")), strict=False):
                found.append((value, title if isinstance(title, str) else ""))
        return found

    def keyword(self, key: str) -> Any:
        """The value of a keyword such as ``default``, or ``None``."""
        return next((part[key] for part in self._parts("allOf") if key in part), None)

    def text(self, key: str) -> str:
        return value if isinstance(value := self.keyword(key), str) else ""

    def types(self) -> list[str]:
        """The types allowed beyond `choices`. With neither, anything is."""
        names = [
            name
            for part in self._parts()
            if not _choices(part)
            for name in _list(part.get("type")) or [part.get("type") or _implied_type(part)]
        ]
        return list(dict.fromkeys(name for name in names if isinstance(name, str)))

    def may_be_object(self) -> bool:
        anything = not (self.types() or self.choices() or False in self.nodes)
        return anything or "object" in self.types()

    def items(self) -> "Schema":
        return self._below("items")

    def properties(self) -> dict[str, "Schema"]:
        found: dict[str, list[Any]] = {}
        for properties in self._below("properties").nodes:
            for name, node in properties.items() if isinstance(properties, dict) else ():
                found.setdefault(name, []).append(node)
        return {name: Schema(self.root, tuple(nodes)) for name, nodes in found.items()}

    def other_properties(self) -> "Schema":
        return self._below("additionalProperties")

    def required(self) -> list[str]:
        names = (name for part in self._parts("allOf") for name in _list(part.get("required")))
        return list(dict.fromkeys(name for name in names if isinstance(name, str)))

    def describe(self, *, items: bool = True) -> str:
        names = [
            f"[{self.items().describe(items=False)}]" if name == "array" and items else name
            for name in self.types()
        ]
        choices = [json.dumps(choice, ensure_ascii=False) for choice in self.choices()]
        return " | ".join(choices + names) or "any"


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _choices(part: dict[str, Any]) -> list[Any]:
    return [part["const"]] if "const" in part else _list(part.get("enum"))


def _implied_type(part: dict[str, Any]) -> str | None:
    return "object" if "properties" in part else "array" if "items" in part else None

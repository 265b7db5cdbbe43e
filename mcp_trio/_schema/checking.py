"""Validation whose messages name the field, inside unions too."""

from collections.abc import Iterable, Iterator
from typing import Any

from .validation import Schema

_Problem = tuple[list[str | int], str]


class OwnSchema(Schema):
    """A schema that the server's author wrote. A failed union reports its nearest member."""

    def _explain(self, errors: Iterable[Any]) -> Iterator[_Problem]:
        return _problems(errors)


def _problems(errors: Iterable[Any]) -> Iterator[_Problem]:
    for error in errors:
        branches = getattr(error.kind, "context", None)
        if not branches or not all(branches):
            yield error.instance_path, error.message
            continue
        here = error.instance_path
        if near := [branch for branch in branches if not _is_of_another_type(branch, here)]:
            yield from _problems(min(near, key=lambda branch: _distance(branch, here)))
        else:
            wanted = (e.message for b in branches for e in b if e.kind.name == "type")
            first, *others = dict.fromkeys(wanted)
            yield here, " or ".join([first, *(text.rpartition(" type ")[2] for text in others)])


def _is_of_another_type(branch: list[Any], here: list[str | int]) -> bool:
    return any(error.kind.name == "type" and error.instance_path == here for error in branch)


def _distance(branch: list[Any], here: list[str | int]) -> tuple[int, int, int]:
    """A wrong tag counts most, then the wrong set of fields."""
    tags = sum(
        error.kind.name in ("enum", "const") and len(error.instance_path) == len(here) + 1
        for error in branch
    )
    return tags, sum(error.instance_path == here for error in branch), len(branch)

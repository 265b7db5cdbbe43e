"""From a handler's result to a JSON value, where its hint has markers with a say in that."""

import typing
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, count, repeat
from typing import Annotated, Any, Literal

import attrs

from . import pydantic_types
from .dumping import to_json
from .hints import (
    LISTS,
    MAPS,
    SETS,
    Member,
    fields_of,
    is_record,
    is_union,
    one_level_in,
    origin_of,
    unwrapped,
)
from .loading import load_member
from .markers import is_pydantic_marker, read_markers
from .members import members_of

Dumper = Callable[[Any], Any]


def dumper_for(hint: Any) -> Dumper:
    """Return `to_json` if that will do. Any other dumper raises ValueError, naming the field."""
    if not _has_a_say(hint, []):
        return to_json
    built: list[Dumper] = []

    def dump(value: Any) -> Any:
        if not built:  # on first use, since a hint may be recursive
            built.append(_build(hint))
        return built[0](value)

    return dump


def _has_a_say(hint: Any, seen: list[Any]) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal or hint in seen:
        return False
    seen.append(hint)
    if pydantic_types.holds_pydantic(hint):
        return True
    if origin is Annotated and read_markers(arguments[1:]).checks:
        return True
    if (inner := one_level_in(hint)) is not hint:
        return _has_a_say(inner, seen)
    if is_record(hint):
        return any(_has_a_say(field.hint, seen) for field in _all_fields(hint))
    return any(_has_a_say(argument, seen) for argument in arguments)


def _all_fields(hint: Any) -> list[Member]:
    """Return the fields, the excluded ones too, with each ``pydantic.Field`` in its hint."""
    return [
        attrs.evolve(field, hint=Annotated[field.hint, field.default])
        if is_pydantic_marker(field.default)
        else field
        for field in fields_of(hint, as_result=True)
    ]


def _build(hint: Any) -> Dumper:
    origin, arguments = origin_of(hint), typing.get_args(hint)
    if pydantic_types.holds_pydantic(hint):
        return pydantic_types.dumper(hint, dumper_for)
    if origin is Annotated:
        marks, dump = read_markers(arguments[1:]), dumper_for(arguments[0])
        return lambda value: dump(marks.check(value))
    if (inner := one_level_in(hint)) is not hint:
        return dumper_for(inner)
    if is_union(hint):
        return _union(arguments)
    kind, dump = _record(hint) if is_record(hint) else _container(origin, arguments)
    # A value of another kind is left for the output schema to refuse.
    return lambda value: dump(value) if isinstance(value, kind) else to_json(value)


def _record(hint: Any) -> tuple[type, Dumper]:
    fields = [(m.name, m.key, dumper_for(m.hint)) for m in members_of(hint, as_result=True)]
    if issubclass(cls := origin_of(hint), dict):
        return dict, lambda value: {
            key: load_member(key, dump, value[name]) for name, key, dump in fields if name in value
        }
    return cls, lambda value: {
        key: load_member(key, dump, getattr(value, name)) for name, key, dump in fields
    }


def _container(origin: Any, arguments: tuple[Any, ...]) -> tuple[type, Dumper]:
    if origin in MAPS:
        key, item = map(dumper_for, arguments)
        return Mapping, lambda value: to_json(
            {key(name): load_member(name, item, each) for name, each in value.items()}
        )
    dumpers = [dumper_for(argument) for argument in arguments if argument is not ...]

    def dump(value: Iterable[Any]) -> list[Any]:
        each = chain(dumpers, repeat(dumpers[-1]))
        return list(map(load_member, count(), each, value))

    return Iterable, dump


def _union(hints: tuple[Any, ...]) -> Dumper:
    options = [(_class_of(hint), dumper_for(hint)) for hint in hints]

    def dump(value: Any) -> Any:
        return next((each for cls, each in options if isinstance(value, cls)), to_json)(value)

    return dump


def _class_of(hint: Any) -> Any:
    """Return what ``isinstance`` needs in order to pick this member of a union."""
    origin = origin_of(hint := unwrapped(hint))
    if is_union(hint):
        return tuple(map(_class_of, typing.get_args(hint)))
    if origin in LISTS or origin in SETS:
        return (list, tuple, set, frozenset)
    if not isinstance(origin, type) or origin is Any:
        return ()
    return dict if issubclass(origin, dict) else origin

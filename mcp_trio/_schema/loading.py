"""From validated JSON values to the Python values that type hints ask for."""

import datetime
import decimal
import enum
import functools
import typing
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count, islice, repeat
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from .._wire.jsonrpc import Json
from ..types import Model
from . import pydantic_types
from .describing import schema_of
from .dumping import to_json
from .hashing import set_of
from .hints import (
    LISTS,
    MAPS,
    NO_DEFAULT,
    SETS,
    FieldError,
    Member,
    is_record,
    is_union,
    one_level_in,
    origin_of,
    unwrapped,
)
from .markers import read_markers
from .members import members_of
from .pydantic_cores import current_field
from .validation import JSON_TYPES, Budget, OwnSchema

_T = TypeVar("_T")
Loader = Callable[[Any], Any]

_AS_THEY_COME = (Any, object, str, typing.LiteralString, bool, None, type(None))
_COLLECTIONS: dict[Any, Loader] = {
    tuple: tuple,
    frozenset: lambda items: frozenset(set_of(items)),
}
_PIECE = 1_024  # items that are loaded between two looks at the budget
_FROM_TEXT = (bytes, uuid.UUID, datetime.datetime, datetime.date, datetime.time, datetime.timedelta)


def load_member(name: str | int, load: Loader | None, value: Any) -> Any:
    """Load a part of a value, and add its name to the path in any error."""
    try:
        return value if load is None else load(value)
    except FieldError as error:
        raise FieldError([((str(name), *path), why) for path, why in error.problems]) from None
    except (ValueError, TypeError, ArithmeticError) as error:
        # attrs' validators put the attribute and more after the message.
        first = error.args[0] if error.args else None
        raise FieldError(
            [((str(name),), first if isinstance(first, str) else str(error))]
        ) from None


def loader_for(hint: Any) -> Loader | None:
    """Return None if the JSON value will do as it is. It must fit the hint's enforced schema."""
    load = _Builder(lenient=False).loader(hint)
    return None if load is None else _in_one_budget(load)


def _in_one_budget(load: Loader) -> Loader:
    """Have all the checks of one value share their verdicts and their allowance."""

    def load_within(value: Any) -> Any:
        with Budget.current():
            return load(value)

    return load_within


def keywords_loader(
    members: list[Member], others: Any, reserved: frozenset[str], *, lenient: bool, checked: bool
) -> Loader:
    """Return a loader from an object to keyword arguments.

    Unless the object has been ``checked`` against the schema of these hints, each value is.
    """
    builder = _Builder(lenient=lenient)
    loader = builder.loader if checked else builder.guarded_loader
    keywords = _Keywords(members, loader)
    if others is not None:
        keywords.take_others(loader(others), reserved)
    load = keywords.loader(in_order=builder.takes_info)
    return _in_one_budget(load) if builder.tries_twice else load


class _Keywords:
    """A loader for the members of a class or a function."""

    def __init__(self, members: list[Member], loader: Callable[[Any], Loader | None]) -> None:
        loaded = [(member, loader(member.hint)) for member in members]
        self._members = loaded
        self._known = {key: (m, load) for m, load in loaded for key in (*m.other_keys, m.key)}
        self._reserved: frozenset[str] | None = None
        self._load_other: Loader | None = None

    def take_others(self, load: Loader | None, reserved: frozenset[str]) -> None:
        self._load_other = load
        self._reserved = reserved | {member.name for member, _ in self._known.values()}

    def loader(self, *, in_order: bool) -> Loader:
        """Only ``in_order`` does a validator see the members before its own."""
        # Neither the schema nor Python sees to some members when they are absent.
        watches = any(member.fill or member.other_keys for member, _ in self._members)
        return self._load_in_order if in_order or watches else self._load

    def _load_in_order(self, data: Json) -> Json:
        """Load as pydantic does, whose validators and factories see the earlier members' values."""
        keywords: Json = {}
        earlier: Json = {}
        for member, load in self._members:
            given = next((key for key in (member.key, *member.other_keys) if key in data), None)
            token = current_field.set((member.name, earlier))
            try:
                if given is not None:
                    keywords |= self._load({given: data[given]})
                if member.name not in keywords:
                    keywords |= _filled(member, load, earlier)
            finally:
                current_field.reset(token)
            if (value := keywords.get(member.name, member.default)) is not NO_DEFAULT:
                earlier[member.name] = value
        return keywords | self._load({k: v for k, v in data.items() if k not in self._known})

    def _load(self, data: Json) -> Json:
        keywords = {}
        for key, value in data.items():
            if (known := self._known.get(key)) is not None:
                member, load = known
                if load is None or load is type(value):  # as `int` is for an integer
                    keywords[member.name] = value
                    continue
                try:
                    keywords[member.name] = load_member(key, load, value)
                except FieldError:
                    if value is not None or member.required:  # else a null means "not set"
                        raise
            elif self._reserved is not None and key not in self._reserved:
                keywords[key] = load_member(key, self._load_other, value)
        return keywords


def _filled(member: Member, load: Loader | None, earlier: Json) -> Json:
    """Return the keyword for an absent member, unless Python supplies it."""
    if member.required and (member.fill or member.other_keys):
        raise FieldError([((), f'"{member.key}" is a required property')])
    if member.fill is None:
        return {}
    load = load if member.loads_default else None
    return {member.name: load_member(member.key, load, member.fill(earlier))}


class _Builder:
    """A translator from hints to loaders, which ties the knot for recursive hints."""

    def __init__(self, *, lenient: bool) -> None:
        self._lenient = lenient
        #: Whether any of its loaders may go over a part of a value more than once.
        self.tries_twice = False
        #: Whether any of them has a pydantic validator that takes ``info``.
        self.takes_info = False
        #: The hints being built, each with a place for its loader, which recursive ones need.
        self._open: list[tuple[Any, list[Loader]]] = []

    def loader(self, hint: Any) -> Loader | None:
        if pydantic_types.holds_pydantic(hint):
            return self._pydantic(hint)
        if typing.get_origin(hint) is Annotated:
            inner, *markers = typing.get_args(hint)
            marks, load = read_markers(markers), self.loader(inner)
            if not marks.checks:
                return load
            return lambda value: marks.check(value if load is None else load(value))
        if (inner := one_level_in(hint)) is not hint:
            return self.loader(inner)
        if hint in _AS_THEY_COME:
            return None
        if place := next((entry for entry in self._open if entry[0] == hint), None):
            return lambda value: place[1][0](value)  # noqa: PLW0108 - it is not built yet
        self._open.append((hint, []))
        built = self._build(hint, origin_of(hint), typing.get_args(hint))
        self._open.pop()[1].append(built)
        return built

    def guarded_loader(self, hint: Any) -> Loader | None:
        """Return a loader for a value that no schema of this hint has checked."""
        try:
            schema = OwnSchema(schema_of(hint, enforced=True))
        except TypeError:  # beside an author's own schema, a hint may be anything
            return None
        if (load := self.loader(hint)) is None and typing.get_origin(hint) is not Annotated:
            return None

        def check_and_load(value: Any) -> Any:
            if not schema.fits(value):
                value = schema.repaired(value, lenient=self._lenient)
            return value if load is None else load(value)

        return check_and_load

    def _pydantic(self, hint: Any) -> Loader:
        load, takes_info = pydantic_types.loader(hint, self.guarded_loader, lenient=self._lenient)
        self.takes_info |= takes_info
        listed = functools.cache(lambda: OwnSchema(schema_of(hint)))

        def load_or_repair(value: Any) -> Any:
            try:
                return load(value)
            except FieldError as error:
                failure = error
            if (repaired := listed().nearest(value)) is value:
                raise failure
            return load(repaired)

        self.tries_twice = True
        return _once(load_or_repair)

    def _build(self, hint: Any, kind: Any, arguments: tuple[Any, ...]) -> Loader:
        if kind is Literal:
            return _chooser(arguments)
        if is_union(hint):
            return self._union(arguments)
        if is_record(hint):
            keywords = _Keywords(members_of(hint), self.loader).loader(in_order=self.takes_info)
            return lambda data: kind(**keywords(data))
        if kind in MAPS:
            return self._mapping(*arguments or (str, Any))
        if kind is tuple and arguments and arguments[-1] is not ...:
            return partial(_tuple, [self.loader(item) for item in arguments])
        if kind is tuple or kind in LISTS or kind in SETS:
            collection = _COLLECTIONS.get(kind, set_of if kind in SETS else list)
            load = self.loader(arguments[0]) if arguments else None
            return partial(_collect, collection, load) if load else collection
        return _scalar(kind)

    def _mapping(self, key: Any, item: Any) -> Loader:
        load_key, load = self.loader(key), self.loader(item)
        read = int if schema_of(key).get("type") == "integer" else str
        key_of = (lambda text: load_key(read(text))) if load_key else None

        def load_mapping(data: Json) -> dict[Any, Any]:
            if key_of is None and len(data) <= _PIECE:
                return {
                    k: v if load is type(v) else load_member(k, load, v) for k, v in data.items()
                }
            keys = _load_all(key_of, list(data), data)
            if key_of is not None:
                set_of(keys)
            return dict(zip(keys, _load_all(load, list(data.values()), data), strict=True))

        return load_mapping

    def _union(self, hints: tuple[Any, ...]) -> Loader:
        # An integer fits `float` too, and should stay one where it may.
        ranked = sorted(hints, key=lambda hint: unwrapped(hint) is float)
        options = [(OwnSchema(schema_of(h, enforced=True)), self.loader(h)) for h in ranked]
        by_type = {kind: [each for each in options if each[0].allows(kind)] for kind in JSON_TYPES}

        def load_union(value: Any) -> Any:
            candidates = by_type.get(type(value), options)
            if len(candidates) == 1:  # which fits, since the union does
                load = candidates[0][1]
                return load(value) if load else value
            failure = None
            for schema, load in candidates:
                if schema.fits(value):
                    try:
                        return load(value) if load else value
                    except ValueError as error:
                        failure = error
            raise failure or ValueError("it has none of the allowed shapes")

        if len(by_type[dict]) < 2 and len(by_type[list]) < 2:
            return load_union
        self.tries_twice = True
        return _once(load_union)


def _once(load: Loader) -> Loader:
    """Remember the outcomes of a loader that tries twice, since nesting would double its work."""

    def load_once(value: Any) -> Any:
        if not isinstance(value, dict | list) or not value:
            return load(value)
        budget = Budget.current()
        if load not in budget.verdicts.get(id(value), ()):
            try:
                budget.remember(load, value, (load(value), None))
            except ValueError as error:
                budget.remember(load, value, (None, error.with_traceback(None)))
        result, failure = budget.verdicts[id(value)][load]
        if failure is not None:
            raise failure
        return result

    return load_once


def _load_all(load: Loader | None, items: list[Any], names: Iterable[str | int]) -> list[Any]:
    if load is None or (load in (int, float) and set(map(type, items)) == {load}):
        return items
    loaded = map(load_member, names, repeat(load), items)
    if len(items) <= _PIECE:
        return list(loaded)
    budget, found = Budget.current(), []
    while piece := list(islice(loaded, _PIECE)):
        budget.tick()
        found += piece
    return found


def _collect(collection: Loader, load: Loader | None, items: list[Any]) -> Any:
    return collection(_load_all(load, items, count()))


def _tuple(loaders: list[Loader | None], items: list[Any]) -> tuple[Any, ...]:
    return tuple(map(load_member, count(), loaders, items))


def _chooser(options: Iterable[Any]) -> Loader:
    pairs = [(to_json(option), option) for option in options]
    by_text = {plain: option for plain, option in reversed(pairs) if type(plain) is str}

    def choose(value: Any) -> Any:
        if type(value) is str and value in by_text:
            return by_text[value]
        for plain, option in pairs:
            if plain == value and isinstance(plain, bool) == isinstance(value, bool):
                return option
        raise ValueError(f"it is not one of {[plain for plain, _ in pairs]}")

    return choose


def _scalar(kind: type) -> Loader:
    if kind in _FROM_TEXT:
        return partial(_parse, kind)
    if kind is decimal.Decimal:
        return _decimal
    if issubclass(kind, enum.Enum):
        return _chooser(kind)
    return kind.from_wire if issubclass(kind, Model) else kind


def _parse(kind: type[_T], text: str) -> _T:
    try:
        return msgspec.convert(text, kind)
    except msgspec.ValidationError as error:  # no ValueError in its older releases
        raise ValueError(str(error)) from None


def _decimal(text: str) -> decimal.Decimal:
    if not (number := _parse(decimal.Decimal, text)).is_finite():
        raise ValueError("it is not a finite number")
    return number

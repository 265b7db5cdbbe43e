"""From validated JSON values to the Python values that type hints ask for."""

import datetime
import decimal
import enum
import math
import typing
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from itertools import repeat
from typing import Any, Literal, TypeVar

import msgspec

from .._text import excerpt
from ..types import Model
from .describing import schema_of
from .dumping import to_json
from .hints import LISTS, MAPS, SETS, is_record, is_union, members_of, origin_of, unwrapped
from .validation import OwnSchema

_T = TypeVar("_T")
Loader = Callable[[Any], Any]

_AS_THEY_COME = (Any, object, str, typing.LiteralString, bool, None, type(None))
_FROM_TEXT = (bytes, uuid.UUID, datetime.datetime, datetime.date, datetime.time, datetime.timedelta)


class FieldError(ValueError):
    """The error for a value that fits its schema but not its class, such as a bad date."""

    def __str__(self) -> str:
        return ": ".join(excerpt(part, 400) for part in self.args)


def load_member(name: str | int, load: Loader | None, value: Any) -> Any:
    try:
        return value if load is None else load(value)
    except FieldError as error:
        raise FieldError(f"{name}.{error.args[0]}", error.args[1]) from None
    except (ValueError, TypeError, ArithmeticError) as error:
        # attrs' validators put the attribute and more after the message.
        first = error.args[0] if error.args else None
        raise FieldError(str(name), first if isinstance(first, str) else str(error)) from None


def loader_for(hint: Any) -> Loader | None:
    """Return None if the JSON value will do as it is. The hint must have a schema."""
    return _Builder().loader(hint)


class _Builder:
    """A translator from hints to loaders, which ties the knot for recursive hints."""

    def __init__(self) -> None:
        #: The hints being built, each with a place for its loader, which recursive ones need.
        self._open: list[tuple[Any, list[Loader]]] = []

    def loader(self, hint: Any) -> Loader | None:
        if (hint := unwrapped(hint)) in _AS_THEY_COME:
            return None
        if place := next((entry for entry in self._open if entry[0] == hint), None):
            return lambda value: place[1][0](value)  # noqa: PLW0108 - it is not built yet
        self._open.append((hint, []))
        load = self._build(hint, origin_of(hint), typing.get_args(hint))
        self._open.pop()[1].append(load)
        return load

    def _build(self, hint: Any, kind: Any, arguments: tuple[Any, ...]) -> Loader:
        if kind is Literal:
            return partial(_choose, [(to_json(option), option) for option in arguments])
        if is_union(hint):
            return self._union(arguments)
        if is_record(hint):
            fields = {member.name: self.loader(member.hint) for member in members_of(hint)}
            return lambda data: kind(**{k: load_member(k, fields[k], v) for k, v in data.items()})
        if kind in MAPS:
            return self._mapping(*arguments or (str, Any))
        if kind is tuple and arguments and arguments[-1] is not ...:
            return partial(_collect, tuple, [self.loader(item) for item in arguments])
        if kind is tuple or kind in LISTS or kind in SETS:
            collection = kind if kind in (tuple, frozenset) else set if kind in SETS else list
            load = self.loader(arguments[0]) if arguments else None
            return partial(_collect, collection, repeat(load)) if load else collection
        return _scalar(kind)

    def _mapping(self, key: Any, item: Any) -> Loader:
        load_key, load = self.loader(key), self.loader(item)
        read = int if schema_of(key).get("type") == "integer" else str
        key_of = (lambda text: load_key(read(text))) if load_key else None
        return lambda data: {
            load_member(k, key_of, k): load_member(k, load, v) for k, v in data.items()
        }

    def _union(self, hints: tuple[Any, ...]) -> Loader:
        # An integer fits `float` too, and should stay one where it may.
        ranked = sorted(hints, key=lambda hint: unwrapped(hint) is float)
        options = [(OwnSchema(schema_of(hint)), self.loader(hint)) for hint in ranked]

        def load_union(value: Any) -> Any:
            if type(value) is float and not math.isfinite(value):  # which passes for null
                raise ValueError("JSON has no NaN or infinity")
            failure = ValueError("it has none of the allowed shapes")
            for schema, load in options:
                if schema.problem(value) is None:
                    try:
                        return load(value) if load else value
                    except ValueError as error:
                        failure = error
            raise failure

        return load_union


def _collect(collection: Loader, loaders: Iterable[Loader | None], items: list[Any]) -> Any:
    return collection(map(load_member, range(len(items)), loaders, items))


def _choose(options: list[tuple[Any, Any]], value: Any) -> Any:
    for plain, option in options:
        if plain == value and isinstance(plain, bool) == isinstance(value, bool):
            return option
    raise ValueError(f"it is not one of {[plain for plain, _ in options]}")


def _scalar(kind: type) -> Loader:
    if kind in _FROM_TEXT:
        return partial(_parse, kind)
    if kind is decimal.Decimal:
        return _decimal
    if issubclass(kind, enum.Enum):
        return partial(_choose, [(to_json(option), option) for option in kind])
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

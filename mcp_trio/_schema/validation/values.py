"""What JSON Schema says of values: their types, and when two are equal."""

import hashlib
import json
from collections.abc import Hashable
from time import perf_counter
from typing import Any

import msgspec

from .budget import WORTH_REMEMBERING, Budget

NUMBERS = (int, float)
JSON_TYPES = (dict, list, str, bool, *NUMBERS, type(None))
#: The Python types that a value of each JSON type may have. 1.0 is an integer.
PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": NUMBERS,
    "number": NUMBERS,
    "null": (type(None),),
}

_SHOWN = 80  # characters
_encode = msgspec.json.Encoder(enc_hook=repr).encode
_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=repr)


def plain_type(value: object) -> type:
    """Return the one of `JSON_TYPES` that the value would have after a trip through JSON."""
    if (kind := type(value)) in JSON_TYPES:
        return kind
    return (
        list
        if isinstance(value, tuple)
        else next((t for t in JSON_TYPES if issubclass(kind, t)), kind)
    )


def show(value: object, length: int = _SHOWN) -> str:
    """Return the start of a value as JSON, without encoding the rest."""
    text = ""
    for piece in _encoder.iterencode(value):
        if len(text := text + piece[: length + 1]) > length:
            return f"{text[:length]}..."
    return text


def size_of(value: object) -> int:
    """Return about how many bytes a value takes as JSON."""
    try:
        return len(_encode(value))
    except UnicodeEncodeError:  # a lone surrogate
        return len(_encoder.encode(value))


def scalar_key(value: Any) -> Hashable:
    """Return what equal scalars share: 1 equals 1.0, but not true.

    Numbers become bytes, since a peer can choose numbers whose hashes collide, but not bytes.
    """
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, float) and not value.is_integer():
        return value.hex().encode()
    return b"%x" % int(value) if isinstance(value, NUMBERS) else id(value)


def are_equal(first: Any, second: Any, budget: Budget) -> bool:
    budget.tick()
    if isinstance(first, dict):
        return (
            isinstance(second, dict)
            and first.keys() == second.keys()
            and all(are_equal(item, second[name], budget) for name, item in first.items())
        )
    if isinstance(first, list | tuple):
        return (
            isinstance(second, list | tuple)
            and len(first) == len(second)
            and all(are_equal(*pair, budget) for pair in zip(first, second, strict=True))
        )
    return scalar_key(first) == scalar_key(second)


def are_unique(items: list[Any]) -> bool:
    """Return whether no two items are equal, in linear time."""
    if len(items) < 2:
        return True
    if set(map(type, items)) == {str}:
        return len(set(items)) == len(items)
    budget = Budget.current()
    return len({_key(item, budget) for item in items}) == len(items)


def _key(value: Any, budget: Budget) -> Hashable:
    """Return what equal values share. For a container it is a digest."""
    budget.tick()
    if not isinstance(value, dict | list | tuple):
        return scalar_key(value)
    if (known := budget.verdicts.get(id(value))) and _key in known:
        return known[_key]  # type: ignore[no-any-return]
    started = perf_counter()
    if isinstance(value, dict):
        parts: Any = {name: _key(value[name], budget) for name in sorted(value)}
    else:
        parts = [_key(item, budget) for item in value]
    key = (hashlib.blake2b(ascii(parts).encode(), digest_size=20).digest(),)
    if perf_counter() - started > WORTH_REMEMBERING:
        budget.remember(_key, value, key)
    return key

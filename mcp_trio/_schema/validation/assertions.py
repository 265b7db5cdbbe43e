"""Compiles the keywords that hold no subschema."""

import math
import operator
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any

from ..._wire.jsonrpc import Json
from .budget import Budget
from .rules import Assertion, Bound, Choices, MaxSize, Required
from .values import JSON_TYPES, NUMBERS, are_equal, are_unique, scalar_key, show

_BOUNDS = {
    "minimum": (operator.le, "is less than the minimum of"),
    "maximum": (operator.ge, "is greater than the maximum of"),
    "exclusiveMinimum": (operator.lt, "is less than or equal to the minimum of"),
    "exclusiveMaximum": (operator.gt, "is greater than or equal to the maximum of"),
}
_SIZES = {
    "minLength": (str, "is shorter than", "character", "characters"),
    "maxLength": (str, "is longer than", "character", "characters"),
    "minItems": (list, "has less than", "item", "items"),
    "maxItems": (list, "has more than", "item", "items"),
    "minProperties": (dict, "has less than", "property", "properties"),
    "maxProperties": (dict, "has more than", "property", "properties"),
}
_CHOICES_SHOWN = 20


def malformed(keyword: str, value: object, wanted: str) -> ValueError:
    return ValueError(f"{keyword} must be {wanted}, not {show(value)}")


def count_of(keyword: str, value: Any) -> int:
    if type(value) not in NUMBERS or not 0 <= value < 2**63 or value != int(value):
        raise malformed(keyword, value, "a count")
    return int(value)


def _saying(words: str) -> Callable[[Any], list[str]]:
    return lambda value: [f"{show(value)} {words}"]


def _number(keyword: str, value: Any) -> float:
    if type(value) not in NUMBERS or not -math.inf < value < math.inf:
        raise malformed(keyword, value, "a number")
    return value  # type: ignore[no-any-return]


def _bound(keyword: str, limit: Any) -> Assertion:
    compare, words = _BOUNDS[keyword]
    test = partial(compare, _number(keyword, limit))
    source = {keyword: limit} if abs(limit) < 2**63 else None
    return Bound(NUMBERS, test, _saying(f"{words} {limit}"), source)


def _multiple_of(keyword: str, step: Any) -> Assertion:
    if _number(keyword, step) <= 0:
        raise malformed(keyword, step, "above zero")
    top, bottom = _ratio(step)

    def test(value: float) -> bool:
        if not -math.inf < value < math.inf:
            return False
        numerator, denominator = _ratio(value)
        return numerator * bottom % (denominator * top) == 0

    return Assertion(NUMBERS, test, _saying(f"is not a multiple of {step}"))


def _ratio(number: float) -> tuple[int, int]:
    """Read a float as the decimal that it was written as, so that 0.3 is a multiple of 0.1."""
    return (number, 1) if isinstance(number, int) else Decimal(repr(number)).as_integer_ratio()


def _size(keyword: str, value: Any) -> Assertion:
    kind, words, one, several = _SIZES[keyword]
    limit = count_of(keyword, value)
    rule, compare = (Assertion, operator.ge) if "min" in keyword else (MaxSize, operator.le)
    complain = _saying(f"{words} {limit} {one if limit == 1 else several}")
    return rule((kind,), lambda value: compare(len(value), limit), complain, {keyword: limit})


def required(keyword: str, names: Any) -> Assertion:
    if not isinstance(names, list | tuple) or not set(map(type, names)) <= {str}:
        raise malformed(keyword, names, "a list of names")
    wanted = dict.fromkeys(names)

    def complain(value: Json) -> Iterator[str]:
        return (f"{show(name)} is a required property" for name in wanted if name not in value)

    def test(value: Json) -> bool:
        return wanted.keys() <= value.keys()

    return Required((dict,), test, complain, {"required": [*wanted]}, wanted)


def _unique(keyword: str, wanted: Any) -> Assertion | None:
    if type(wanted) is not bool:
        raise malformed(keyword, wanted, "true or false")
    return Assertion((list,), are_unique, _saying("has non-unique elements")) if wanted else None


def _enum(keyword: str, options: Any) -> Assertion:
    if keyword == "const":
        options = [options]
    elif not isinstance(options, list | tuple):
        raise malformed(keyword, options, "a list")
    scalars, containers, budget = set(), [], Budget.current()
    for option in options:
        budget.tick()
        if isinstance(option, dict | list | tuple):
            containers.append(option)
        else:
            scalars.add(scalar_key(option))

    def test(value: Any) -> bool:
        if type(value) is str:
            return value in scalars
        if isinstance(value, dict | list | tuple):
            budget = Budget.current()
            return any(are_equal(option, value, budget) for option in containers)
        return scalar_key(value) in scalars

    def complain(value: Any) -> list[str]:
        shown = [show(option, 40) for option in options[:_CHOICES_SHOWN]] or ["an empty list"]
        if len(options) > _CHOICES_SHOWN:
            shown.append(f"{len(options) - _CHOICES_SHOWN} others")
        if len(shown) == 1:
            return [f"{show(value)} is not {shown[0]}"]
        return [f"{show(value)} is not one of {', '.join(shown[:-1])} or {shown[-1]}"]

    # The type comes first, since the native validator is slow to compare a large number.
    only_text = set(map(type, options)) == {str}
    source = {"allOf": [{"type": "string"}, {"enum": [*scalars]}]} if only_text else None
    return Choices(JSON_TYPES, test, complain, source)


#: In the order in which they are tested, the cheapest first.
ASSERTIONS: dict[str, Callable[[str, Any], Assertion | None]] = {
    **dict.fromkeys(_BOUNDS, _bound),
    **dict.fromkeys(_SIZES, _size),
    "required": required,
    "const": _enum,
    "enum": _enum,
    "multipleOf": _multiple_of,
    "uniqueItems": _unique,
}


def with_modern_bounds(schema: Json) -> Json:
    """Rewrite draft 4's ``exclusiveMinimum: true``, which qualifies ``minimum``."""
    schema = dict(schema)
    for plain, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if type(schema.get(exclusive)) is bool and schema.pop(exclusive) and plain in schema:
            schema[exclusive] = schema.pop(plain)
    return schema

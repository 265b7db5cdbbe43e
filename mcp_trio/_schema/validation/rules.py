"""A compiled schema: a graph of subschemas, each with a rule for each of its keywords.

A rule's own work is linear in the value or in the schema. All else goes through `Subschema.fits`,
which looks at the budget.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from time import perf_counter
from typing import Any

import attrs

from ..._wire.jsonrpc import Json
from .budget import WORTH_REMEMBERING, Budget
from .values import JSON_TYPES, plain_type, show

_PIECE = 256  # parts of a value that the native validator is asked about at a time

Predicate = Callable[[Any], bool]


@attrs.frozen
class Misfit:
    """A part of a value that does not fit a subschema. ``key`` is None for the value itself."""

    key: str | int | None
    schema: "Subschema"
    value: Any


#: Words for what is wrong with a value, or a pointer to where the search for them goes on.
Failure = str | Misfit


class Rule:
    """What one keyword, or a few that work together, ask of a value."""

    __slots__ = ()
    #: The Python types of the values that it has a say on.
    applies_to: tuple[type, ...] = JSON_TYPES

    def fits(self, value: Any, budget: Budget) -> bool:
        return next(self.failures(value, budget), None) is None

    def failures(self, value: Any, budget: Budget) -> Iterator[Failure]:
        raise NotImplementedError

    def in_place(self) -> Iterable["Subschema"]:
        """Return the subschemas that it may apply to the value itself."""
        return ()

    def evaluated(self, value: Any, budget: Budget) -> Iterable[str | int]:
        """Return the keys or indexes that it covers, for the ``unevaluated`` keywords."""
        for schema in self.in_place():
            if schema.fits(value, budget):
                yield from schema.evaluated(value, budget)


class Subschema:
    """One schema object, or ``true`` or ``false``.

    Attributes:
        types: The JSON types that it allows, or None for all.
        rules: Its other keywords.
    """

    __slots__ = ("_by_type", "rules", "types")

    def __init__(self) -> None:
        self.types: list[str] | None = None
        self.rules: list[Rule] = []
        self._by_type: dict[type, list[Rule]] = {}

    def define(self, types: list[str] | None, allowed: Iterable[type], rules: list[Rule]) -> None:
        self.types, self.rules = types, rules
        self._by_type = {kind: [r for r in rules if kind in r.applies_to] for kind in allowed}

    def allows(self, kind: type) -> bool:
        return kind in self._by_type

    def is_too_large(self, value: Any) -> bool:
        rules = self.rules_for(value) or ()
        return any(isinstance(rule, MaxSize) and not rule.test(value) for rule in rules)

    def rules_for(self, value: Any) -> list[Rule] | None:
        """Return None if the value is of a type that is not allowed."""
        if type(value) is float and self.types is not None:
            is_number = math.isfinite(value) if "number" in self.types else value.is_integer()
            return self._by_type.get(float) if is_number else None
        return self._by_type.get(plain_type(value))

    def fits(self, value: Any, budget: Budget) -> bool:
        kind = type(value)
        rules = None if kind is float else self._by_type.get(kind)
        if rules is None:
            rules = self.rules_for(value)
        if (started := perf_counter()) >= budget.next_look:
            budget.tick()
        if not rules:
            return rules is not None
        if (known := budget.verdicts.get(id(value))) and self in known:
            return bool(known[self])
        verdict = True
        for rule in rules:
            if not rule.fits(value, budget):
                verdict = False
                break
        # Nothing slow is worked out twice. That keeps the cost linear where several paths through
        # the schema lead to one part of the value, and when a failure is explained afterwards.
        if perf_counter() - started > WORTH_REMEMBERING:
            budget.remember(self, value, verdict)
        return verdict

    def evaluated(self, value: Any, budget: Budget) -> set[str | int]:
        budget.tick()
        rules = self.rules_for(value) or ()
        return {key for rule in rules for key in rule.evaluated(value, budget)}


@attrs.define(eq=False)
class Assertion(Rule):
    """A keyword that holds no subschema, such as ``minimum``.

    Attributes:
        complain: Returns the words for a value that fails the test.
        source: The keyword as JSON Schema 2020-12, if the native validator may be given it.
    """

    applies_to: tuple[type, ...] = attrs.field()
    test: Predicate
    complain: Callable[[Any], Iterable[str]]
    source: Json | None = None

    def fits(self, value: Any, budget: Budget) -> bool:
        return self.test(value)

    def failures(self, value: Any, budget: Budget) -> Iterator[Failure]:
        return iter(() if self.test(value) else self.complain(value))


class Choices(Assertion):
    """``enum`` or ``const``, by which the members of a union are often told apart."""

    __slots__ = ()


@attrs.define(eq=False)
class Required(Assertion):
    """``required``."""

    names: Collection[str] = ()


class MaxSize(Assertion):
    """A greatest length or count. No work is spent on the parts of a value that is over it."""

    __slots__ = ()


class Bound(Assertion):
    """A least or greatest number."""

    __slots__ = ()


@attrs.define(eq=False)
class AllOf(Rule):
    """``allOf``, or a reference that has other keywords beside it."""

    schemas: list[Subschema]

    def fits(self, value: Any, budget: Budget) -> bool:
        for schema in self.schemas:  # noqa: SIM110 - a generator would take a frame of the stack
            if not schema.fits(value, budget):
                return False
        return True

    def failures(self, value: Any, budget: Budget) -> Iterator[Failure]:
        return (Misfit(None, s, value) for s in self.schemas if not s.fits(value, budget))

    def in_place(self) -> Iterable[Subschema]:
        return self.schemas


@attrs.define(eq=False)
class Union(Rule):
    """``anyOf``, or ``oneOf`` if it is exclusive. `explaining.py` says why none of them fits."""

    schemas: list[Subschema]
    exclusive: bool

    def fits(self, value: Any, budget: Budget) -> bool:
        found = False
        for schema in self.schemas:
            if schema.fits(value, budget):
                if found or not self.exclusive:
                    return not found
                found = True
        return found

    def failures(self, value: Any, budget: Budget) -> Iterator[Failure]:
        if not self.fits(value, budget):
            yield f"{show(value)} does not fit exactly one of the schemas in 'oneOf'"

    def in_place(self) -> Iterable[Subschema]:
        return self.schemas


@attrs.define(eq=False)
class Not(Rule):
    """``not``."""

    schema: Subschema

    def failures(self, value: Any, budget: Budget) -> Iterator[Failure]:
        if self.schema.fits(value, budget):
            yield f"{show(value)} is not allowed, since it fits the schema in 'not'"

    def in_place(self) -> Iterable[Subschema]:
        return [self.schema]


@attrs.define(eq=False)
class Conditional(Rule):
    """``if``, with ``then`` and ``else``; or a dependency, which is the same thing."""

    condition: Subschema
    then: Subschema
    otherwise: Subschema

    def failures(self, value: Any, budget: Budget) -> Iterator[Failure]:
        branch = self.then if self.condition.fits(value, budget) else self.otherwise
        if not branch.fits(value, budget):
            yield Misfit(None, branch, value)

    def in_place(self) -> Iterable[Subschema]:
        return self.condition, self.then, self.otherwise

    def evaluated(self, value: Any, budget: Budget) -> Iterable[str | int]:
        if not self.condition.fits(value, budget):
            return self.otherwise.evaluated(value, budget)
        return self.condition.evaluated(value, budget) | self.then.evaluated(value, budget)


@attrs.define(eq=False)
class Items(Rule):
    """``prefixItems`` and ``items``.

    Attributes:
        shortcut: The native validator for this rule, if it is known to be cheap. It returns None
            for a value that it cannot judge.
    """

    applies_to = (list,)
    prefix: list[Subschema]
    rest: Subschema | None
    shortcut: Callable[[Any], bool | None] | None = None

    def fits(self, value: Any, budget: Budget) -> bool:
        if self.shortcut is not None and (verdict := self.shortcut(value)) is not None:
            return verdict
        for schema, item in zip(self.prefix, value, strict=False):
            if not schema.fits(item, budget):
                return False
        if (rest := self.rest) is not None:
            for item in islice(value, len(self.prefix), None):
                if not rest.fits(item, budget):
                    return False
        return True

    def failures(self, value: Any, budget: Budget) -> Iterator[Misfit]:
        for index, (schema, item) in enumerate(zip(self.prefix, value, strict=False)):
            if not schema.fits(item, budget):
                yield Misfit(index, schema, item)
        if self.rest is None:
            return
        for start in range(len(self.prefix), len(value), _PIECE):
            budget.tick()
            piece = value[start : start + _PIECE]
            if self.prefix or self.shortcut is None or not self.shortcut(piece):
                for index, item in enumerate(piece, start):
                    if not self.rest.fits(item, budget):
                        yield Misfit(index, self.rest, item)

    def evaluated(self, value: Any, budget: Budget) -> Iterable[str | int]:
        return range(len(self.prefix) if self.rest is None else len(value))


@attrs.define(eq=False)
class Contains(Rule):
    """``contains``, with ``minContains`` and ``maxContains``."""

    applies_to = (list,)
    schema: Subschema
    least: int
    most: float
    counts_as_evaluated: bool

    def failures(self, value: Any, budget: Budget) -> Iterator[Failure]:
        count = sum(self.schema.fits(item, budget) for item in value)
        if not self.least <= count <= self.most:
            amount = "few" if count < self.least else "many"
            yield f"{show(value)} has too {amount} items that fit the schema in 'contains'"

    def evaluated(self, value: Any, budget: Budget) -> Iterable[str | int]:
        items = enumerate(value if self.counts_as_evaluated else ())
        return [index for index, item in items if self.schema.fits(item, budget)]


@attrs.define(eq=False)
class Properties(Rule):
    """``properties``, ``patternProperties`` and ``additionalProperties``.

    Attributes:
        shortcut: As for `Items`.
    """

    applies_to = (dict,)
    named: dict[str, Subschema]
    patterns: list[tuple[Predicate, Subschema]]
    others: Subschema | None
    shortcut: Callable[[Any], bool | None] | None = None

    def fits(self, value: Any, budget: Budget) -> bool:
        if self.shortcut is not None and (verdict := self.shortcut(value)) is not None:
            return verdict
        if self.patterns:
            return next(self._misfits(value, budget), None) is None
        named, others = self.named, self.others
        for name, item in value.items():
            schema = named.get(name, others)
            if schema is not None and not schema.fits(item, budget):
                return False
        return True

    def _schemas_for(self, name: str, budget: Budget) -> list[Subschema]:
        schemas = [self.named[name]] if name in self.named else []
        for matches, schema in self.patterns:
            budget.tick()
            if matches(name):
                schemas.append(schema)
        return schemas or ([] if self.others is None else [self.others])

    def _misfits(self, value: Json, budget: Budget) -> Iterator[Misfit]:
        for name, item in value.items():
            for schema in self._schemas_for(name, budget):
                if not schema.fits(item, budget):
                    yield Misfit(name, schema, item)

    def failures(self, value: Any, budget: Budget) -> Iterator[Misfit]:
        members = iter(value.items())
        while piece := dict(islice(members, _PIECE)):
            budget.tick()
            if self.shortcut is None or not self.shortcut(piece):
                yield from self._misfits(piece, budget)

    def evaluated(self, value: Any, budget: Budget) -> Iterable[str | int]:
        return [name for name in value if self._schemas_for(name, budget)]


@attrs.define(eq=False)
class PropertyNames(Rule):
    """``propertyNames``."""

    applies_to = (dict,)
    schema: Subschema

    def failures(self, value: Any, budget: Budget) -> Iterator[Failure]:
        schema = self.schema
        return (Misfit(None, schema, name) for name in value if not schema.fits(name, budget))


@attrs.define(eq=False)
class Unevaluated(Rule):
    """``unevaluatedItems`` or ``unevaluatedProperties``, with the rules that stand beside it."""

    applies_to: tuple[type, ...] = attrs.field()
    schema: Subschema
    siblings: list[Rule]

    def failures(self, value: Any, budget: Budget) -> Iterator[Failure]:
        kind, covered = self.applies_to[0], set[str | int]()
        for rule in self.siblings:
            if kind in rule.applies_to:
                covered.update(rule.evaluated(value, budget))
        for key, part in value.items() if kind is dict else enumerate(value):
            if key not in covered and not self.schema.fits(part, budget):
                yield Misfit(key, self.schema, part)

    def evaluated(self, value: Any, budget: Budget) -> Iterable[str | int]:
        return value if isinstance(value, dict) else range(len(value))

"""Says why a value does not fit, and names the field, inside unions too.

It stops at the first few problems, and follows only one member of a union. So it costs about as
much as the check that failed, however many problems there are.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..._text import excerpt
from .budget import Budget
from .rules import Choices, Failure, MaxSize, Misfit, Properties, Subschema, Union
from .values import show

_MAX_PROBLEMS = 5


def explain(schema: Subschema, value: Any, budget: Budget) -> str:
    problems: list[str] = []
    stack: list[tuple[str, Iterator[Failure]]] = [("", _failures(schema, value, budget))]
    while stack and len(problems) < _MAX_PROBLEMS:
        path, failures = stack[-1]
        if (failure := next(failures, None)) is None:
            stack.pop()
        elif isinstance(failure, str):
            problems.append(excerpt(f"{path}: {failure}" if path else failure, 600))
        else:
            step = "" if failure.key is None else excerpt(str(failure.key), 80)
            path = f"{path}.{step}" if path and step else path or step
            path = f"...{path[-200:]}" if len(path) > 203 else path
            stack.append((path, _failures(failure.schema, failure.value, budget)))
    return "; ".join(dict.fromkeys(problems))


def _failures(schema: Subschema, value: Any, budget: Budget) -> Iterator[Failure]:
    budget.tick()
    if (rules := schema.rules_for(value)) is None:
        yield _wrong_type([schema], value)
    elif schema.is_too_large(value):
        rules = [rule for rule in rules if isinstance(rule, MaxSize)]
    for rule in rules or ():
        if isinstance(rule, Union) and not any(s.fits(value, budget) for s in rule.schemas):
            yield _nearest(rule, value, budget)
            continue
        for failure in rule.failures(value, budget):
            if isinstance(failure, Misfit) and _is_unexpected(failure):
                name = excerpt(str(failure.key), 80)
                yield f"Additional properties are not allowed ('{name}' was unexpected)"
            else:
                yield failure


def _is_unexpected(misfit: Misfit) -> bool:
    return isinstance(misfit.key, str) and misfit.schema.types == []


def _wrong_type(schemas: list[Subschema], value: Any) -> str:
    if not (names := dict.fromkeys(name for schema in schemas for name in schema.types or ())):
        return f"{show(value)} is not allowed here"
    return f"{show(value)} is not of type {' or '.join(map(show, names))}"


def _nearest(union: Union, value: Any, budget: Budget) -> Failure:
    members = members_by_distance(union, value, budget)
    if members[0].rules_for(value) is None:
        return _wrong_type(members, value)
    return Misfit(None, members[0], value)


def members_by_distance(union: Union, value: Any, budget: Budget) -> list[Subschema]:
    """Return the members of a union, first the one that the value comes nearest to fitting."""
    near: list[Subschema] = []
    of_another_type: list[Subschema] = []
    for member in _members(union, budget):
        (of_another_type if member.rules_for(value) is None else near).append(member)
    if len(near) > 1:
        near.sort(key=lambda member: _distance(member, value, budget))
    return near + of_another_type


def _members(union: Union, budget: Budget) -> list[Subschema]:
    """Return the members of a union, and of the unions that are members of it."""
    members, seen, pending = [], set(), union.schemas[::-1]
    while pending:
        budget.tick()
        if (schema := pending.pop()) in seen:
            continue
        seen.add(schema)
        match schema.types, schema.rules:
            case None, [Union(inner, exclusive=False)]:
                pending += inner[::-1]
            case _:
                members.append(schema)
    return members


def _distance(schema: Subschema, value: Any, budget: Budget) -> tuple[int, int, int]:
    """A wrong tag counts most, then the wrong set of fields, then the fields that are wrong."""
    tags = own = total = 0
    for rule in schema.rules_for(value) or ():
        for failure in islice(rule.failures(value, budget), 4 * _MAX_PROBLEMS):
            total += 1
            if isinstance(failure, str) or _is_unexpected(failure):
                own += 1
            elif isinstance(rule, Properties):
                tags += any(isinstance(each, Choices) for each in failure.schema.rules)
    budget.tick()
    return tags, own, total

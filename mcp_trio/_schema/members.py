"""The members of a class or a function as a caller sees them, once their markers are applied."""

from collections.abc import Iterable
from typing import Any, get_args

from .hints import NO_DEFAULT, Member, fields_of, is_union, origin_of, unwrapped
from .markers import refuse_as_default
from .pydantic_types import with_its_field


def settled(members: Iterable[Member], *, as_result: bool = False) -> list[Member]:
    """Raise TypeError, naming the member, for a marker that cannot be honoured."""
    found: dict[str, Member] = {}
    for raw in members:
        try:
            if (member := with_its_field(raw, as_result=as_result)) is None:
                continue
            if member.default is not NO_DEFAULT:
                refuse_as_default(member.default, _classes_of(member.hint))
        except TypeError as error:
            raise type(error)(f"{raw.name}: {error}") from None
        if found.setdefault(member.key, member) is not member:
            raise TypeError(f"{found[member.key].name} and {raw.name} are both called {member.key}")
    return list(found.values())


def _classes_of(hint: Any) -> list[Any]:
    options = get_args(hint) if is_union(hint := unwrapped(hint)) else [hint]
    return [origin_of(unwrapped(option)) for option in options]


def members_of(hint: Any, *, as_result: bool = False) -> list[Member]:
    """Return what a class is built from; or, ``as_result``, what an instance shows."""
    return settled(fields_of(hint, as_result=as_result), as_result=as_result)

"""Builds sets in linear time, although a peer can choose numbers whose hashes collide."""

from time import thread_time
from typing import Any

from .validation import Budget, TooCostlyError

_PIECE = 256
_GRACE = 0.05  # seconds
_SLOWDOWN = 40  # how much longer adding the items may take than hashing them


def set_of(items: list[Any]) -> set[Any]:
    """Raise ValueError if so many hashes collide that building it would take quadratic time."""
    if len(items) <= _PIECE or set(map(type, items)) == {str}:  # whose hashes are randomized
        return set(items)
    started, found = thread_time(), set()
    list(map(hash, items))
    budget = Budget(_GRACE + _SLOWDOWN * (thread_time() - started))
    try:
        for start in range(0, len(items), _PIECE):
            budget.tick()
            found.update(items[start : start + _PIECE])
    except TooCostlyError:
        raise ValueError("too many of its values have colliding hashes") from None
    return found

"""Compares the end of a block with its start, while nothing can tidy up behind its back."""

import gc
import sys
import warnings
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import AsyncGeneratorType
from typing import Any

import attrs

from . import _census, _linux
from ._census import Census, survey, take_census

_Generators = weakref.WeakSet[AsyncGeneratorType[Any, Any]]


@attrs.frozen
class Watch:
    """The state of this process at the start of a block, to compare its end with."""

    before: Census
    _generators: _Generators
    _warnings: list[str]

    def leaks(self) -> list[str]:
        """Describe, one to a line, what exists now and did not at the start."""
        new = (survey(detailed=False) - self.before) and take_census() - self.before
        return str(new).splitlines() + [
            f"async generator {generator.__qualname__}"
            for generator in self._generators
            if generator.ag_frame is not None
        ]

    def conclude(self, leaks: list[str]) -> None:
        """Fail if there are ``leaks``, or if anything was left to a finalizer."""
        # With the collector off, all that the block made is still in the youngest generation.
        gc.collect(0)
        if evidence := leaks + self._warnings:
            evidence += [f"(not checked: {what})" for what in self.before.unchecked]
            raise AssertionError("\n  ".join(["left behind:", *evidence]))


@contextmanager
def watching(*, detailed: bool = False) -> Iterator[Watch]:
    with ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        gc.collect(0)  # older garbage is not the block's fault
        if _census.HAS_PROC:
            stack.enter_context(_linux.adopting_orphans())
        yield Watch(
            survey(detailed=detailed),
            stack.enter_context(_recording_generators()),
            stack.enter_context(_recording_resource_warnings()),
        )


@contextmanager
def _recording_generators() -> Iterator[_Generators]:
    started = _Generators()
    previous = sys.get_asyncgen_hooks().firstiter

    def record(generator: Any) -> None:
        started.add(generator)
        if previous:
            previous(generator)

    sys.set_asyncgen_hooks(firstiter=record)
    try:
        yield started
    finally:
        sys.set_asyncgen_hooks(firstiter=previous)


@contextmanager
def _recording_resource_warnings() -> Iterator[list[str]]:
    seen: list[str] = []
    with warnings.catch_warnings(action="always", category=ResourceWarning):
        show = warnings.showwarning

        def record(message: Warning | str, category: type[Warning], *rest: Any) -> None:
            if issubclass(category, ResourceWarning):
                seen.append(f"ResourceWarning: {message}")
            else:
                show(message, category, *rest)

        warnings.showwarning = record  # type: ignore[assignment]
        yield seen


@contextmanager
def assert_no_leaks() -> Iterator[Census]:
    """Fail if the block leaves a descriptor, process, task, thread or async generator behind.

    Use a plain ``with``, inside or outside Trio; it gives the census taken at the start. The
    block runs with the garbage collector off, and a `ResourceWarning` counts as a leak. On
    Linux this process adopts orphaned descendants meanwhile, so a daemon is found too. The
    whole process is judged, so run one check at a time. Nothing is cleaned up.

    The check is made however the block ends, also by cancellation or another exception.

    Raises:
        AssertionError: Something was left. The message lists it.
    """
    with watching(detailed=True) as watch:
        try:
            yield watch.before
        finally:
            watch.conclude(watch.leaks())

"""What the fuzzer's clients did in a trial, as the Python statements of a standalone script."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import trio

_MAX_STATEMENTS = 3000
_SHORTEST_PAUSE = 0.001


class Recording:
    """The statements that repeat a trial. They use the names in ``_report/script_parts.py``.

    Whatever comes from the subject or the user must enter a statement through ``repr``.
    """

    def __init__(self) -> None:
        self.statements: list[str] = []
        self.is_muted = False
        self._names: Counter[str] = Counter()
        self._values: dict[str, str] = {}
        self._latest: float | None = None

    def new_name(self, prefix: str) -> str:
        self._names[prefix] += 1
        return f"{prefix}{self._names[prefix]}"

    def name_task(self, value: str, expression: str) -> None:
        """From now on write ``expression`` for a task's id, which differs in each run."""
        self._values[f"{{'taskId': {value!r}"] = f"{{'taskId': {expression}"

    def act(self, statement: str) -> None:
        """Add something that we did, after the pause that came before it."""
        self.pause()
        self._add(statement)

    def wait(self, statement: str) -> None:
        """Add a wait for something that has just happened."""
        self._latest = trio.current_time()
        self._add(statement)

    def pause(self) -> None:
        now = trio.current_time()
        if self._latest is None or now - self._latest >= _SHORTEST_PAUSE:
            if self._latest is not None:
                self._add(f"sleep({now - self._latest:.3f})")
            self._latest = now

    def _add(self, statement: str) -> None:
        if not self.is_muted and len(self.statements) < _MAX_STATEMENTS:
            for literal, expression in self._values.items():
                statement = statement.replace(literal, expression, 1)
            self.statements.append(statement)

    @contextmanager
    def loop(self) -> Iterator["Loop"]:
        """Record only the first round of what the block repeats, inside a ``for`` statement."""
        start, loop = len(self.statements), Loop(self)
        try:
            yield loop
        finally:
            self.is_muted, self._latest = False, None
            body = [f"    {statement}" for statement in self.statements[start:] or ["pass"]]
            self.statements[start:] = [f"for _ in range({max(1, loop.rounds)}):", *body]


class Loop:
    """The count of the rounds of a recorded loop."""

    def __init__(self, recording: Recording) -> None:
        self.rounds = 0
        self._recording = recording

    def end_round(self) -> None:
        self.rounds += 1
        self._recording.is_muted = True

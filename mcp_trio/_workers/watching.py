"""Notices when source files change, for ``--reload``."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import trio

MAX_FILES = 10_000

_INTERVAL = 0.3
_SKIPPED = ("__pycache__", "node_modules", "site-packages")

_Stamps = dict[str, tuple[int, int]]


class Watcher:
    """The times and sizes of some files. It polls, which needs no thread and works on any mount."""

    def __init__(self, suffixes: Mapping[Path, str]) -> None:
        """Watch the files below each folder whose names end with its suffix."""
        self._suffixes = suffixes
        self._stamps = self._look()

    async def wait_for_change(self) -> str:
        """Return the path of a file that has changed, once the changes have come to rest."""
        changed = None
        while True:
            await trio.sleep(_INTERVAL)
            before, self._stamps = self._stamps, self._look()
            if difference := before.items() ^ self._stamps.items():
                changed = min(difference)[0]
            elif changed is not None:
                return changed

    def _look(self) -> _Stamps:
        stamps = {}
        for path in islice(self._paths(), MAX_FILES):
            with suppress(OSError):
                status = path.stat()
                stamps[str(path)] = status.st_mtime_ns, status.st_size
        return stamps

    def _paths(self) -> Iterator[Path]:
        for root, suffix in self._suffixes.items():
            for parent, folders, names in islice(os.walk(root), MAX_FILES):
                folders[:] = sorted(f for f in folders if f[0] != "." and f not in _SKIPPED)
                wanted = (name for name in names if name.endswith(suffix) and name[0] != ".")
                yield from (Path(parent, name) for name in sorted(wanted))

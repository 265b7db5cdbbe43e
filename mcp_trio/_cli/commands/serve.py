"""``mcp-trio serve``."""

import importlib
import importlib.util
import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import click

import mcp_trio

from ..._text import printable
from ..listening import LISTENING_OPTIONS, take_listening


@click.command(
    params=[*LISTENING_OPTIONS], short_help="Serve the mcp_trio.Server in a Python file or module."
)
@click.argument("location", metavar="FILE[:NAME]")
def serve(location: str, **params: Any) -> None:
    """Serve the mcp_trio.Server in a Python file or module; by default over stdio.

    Ctrl-C or SIGTERM lets running requests finish, for a bounded time. A second one does not wait.
    """
    listening = take_listening(params)
    _leave_logging_to_the_author()
    raise click.exceptions.Exit(listening.serve(_load(location)))


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))  # an exception may quote a client


def _leave_logging_to_the_author() -> None:
    """Their `logging.basicConfig` takes effect. With none, warnings and tracebacks are shown."""
    logging.root.handlers.clear()
    if logging.lastResort is not None:
        logging.lastResort.setFormatter(_Printable())


def _load(location: str) -> mcp_trio.Server:
    source, colon, name = location.rpartition(":")
    if not colon or not name.isidentifier():
        source, name = location, ""
    with redirect_stdout(sys.stderr):  # which may be the wire
        module = _import(source)
    servers = {k: v for k, v in vars(module).items() if isinstance(v, mcp_trio.Server)}
    if name in servers:
        return servers[name]
    if not name and len({id(server) for server in servers.values()}) == 1:
        return next(iter(servers.values()))
    wanted = f" named {name}" if name else ""
    if not servers:
        raise click.UsageError(f"{source} has no mcp_trio.Server{wanted}")
    choices = " or ".join(f"{source}:{found}" for found in servers)
    problem = f"has no mcp_trio.Server{wanted}" if name else "has several servers"
    raise click.UsageError(f"{source} {problem}; give {choices}")


def _import(source: str) -> ModuleType:
    path = Path(source)
    if path.suffix == ".py":
        if not path.is_file():
            raise click.UsageError(f"there is no file {source}")
        sys.path.insert(0, str(path.resolve().parent))
        name = path.stem if path.stem not in sys.modules else "__mcp_server__"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    if not all(part.isidentifier() for part in source.split(".")):
        raise click.UsageError(f"{source} is neither a .py file nor the name of a module")
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise click.UsageError(f"there is no file or module {source}") from None

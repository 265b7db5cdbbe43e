"""``mcp-trio serve``."""

import importlib
import importlib.util
import logging
import signal
import ssl
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import click
import trio

import mcp_trio

from ..._text import printable
from ..running import ending_signals

_PORT = click.IntRange(0, 65535)
_FILE = click.Path(exists=True, dir_okay=False)


@click.command(short_help="Serve the mcp_trio.Server in a Python file or module.")
@click.argument("location", metavar="FILE[:NAME]")
@click.option("--http", type=_PORT, metavar="PORT", help="Serve Streamable HTTP at /mcp.")
@click.option("--ws", type=_PORT, metavar="PORT", help="Serve WebSocket.")
@click.option("--tcp", type=_PORT, metavar="PORT", help="Serve lines of JSON over TCP.")
@click.option("--unix", metavar="PATH", help="Serve lines of JSON on a Unix socket.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="Accept this Host.")
@click.option("--allow-origin", "origins", multiple=True, metavar="URL", help="Accept this Origin.")
@click.option("--tls-cert", type=_FILE, help="Serve TLS with this certificate chain (PEM).")
@click.option("--tls-key", type=_FILE, help="Its private key, if that is in another file.")
def serve(
    location: str,
    http: int | None,
    ws: int | None,
    tcp: int | None,
    unix: str | None,
    host: str,
    hosts: tuple[str, ...],
    origins: tuple[str, ...],
    tls_cert: str | None,
    tls_key: str | None,
) -> None:
    """Serve the mcp_trio.Server in a Python file or module; by default over stdio.

    Ctrl-C or SIGTERM lets running requests finish, for a bounded time. A second one does not wait.
    """
    if sum(way is not None for way in (http, ws, tcp, unix)) > 1:
        raise click.UsageError("give only one of --http, --ws, --tcp and --unix")
    _check_flags(
        on_web=http is not None or ws is not None, on_tcp=tcp is not None, on_unix=unix is not None
    )
    for origin in origins:
        if origin != "*" and "://" not in origin:
            raise click.UsageError(f"--allow-origin needs a scheme, as in https://{origin}")
    context = _tls(tls_cert, tls_key)
    _leave_logging_to_the_author()
    server = _load(location)
    tcp_options: dict[str, Any] = {"host": host, "ssl_context": context}
    web_options = {**tcp_options, "allowed_hosts": hosts, "allowed_origins": origins}
    secure = "s" if context else ""
    start: Callable[..., Awaitable[None]]
    if http is not None:
        start = partial(mcp_trio.serve_http, server, http, **web_options)
        url = f"http{secure}://{{}}/mcp"
    elif ws is not None:
        start = partial(mcp_trio.serve_websocket, server, ws, **web_options)
        url = f"ws{secure}://{{}}/mcp"
    elif tcp is not None:
        start, url = partial(mcp_trio.serve_tcp, server, tcp, **tcp_options), "{}"
    elif unix is not None:
        start, url = partial(mcp_trio.serve_unix, server, unix, ssl_context=context), "{}"
    else:
        start, url = partial(mcp_trio.serve_stdio, server), ""
    address = f"{host}:{http or ws or tcp or 0}" if unix is None else str(Path(unix))
    raise click.exceptions.Exit(_run(partial(_serve, server, start, url), address))


def _check_flags(*, on_web: bool, on_tcp: bool, on_unix: bool) -> None:
    """A flag that is silently ignored could pass for protection."""
    source = click.get_current_context().get_parameter_source
    for name, flag, applies, needs in (
        ("host", "--host", on_web or on_tcp, "--http, --ws or --tcp"),
        ("hosts", "--allow-host", on_web, "--http or --ws"),
        ("origins", "--allow-origin", on_web, "--http or --ws"),
        ("tls_cert", "--tls-cert", on_web or on_tcp or on_unix, "--http, --ws, --tcp or --unix"),
    ):
        if not applies and source(name) is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{flag} needs {needs}")


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))  # an exception may quote a client


def _leave_logging_to_the_author() -> None:
    """Their `logging.basicConfig` takes effect. With none, warnings and tracebacks are shown."""
    logging.root.handlers.clear()
    if logging.lastResort is not None:
        logging.lastResort.setFormatter(_Printable())


def _run(async_fn: Callable[[], Awaitable[int]], address: str) -> int:
    try:
        return trio.run(async_fn)
    except BaseExceptionGroup as group:
        error: BaseException = group
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, OSError) and error.filename == address:
        raise click.UsageError(f"cannot listen on {address}: {error.strerror}")
    raise error  # the lifespan's, whose author wants the traceback


async def _serve(server: mcp_trio.Server, start: Callable[..., Awaitable[None]], url: str) -> int:
    status = 0

    async def drain_on_signal(task_status: trio.TaskStatus[None]) -> None:
        nonlocal status
        with trio.open_signal_receiver(*ending_signals()) as signals:
            task_status.started()
            if await anext(signals) == signal.SIGINT:
                status = 128 + signal.SIGINT
            nursery.start_soon(server.drain)
            await anext(signals)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a third ends even a thread that is stuck
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        await nursery.start(drain_on_signal)
        await start(task_status=_Announcer(url))
        nursery.cancel_scope.cancel()
    return status


class _Announcer:
    def __init__(self, url: str) -> None:
        self._url = url

    def started(self, listeners: list[trio.SocketListener] | None = None) -> None:
        for listener in listeners or ():
            address = listener.socket.getsockname()
            if isinstance(address, tuple):
                host, port, *_ = address
                address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            click.echo(f"serving on {self._url.format(address)}", err=True)


def _tls(certificate: str | None, key: str | None) -> ssl.SSLContext | None:
    if certificate is None:
        if key is not None:
            raise click.UsageError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise click.UsageError(f"could not load the certificate and its key: {error}") from None
    return context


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

"""The guarantee, on real sockets and processes, as the operating system sees it."""

import socket
import sys
from pathlib import Path

import pytest
import trio

from mcp_trio import fuzz
from mcp_trio.fuzz.drivers import mcp_trio_driver
from mcp_trio.testing import assert_no_leaks

from .harnesses import host, pair
from .search import assert_no_finding, shards
from .worlds import World

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the faulty server needs POSIX")

SERVER = Path(__file__).with_name("server_program.py")
_CALLS = [
    ("echo", {"text": "hi"}),
    ("work", {"text": "for ever"}),
    ("work", {"text": "a while", "seconds": 0.1}),
]
#: The client has six transports, so it gets more than one share.
SUBJECTS = [
    *("client:" + transports for transports in ("stdio", "http", "sse+websocket+tcp+unix")),
    *("server:" + transport for transport in ("stdio", "http", "websocket", "tcp", "unix")),
    "pair",
    "host",
]


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def _program(name, folder):
    side, _, transport = name.partition(":")
    if side == "client":
        command = [sys.executable, mcp_trio_driver.__file__]
        return fuzz.ClientSubject(command=command, transports=transport.split("+"))
    place = folder / "socket" if transport == "unix" else _free_port()
    url = {
        "http": f"http://127.0.0.1:{place}/mcp",
        "websocket": f"ws://127.0.0.1:{place}/mcp",
        "tcp": f"tcp://127.0.0.1:{place}",
        "unix": f"unix://{place}",
    }.get(transport)
    command = [sys.executable, SERVER, transport, place]
    return fuzz.ServerSubject(command=command, url=url, calls=_CALLS)


def explore(name, runs, seed, folder):
    if name in ("pair", "host"):
        harness = {"pair": pair, "host": host}[name]
        transports = ("stdio", "http", "websocket", "tcp")
        assert_no_finding(harness, World, runs=runs, seed=seed, transports=transports)
        return

    async def main():
        with assert_no_leaks():
            return await fuzz.explore(_program(name, folder), seed=seed, runs=runs, patience=3)

    report = trio.run(main)
    assert not report.findings, "\n".join(map(str, report.findings))
    assert not [line for line in report.unchecked if "protocol" in line or "fails" in line]
    assert report.runs == runs


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("client:stdio+http+sse+websocket+tcp+unix", 15),
        ("server:stdio", 2),
        ("server:http", 5),
        ("server:unix", 3),
        ("pair", 25),
        ("host", 6),
    ],
)
def test_no_scenario_breaks_the_guarantee(name, runs, tmp_path_factory):
    explore(name, runs, 1, tmp_path_factory.mktemp("fuzz"))


@pytest.mark.fuzz
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("name", "runs", "seed"), shards("FUZZ_REAL", SUBJECTS, 100))
def test_no_scenario_of_a_long_search_breaks_the_guarantee(name, runs, seed, tmp_path_factory):
    explore(name, runs, seed, tmp_path_factory.mktemp("fuzz"))

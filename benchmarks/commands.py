"""How long the command line takes as a whole process, beside Python with nothing but Trio."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median
from time import perf_counter

from .plan import ROOT, Json, Plan, alternate
from .programs import start
from .stacks import CANNED_SERVER, IN_RELEASED_TREE, RELEASED
from .tables import Verdict, at_most, spread, table

_TRIO = '`python -c "import trio"`'
_CALL = "`mcp-trio call`"
_RELEASED_CALL = "`mcp-trio call`, last release"
_PROXY = "`mcp-trio proxy`, to its first reply"
_OVER_TRIO = 1.5

_COMMAND = (sys.executable, "-m", "mcp_trio")
_CALLING = (*_COMMAND, "call", "echo", "message=hello", "--", *CANNED_SERVER)
_HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}


def measure(plan: Plan) -> Json:
    timers = {
        _TRIO: partial(_time_to_exit, (sys.executable, "-c", "import trio"), b""),
        _CALL: partial(_time_to_exit, _CALLING, b"hello"),
        _PROXY: _time_proxy,
    }
    if RELEASED in plan.stacks:
        timers[_RELEASED_CALL] = partial(_time_to_exit, IN_RELEASED_TREE + _CALLING, b"hello")
    times: Json = {name: [] for name in timers}
    for name in alternate(list(timers), plan.pick(8, quick=3)):
        times[name].append(timers[name]() * 1000)
    return {name: samples[1:] for name, samples in times.items()}  # The first may have compiled.


def _time_to_exit(command: Sequence[str], expected: bytes) -> float:
    began = perf_counter()
    done = subprocess.run(
        command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if done.returncode or done.stdout.strip() != expected:
        raise RuntimeError(f"{' '.join(command)} failed: {done}")
    return perf_counter() - began


def _time_proxy() -> float:
    began = perf_counter()
    with start((*_COMMAND, "proxy", "--", *CANNED_SERVER)) as proxy:
        if "result" not in (
            reply := proxy.ask(jsonrpc="2.0", id=1, method="initialize", params=_HELLO)
        ):
            raise RuntimeError(f"the proxy refused the handshake: {reply}")
        return perf_counter() - began


def render(times: Json) -> str:
    rows = [
        [name, spread(samples), f"{median(samples) / median(times[_TRIO]):.2f}"]
        for name, samples in times.items()
    ]
    return table(["Command", "Time, ms", "Times the first"], rows)


def judge(times: Json) -> Iterator[Verdict]:
    for name in (_CALL, _PROXY):
        for other, most in ((_RELEASED_CALL, 1), (_TRIO, _OVER_TRIO)):
            if other in times:
                ratio = median(times[name]) / median(times[other])
                yield at_most(f"{name}: its time over that of {other}", ratio, most)

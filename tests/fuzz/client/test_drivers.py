"""A driver that cannot be used is refused, with the reason."""

import sys

import pytest
import trio

from mcp_trio import fuzz
from mcp_trio.testing import assert_no_leaks
from tests.fuzz.client.helpers import PYTHON_SDK
from tests.fuzz.server.subjects import command

HELLO = {"driver": 1, "transports": ["http"], "protocols": ["2025-11-25"]}
PROGRAM = """
import json, sys
print("a banner\\n[]", json.dumps({greeting}), sep="\\n", flush=True)
for order in map(json.loads, sys.stdin):
    print(json.dumps({{"id": order.get("id"), **{report}}}), flush=True)
"""


async def refusal(*command):
    with assert_no_leaks(), pytest.raises(fuzz.CannotFuzzError) as caught:
        await fuzz.explore(fuzz.ClientSubject(command=command), runs=1)
    return str(caught.value)


@pytest.mark.parametrize(
    ("greeting", "report", "reason"),
    [
        (HELLO | {"driver": 2}, {}, "speaks version 2"),
        (HELLO | {"transports": 5}, {}, 'no list "transports"'),
        (HELLO | {"transports": ["pigeon"]}, {}, "offers no wanted transport"),
        (HELLO | {"transports": ["pigeon"]}, {}, "'pigeon' in the greeting: the transports are"),
        (HELLO | {"protocols": [2025]}, {}, "2025 in the greeting: the protocols are"),
        (HELLO, {"id": "1", "outcome": "ok"}, "id as a string"),
        (HELLO, {"outcome": "ok", "text": None}, "got '', not"),
        (HELLO, {"outcome": "fine"}, "outcome is not one of ok, error, cancelled"),
        (HELLO, {"outcome": "error", "text": "no route"}, "connect failed: no route"),
    ],
)
async def test_a_driver_that_says_the_wrong_thing(greeting, report, reason):
    program = PROGRAM.format(greeting=greeting, report=report)
    assert reason in await refusal(sys.executable, "-I", "-S", "-c", program)


async def test_a_driver_that_exits_has_its_stderr_shown():
    reason = await refusal(sys.executable, "-I", "-S", "-c", "raise SystemExit('no licence')")
    assert "exit status 1" in reason
    assert "no licence" in reason


async def test_a_missing_python_sdk_is_named():
    hidden = "import runpy, sys; sys.modules['mcp'] = None; runpy.run_path(sys.argv[1])"
    assert "pip install 'mcp>=2'" in await refusal(sys.executable, "-c", hidden, PYTHON_SDK[-1])


async def test_a_server_or_a_filter_is_told_at_once_that_it_is_no_driver():
    with trio.fail_after(20):  # a silent program would have 30 s
        assert "use `mcp-trio fuzz server`" in await refusal(*command("none"))
        assert "is no driver" in await refusal(
            sys.executable, "-c", "print(input(), flush=True); input()"
        )

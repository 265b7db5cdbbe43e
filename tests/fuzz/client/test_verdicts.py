"""Each invariant of a client can fail, and is blamed for what it names."""

import sys
from pathlib import Path

import pytest

from mcp_trio.fuzz._client.steps import ACTIONS
from mcp_trio.testing import assert_no_leaks
from tests.fuzz.client.helpers import HERE, OURS, linux_only, planted, play

pytestmark = linux_only

NOTICE = '        self.notify("notifications/cancelled", requestId=key)\n'
SEND = 'self.transport.send({"jsonrpc": "2.0", "id": key, "method": method, "params": params})'
RESULT = '        report(id=order["id"], outcome="ok", text=result["content"][0]["text"])\n'

# The invariant, the transport, the steps, and a change that spoils the correct client.
SPOILERS = [
    ("one-outcome", "http", "call call", RESULT, RESULT * 2),
    ("one-outcome", "http", "call", 'text=result["content"][0]["text"]', 'text="another"'),
    ("stays-up", "http", "cancel", NOTICE, "        os._exit(3)\n"),
    ("keeps-working", "stdio", "cancel call", NOTICE, NOTICE + "        self.fail_all()\n"),
    ("cancel-returns", "stdio", "cancel", 'self.take({"id": key, "error": "cancelled"})', ""),
    ("cancel-reaches-server", "stdio", "cancel", NOTICE, ""),
    ("cancel-closes-stream", "http", "cancel", "self.transport.abort(key)", ""),
    ("disconnect-noticed", "http", "cut", '"id": key, "error": "the response ended"', '"id": None'),
    ("exit-noticed", "stdio", "crash#1", "[stdout, exited]", "[stdout]"),
    ("no-repeat", "stdio", "hold", SEND, f'{SEND}; method == "tools/call" and {SEND}'),
    ("host-death", "stdio", "kill_host#1", "REAPER + order", '["true"] + order'),
    (
        "child-gone-at-close",
        "stdio",
        "ignore_shutdown",
        "        self.outbox.put(None)\n",
        "        return self.outbox.put(None)\n",
    ),
    (
        "descendants-reaped",
        "stdio",
        "leave_descendant#1",
        "REAPER + order",
        '["true"] + order',
    ),
    (
        "close-ends-calls",
        "stdio",
        "hold",
        "        for key in list(self.replies):",
        "        for key in []:",
    ),
    (
        "descriptors-released",
        "stdio",
        "connect",
        "os.close(exited)",
        "",
    ),
]


def spoiled(folder, old, new):
    source = (HERE / "planted_client.py").read_text("utf-8")
    assert source.count(old) == 1
    source = source.replace(old, new).replace("__file__", repr(str(HERE / "planted_client.py")))
    Path(folder, "spoiled.py").write_text(source, "utf-8")
    return [sys.executable, "-I", "-S", folder / "spoiled.py"]


@pytest.mark.parametrize(
    ("invariant", "transport", "steps", "old", "new"), SPOILERS, ids=[row[0] for row in SPOILERS]
)
async def test_a_spoiled_client_breaks(invariant, transport, steps, old, new, tmp_path):
    with assert_no_leaks():
        (trial,) = await play(spoiled(tmp_path, old, new), transport, steps, seconds=1.5)
    assert trial.broken == invariant, trial.timeline
    assert trial.evidence


async def test_a_close_that_never_ends_is_too_slow(tmp_path):
    command = spoiled(tmp_path, "GRACE = 0.3", "GRACE = 600")
    (trial,) = await play(command, "stdio", "ignore_shutdown", seconds=1.5, teardown_limit=0.1)
    assert trial.broken == "teardown-time"


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_each_step_applies_to_our_own_client_and_breaks_nothing(transport):
    names = [n for n, action in ACTIONS.items() if transport in (action.transports or [transport])]
    trials = await play(OURS, transport, *(f"hold {name}" for name in names))
    assert [(t.scenario.steps[1].action, t.broken, t.idle_steps) for t in trials] == [
        (name, None, set()) for name in names
    ]


async def test_the_client_is_killed_and_not_its_launcher(tmp_path):
    command = spoiled(tmp_path, "driver=1,", "driver=1, pid=os.getpid(),")
    (trial,) = await play(["sh", "-c", '"$@"; sleep 60', "sh", *command], "stdio", "kill_host#1")
    assert (trial.broken, trial.checked["host-death"]) == (None, 1)


async def test_a_fault_after_the_servers_end_meets_a_new_server():
    (trial,) = await play(planted(), "stdio", "fin crash")
    assert (trial.broken, trial.checked["exit-noticed"]) == (None, 2)

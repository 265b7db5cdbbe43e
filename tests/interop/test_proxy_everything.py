"""The official clients see the same server-everything through the proxy as they do directly."""

import json
import os
import sys
from pathlib import Path

import pytest
import trio

from tests.interop import npm
from tests.peers.listening import listening

pytestmark = pytest.mark.interop

PROXY = [sys.executable, "-m", "mcp_trio", "proxy"]
CLIENTS = {
    "typescript": ["node", Path(__file__).with_name("everything_client.cjs"), npm.PREFIX],
    "python": [sys.executable, "-m", "tests.peers.sdk_everything_client"],
}
TOUR = {
    "calls": {
        "echo": {"message": "Zürich"},
        "get-sum": {"a": 1, "b": 2},
        "get-tiny-image": {},
        "get-annotated-message": {"messageType": "error", "includeImage": True},
        "get-resource-links": {"count": 2},
        "get-structured-content": {"location": "Chicago"},
        "trigger-elicitation-request": {},
        "trigger-sampling-request": {"prompt": "Why?"},
        "get-roots-list": {},
    },
    "prompt": {"name": "args-prompt", "arguments": {"city": "Oslo"}},
    "uri": "demo://resource/static/document/architecture.md",
}


@pytest.mark.parametrize("client", CLIENTS)
async def test_lists_and_results_are_the_same_in_both_eras(client):
    async def tour(mode, *target):
        with trio.fail_after(120):
            done = await trio.run_process(
                [*CLIENTS[client], mode, *target],
                cwd=Path(__file__).parents[2],
                env=os.environ | {"TOUR": json.dumps(TOUR)},
                capture_stdout=True,
            )
        return json.loads(done.stdout)

    server = ["node", str(npm.script("server-everything"))]
    direct = await tour("legacy", *server)
    assert not [name for name in TOUR["calls"] if direct[name].get("isError")]
    assert "Ada" in str(direct["trigger-elicitation-request"])
    assert "file:///work" in str(direct["get-roots-list"])

    # The server has no stateless revision, in which a tool's entry says nothing of tasks.
    stateless = direct | {"revision": "2026-07-28", "tools": without_tasks(direct["tools"])}
    async with listening([*PROXY, "--http", "0", "--", *server]) as port:
        for target in ([*PROXY, "--", *server], [f"http://127.0.0.1:{port}/mcp"]):
            assert await tour("legacy", *target) == direct
            seen = await tour("auto", *target)
            assert seen | {"tools": without_tasks(seen["tools"])} == stateless


def without_tasks(tools):
    return [{key: value for key, value in tool.items() if key != "execution"} for tool in tools]

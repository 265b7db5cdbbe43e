"""The slower checks of ``mcp-trio proxy`` as a process."""

import json
import signal

import attrs
import pytest

import mcp_trio
from tests.proxy.helpers import OLD, alive, serving, unruly
from tests.proxy.test_command import PROXY, check_ending, check_succession, open_proxy
from tests.proxy.test_crowds import check_crowd
from tests.serving.peers import initialize, until

pytestmark = pytest.mark.interop


@pytest.mark.parametrize(
    ("ending", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130), ("end of input", 0)]
)
async def test_however_it_ends_a_stubborn_tree_ends_with_it(ending, status):
    await check_ending(ending, status)


async def test_without_exclusive_a_successor_overlaps(tmp_path):
    assert await check_succession(tmp_path) == ["alone", "overlap"]


async def test_on_http_each_token_is_a_caller_and_no_child_sees_one(tmp_path):
    (tokens := tmp_path / "tokens").write_text("# ours\nfirst-token\n")
    flags = ["--http", 0, "--token-file", tokens, "--token-env", "TOKEN", "--trace"]
    async with open_proxy(*flags, "--", *unruly(), env={"TOKEN": "second-token"}) as proxy:
        place = await proxy.place("http")
        with await place.connect() as peer:
            status, headers, _ = await peer.exchange(initialize())
            assert (status, headers["www-authenticate"]) == (401, "Bearer")
        with await place.connect() as peer:
            assert (await peer.exchange(initialize(), {"Authorization": "Bearer no"}))[0] == 401
        tree = []
        for token in ("first-token", "second-token"):
            target = attrs.evolve(place.target, headers={"Authorization": f"Bearer {token}"})
            async with mcp_trio.open_client(target) as client:
                assert "second-token" not in (await client.call_tool("environment")).text
                tree += json.loads((await client.call_tool("spawn")).text)
        assert len(set(tree)) == 8
        proxy.process.terminate()
        assert await proxy.status() == 0
    assert not alive(tree)
    for side in ("client <", "server >"):
        assert f'{side} {{"jsonrpc":"2.0","id":' in proxy.errors
    assert all(f" {side} " in proxy.errors for side in ("client >", "server <"))


async def test_a_config_file_is_one_server_even_if_it_names_this_proxy(tmp_path):
    remote, config = mcp_trio.Server("remote"), tmp_path / "mcp.json"
    remote.tool(name="far")(lambda: "away")
    async with serving(remote, "ws") as place:
        servers = {
            "local": {"command": unruly()[0], "args": unruly()[1:]},
            "remote": {"type": "ws", "url": place.target.url},
            "loop": {"command": PROXY[0], "args": [*PROXY[1:], "--config", str(config)]},
        }
        config.write_text(json.dumps({"mcpServers": servers}))
        errors, state = [], {"XDG_STATE_HOME": str(tmp_path)}
        arguments = [*PROXY[1:], "--config", config]
        target = mcp_trio.Stdio(PROXY[0], arguments, env=state, stderr=errors.append)
        async with mcp_trio.open_client(target, protocol=OLD) as client:
            assert (await client.call_tool("local__echo", {"n": 1})).text == '{"n": 1}'
            assert (await client.call_tool("remote__far")).text == "away"
            await until(lambda: "starts a proxy of itself" in "".join(errors))


async def test_sessions_that_come_and_go_leave_no_child():
    await check_crowd(30)

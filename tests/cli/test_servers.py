import json

import pytest

from tests.cli.running import SERVER, invoke, posix_only
from tests.cli.terminal import on_a_terminal

QUICK = {"command": SERVER[1], "args": SERVER[2:]}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def configure(path, **servers):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"mcpServers": servers}))


def test_listing_starts_nothing_and_shows_no_secret(project, home, monkeypatch):
    monkeypatch.setenv("WIKI_TOKEN", "hunter2-hunter2")
    code = "open('started', 'w')"
    args = ["-c", code, "--api-key", "hunter3", "postgres://me:hunter4@db/x", "${WIKI_TOKEN}"]
    configure(project / ".mcp.json", a={"command": SERVER[1], "args": args}, b={"url": "${UNSET}"})
    configure(home / ".cursor/mcp.json", c={"url": "http://127.0.0.1:1/mcp?key=hunter5"})
    (project / "opencode.json").write_text("{")
    result = invoke("servers")
    rows = [line.split("\t") for line in result.stdout.splitlines()]
    assert [row[:2] for row in rows] == [["a", "enabled"], ["b", "invalid"], ["c", "enabled"]]
    assert "UNSET" in result.stderr
    assert "opencode.json" in result.stderr
    assert "hunter" not in result.output + invoke("servers", "--json").output
    assert not (project / "started").exists()


def test_a_check_reports_each_server_and_fails_if_one_does(project):
    bad, off = {"command": "no-such-command"}, {**QUICK, "disabled": True}
    configure(project / ".mcp.json", bad=bad, good={**QUICK, "includeTools": ["say"]}, off=off)
    result = invoke("servers", "--check", "--json", "--config", ".mcp.json")
    bad, good, off = json.loads(result.stdout)["servers"]
    assert (result.exit_code, bad["state"], off["state"]) == (3, "failed", "disabled")
    assert (good["state"], good["toolCount"], good["serverInfo"]["name"]) == ("ok", 1, "quick")
    result = invoke("servers", "--check", "good")
    assert result.exit_code == 0
    assert result.stdout.startswith("good\tok\t.mcp.json\t1 tool, quick 1.2")


def test_the_nearest_server_of_a_name_is_used_with_its_settings(project, home):
    configure(project / ".mcp.json", x={**QUICK, "env": {"A": "1", "B": "1"}})
    configure(home / ".cursor/mcp.json", x={**QUICK, "env": {"A": "3"}})
    result = invoke("call", "environment", "--server", "x", "--env", "B=2")
    assert [json.loads(result.stdout)[name] for name in "AB"] == ["1", "2"]
    assert "also in" in result.stderr
    result = invoke("call", "environment", "--config", str(home / ".cursor/mcp.json"))
    assert json.loads(result.stdout)["A"] == "3"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("tools --server quik", "Did you mean 'quick'"),
        ("servers quik", "Did you mean 'quick'"),
        ("tools --server off", "disabled"),
        ("tools --config .mcp.json", "There are: quick, off"),
        ("tools --config none.json --server quick", "none.json"),
        ("call die --server quick", "ruled out"),
        ("request tools/call name=die --server quick", "ruled out"),
    ],
)
def test_what_the_config_rules_out_is_refused(project, words, complaint):
    quick, off = {**QUICK, "disabledTools": ["die"]}, {**QUICK, "disabled": True}
    configure(project / ".mcp.json", quick=quick, off=off)
    result = invoke(*words.split())
    assert result.exit_code == 2
    assert complaint in result.stderr


def test_a_script_starts_nothing_that_was_only_found(project):
    entry = {"command": SERVER[1], "args": ["-c", "open('ran', 'w')"], "env": {"A": "hunter2"}}
    configure(project / ".mcp.json", x=entry)
    result = invoke("servers", "--check", stdin="yes\n")
    assert result.exit_code == 2
    assert "(sets A)" in result.stderr
    assert not (project / "ran").exists()
    program, *words = result.stderr.splitlines()[-1].split()
    assert (program, invoke(*words).exit_code) == ("mcp-trio", 3)
    assert (project / "ran").exists()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("tools quick", "Did you mean --server quick?"),
        ("call quick__say", "call say --server quick"),
        ("info http://127.0.0.1:1/mcp", "Put --url before the URL"),
        ("tools", "Configured: quick"),
        ("tools npx -y thing", "goes after --"),
        ("call say --text hi -s quick", "as in text=VALUE"),
        ("-s quick tools", "after the command"),
    ],
)
def test_a_misplaced_word_is_shown_its_place(project, words, complaint):
    configure(project / ".mcp.json", quick=QUICK)
    result = invoke(*words.split())
    assert result.exit_code == 2
    assert complaint in result.stderr


def test_the_shell_says_that_it_has_no_pipes():
    result = invoke("shell", *SERVER, stdin="tools | head\n")
    assert result.exit_code == 2
    assert "has no |" in result.stderr


def test_an_empty_listing_names_the_settings_that_may_have_emptied_it(project):
    configure(project / ".mcp.json", quick={**QUICK, "includeTools": []})
    assert "no tools that the settings in .mcp.json allow" in invoke("tools", "-s", "quick").stderr


@posix_only
def test_a_person_confirms_before_commands_that_were_only_found_are_run(project):
    configure(project / ".mcp.json", x={"command": SERVER[1], "args": ["-c", "open('ran', 'w')"]})
    with on_a_terminal("servers", "--check") as terminal:
        terminal.answer(r"(?s)open\(.*these\?", "\n")
        assert terminal.status() == 2
    assert not (project / "ran").exists()


@posix_only
def test_only_the_chosen_servers_inputs_are_asked_for_and_a_password_is_hidden(project):
    servers = {name: {**QUICK, "env": {"KEY": f"${{input:{name}}}"}} for name in "ab"}
    inputs = [{"id": name, "description": f"Key of {name}", "password": True} for name in "ab"]
    (project / "mcp.json").write_text(json.dumps({"servers": servers, "inputs": inputs}))
    with on_a_terminal("call", "environment", "--config", "mcp.json", "-s", "b") as terminal:
        terminal.answer("Key of b: ", "hunter2\n")
        terminal.expect('"KEY": "hunter2"')
        assert terminal.status() == 0
    assert terminal.text.count("hunter2") == 1


def test_an_input_is_listed_as_a_placeholder_and_never_sent_as_one(project):
    servers = {"a": {**QUICK, "args": [*QUICK["args"], "${input:x}"]}}
    (project / "mcp.json").write_text(json.dumps({"servers": servers, "inputs": [{"id": "x"}]}))
    assert "${input:x}" in invoke("servers", "--config", "mcp.json").stdout
    for words in [["servers", "--check"], ["tools"]]:
        result = invoke(*words, "--config", "mcp.json")
        assert result.exit_code == 2
        assert "needs the input 'x'" in result.stderr


def test_the_listing_shows_timeouts_and_warnings(project):
    configure(project / ".mcp.json", a={**QUICK, "timeout": 60}, b={**QUICK, "timeout": 5000})
    a, b = json.loads(invoke("servers", "--json").stdout)["servers"]
    assert (a["connectTimeout"], a["requestTimeout"], b["requestTimeout"]) == (30, 600, 5)
    assert a["warnings"][0] in invoke("servers").stderr
    assert "warnings" not in b

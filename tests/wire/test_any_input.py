"""The parsers outside `_wire`: any input gives a value or the one documented error."""

import gzip
import json
import shlex
from contextlib import suppress
from itertools import pairwise
from types import SimpleNamespace

import httpx
import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st

from mcp_trio import ConfigError, ProtocolError, load_config
from mcp_trio._cli.shell import splitting
from mcp_trio._http.inflating import inflated
from mcp_trio._transports.channel import LineChannel
from mcp_trio._wire import codec
from mcp_trio._wire.uri_templates import UriTemplate
from mcp_trio.auth._challenge import read_challenge

from .strategies import json_values, texts, thorough

cuts = st.lists(st.integers(0, 120), max_size=8)


def made_of(*words):
    return st.lists(st.sampled_from(words) | texts, max_size=12).map("".join)


def chunks(data, cuts):
    return filter(None, (data[a:b] for a, b in pairwise([0, *sorted(cuts), None])))


def reader_of(pieces):
    async def read():
        return next(pieces, b"")

    return read


@given(st.lists(json_values, max_size=4), st.sampled_from([b"\n", b"\r\n", b"\n\n"]), cuts)
def test_any_chunking_of_a_channel_gives_the_same_messages(values, ending, cuts):
    data = ending.join(map(codec.encode, values))
    channel = LineChannel(SimpleNamespace(receive_some=reader_of(chunks(data, cuts))), 10_000)

    async def read_all():
        frames = []
        with suppress(trio.EndOfChannel):
            while True:
                frames += await channel.receive()
        return frames

    assert list(map(codec.decode, trio.run(read_all))) == values


def read_gzipped(data, cuts):
    async def read():
        source, body = inflated(reader_of(chunks(data, cuts)), "gzip"), b""
        while piece := await source():
            body += piece
        return body

    return trio.run(read)


@given(st.binary(max_size=30), st.sampled_from([1, 30_000]), cuts)
def test_any_chunking_of_a_compressed_body_gives_the_same_bytes(piece, times, cuts):
    assert read_gzipped(gzip.compress(piece * times), cuts) == piece * times


@given(st.integers(0, 30), st.binary(), cuts)
def test_a_damaged_compressed_body_gives_bytes_or_a_protocol_error(place, noise, cuts):
    with suppress(ProtocolError):
        assert len(read_gzipped(gzip.compress(b"x" * 999)[:place] + noise, cuts)) <= 10**6


expressions = st.builds(
    "{{{}{}}}".format,
    st.sampled_from(["", "+", "#", ".", "/", "?", "&", ";"]),
    st.sampled_from(["a", "b", "c*", "d,e", "__rest", "__query", "a\u00b2", "f:3", ""]),
)
templates = st.lists(expressions | st.sampled_from("/?&#.{}(\\x"), max_size=6).map("".join)


@thorough
@example("{a\u00b2}", "")
@example("{__rest}/{+a}", "")
@given(templates, made_of(*"/?&#.,=%x", "a=", "%ff"))
def test_any_template_is_refused_or_matches_with_its_own_variables(text, uri):
    try:
        template = UriTemplate(text)
    except ValueError:
        return
    if (found := template.match(uri)) is not None:
        assert set(template.variables) - template.optional <= set(found) <= set(template.variables)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")

    def load(name, data):
        (folder / name).write_bytes(data)
        return load_config(folder / name, environ={"A": "1"}, project=folder)

    return load


CONFIGS = [
    ("mcp.json", b'{"mcpServers": {"a": {"command": "w", "args": ["${A}"]}, /* c */ }} // d'),
    ("mcp.json", b'{"servers": {"a": {"url": "http://h:1/\\u00e9", "timeout": 1000}}}'),
    ("config.toml", b'[mcp_servers.a]\ncommand = "w"\nenv = {B = "c"}\ntool_timeout_sec = 1\n'),
]
noises = st.binary(max_size=4) | st.sampled_from(
    [b"\\ud800", b"\\u0000", b"e999", b"9" * 5000, b"[" * 5000, b"\xef\xbb\xbf", b"\0", b"/*", b"-"]
)


@thorough
@given(st.sampled_from(CONFIGS), st.integers(0, 80), st.integers(0, 3), noises)
def test_any_damage_to_a_config_gives_servers_or_a_config_error(load, config, at, lost, noise):
    name, data = config
    try:
        servers = load(name, data[:at] + noise + data[at + lost :])
    except ConfigError as error:
        problems = [str(error)]
    else:
        problems = [server.error for server in servers.values() if server.target is None]
    assert all(name in problem for problem in problems)


@thorough
@given(
    st.sampled_from(["mcpServers", "servers"]),
    made_of("${", "}", "{", "$", "A", "B", ":-", "env:", "input:", "userHome", "${A}", "${B:-"),
)
def test_any_variable_is_filled_in_or_fails_its_entry_alone(load, key, text):
    entries = {"a": {"command": "w", "args": [text]}, "b": {"command": "w"}}
    with suppress(ConfigError):  # a lone surrogate
        servers = load("mcp.json", json.dumps({key: entries}).encode())
        assert servers["b"].error is None
        assert servers["a"].error or "$" in text or servers["a"].target.args == (text,)


def challenge_of(header):
    headers = [(b"www-authenticate", header.encode(errors="replace"))]
    return read_challenge(httpx.Response(401, headers=headers))


@thorough
@given(made_of("Bearer ", "Basic ", "scope=", "error=", '"', "\\", ",", " ", "a"))
def test_any_challenge_gives_only_scopes_that_are_safe_to_send(header):
    for scope in challenge.scopes if (challenge := challenge_of(header)) else ():
        assert scope.isascii()
        assert scope.isprintable()
        assert not set(scope) & set(' "\\')


@given(st.text(st.sampled_from('ab ,="\\')))
def test_a_quoted_value_of_a_challenge_is_read_whole(value):
    quoted = value.replace("\\", "\\\\").replace('"', '\\"')
    challenge = challenge_of(f'Basic realm="{quoted}", Bearer error="{quoted}", scope="s"')
    assert (challenge.error, challenge.scopes) == (value, ("s",))


@thorough
@given(made_of(*"\"'\\ {}[]=#"))
def test_any_line_of_the_shell_is_split(line):
    assert 0 <= splitting.split(line).last_start <= len(line)


@given(st.lists(st.text("ab '\"\\$", max_size=5), max_size=4))
def test_the_shell_undoes_posix_quoting(words):
    assert splitting.split(shlex.join(words)).words == words

import posixpath
import string
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mcp_trio
from mcp_trio import CacheHint, types
from mcp_trio._wire.uri_templates import UriTemplate

from .helpers import STATELESS, refusal, returning
from .test_arguments import Point

PART = types.TextResourceContents(uri="x:a/1", text="1")


@pytest.mark.parametrize(
    ("value", "contents"),
    [
        ("", {"uri": "x:a", "mimeType": "text/plain", "text": ""}),
        (b"hi", {"uri": "x:a", "mimeType": "application/octet-stream", "blob": "aGk="}),
        (Point(1), {"uri": "x:a", "mimeType": "application/json", "text": '{"x":1,"y":0}'}),
        ([], {"uri": "x:a", "mimeType": "application/json", "text": "[]"}),
        ([PART], PART.to_wire()),
        (types.ReadResourceResult(contents=[PART]), PART.to_wire()),
    ],
)
async def test_what_a_resource_returns_becomes_its_contents(server, value, contents):
    server.resource("x:a")(returning(value))
    async with mcp_trio.open_client(server) as client:
        assert [part.to_wire() for part in (await client.read_resource("x:a")).contents] == [
            contents
        ]


async def test_a_fixed_uri_comes_first_and_then_the_first_template_that_fits(server):
    @server.resource("notes://{number}{?full}", mime_type="text/markdown")
    def by_number(number: int, full: bool = False):
        """One note."""
        return repr((number, full))

    server.resource("notes://{title}", name="by_title")(lambda title: title)
    server.resource("notes://0", name="index")(lambda: "index")
    expected = {"0": "index", "1": "(1, False)", "1?full=true": "(1, True)", "a%20b": "a b"}
    async with mcp_trio.open_client(server) as client:
        for rest, text in expected.items():
            assert (await client.read_resource(f"notes://{rest}")).text == text
        assert [each.uri for each in await client.list_resources()] == ["notes://0"]
        first, _ = await client.list_resource_templates()
    assert (first.name, first.description) == ("by_number", "One note.")
    assert first.mime_type == "text/markdown"


async def test_a_missing_resource_has_its_revisions_code(server, revision, tmp_path):
    (tmp_path / "folder").mkdir()
    server.resource("x:none")(returning(None))
    server.resource("file:///{+path}")(lambda path: (tmp_path / path).read_bytes())

    @server.resource("n:{number}")
    def numbered(number: int): ...

    async with mcp_trio.open_client(server, protocol=revision) as client:
        for uri in ("x:unknown", "x:none", "file:///gone", "file:///../a", "n:one"):
            error = await refusal(client.read_resource(uri))
            assert error.code == (-32602 if revision == STATELESS else -32002)
            assert error.data == {"uri": uri}
    assert 'number: "one" is not of type "integer"' in error.message


async def test_cache_hints_are_sent_with_lists_and_reads():
    server = mcp_trio.Server("test", cache=CacheHint(ttl=60, scope="public"))
    server.resource("x:kept", cache=CacheHint(ttl=1.5))(returning("a"))
    server.resource("x:plain")(returning("a"))

    @server.resource("x:asks", cache=CacheHint(ttl=9, scope="public"))
    async def asks(ctx: mcp_trio.Context):
        await ctx.list_roots()
        return types.ReadResourceResult(contents=[PART], ttl_ms=9)

    async with mcp_trio.open_client(server, roots=["."]) as client:
        for kind in ("tools", "prompts", "resources", "resources/templates"):
            page = await client.request(f"{kind}/list")
            assert (page["ttlMs"], page["cacheScope"]) == (60_000, "public")
        for uri, ttl in {"x:kept": 1500, "x:plain": 0, "x:asks": 0}.items():
            result = await client.read_resource(uri)
            assert (result.ttl_ms, result.cache_scope) == (ttl, "private")


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("notes/{a}", "begins with a scheme"),
        ("x:{a} b", "no spaces"),
        ("x:{a", "malformed"),
        ("x:{a:3}", "not supported"),
        ("x:{a}/{a}", "twice"),
        ("x:{a}{b}", "nothing between"),
        ("x:{+a}/{+b}", "more than one"),
        ("x:fixed", "no value for a"),
        ("x:y{?a}", "no value for a"),
        ("x:{a}/{c}", "no parameter for c"),
    ],
)
def test_a_uri_that_does_not_suit_is_refused_at_once(server, uri, message):
    with pytest.raises((TypeError, ValueError), match=message):
        server.resource(uri)(lambda a, b="": None)


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("x://{a}", "x://1/2", None),
        ("x://{a}", "x://", None),
        ("x://{+a}/raw", "x://1/2/raw", {"a": "1/2"}),
        (
            "x://{a}/{+b}/{c}{.d}{?e}",
            "x://1/2/3/4.5.6?e=7",
            {"a": "1", "b": "2/3", "c": "4.5", "d": "6", "e": "7"},
        ),
        ("x://{+a}?v=1{&b}", "x://1/2?v=1&b=3", {"a": "1/2", "b": "3"}),
        ("x://{+a}-{b}/c", "x://" + "-" * 20, None),
        ("x://r{/a*}", "x://r/1/2", {"a": "1/2"}),
        ("x://{a}{.b}", "x://n.tar.gz", {"a": "n", "b": "tar.gz"}),
        ("x://{a,b}", "x://1,2", {"a": "1", "b": "2"}),
        ("x://{a}{#b}", "x://1#2", {"a": "1", "b": "2"}),
        ("x://r{?a,b}", "x://r?b=2&c=3&a=%26", {"a": "&", "b": "2"}),
        ("x://r?v=1{&a}", "x://r?v=1&a=2", {"a": "2"}),
        *[
            ("file:///{+a}", f"file:///{path}", None)
            for path in ("..", "b/../..", "%2e%2e%2fb", "..%5Cb", "/etc", "%2Fetc", "C:/b", "b%00")
        ],
    ],
)
def test_a_template_matches(template, uri, values):
    assert UriTemplate(template).match(uri) == values


VALUES = st.text(min_size=1).filter(
    lambda text: (
        ".." not in text and "\0" not in text and text[0] not in "/\\" and ":" not in text[:2]
    )
)


@given(
    st.lists(st.tuples(st.sampled_from(["/", "/a/", ";", ",", "@"]), VALUES), max_size=4),
    st.dictionaries(st.sampled_from("pqr"), st.text()),
)
def test_matching_undoes_expansion(segments, query):
    template, uri, values = "x://h", "x://h", dict(query)
    for name, (literal, value) in zip(string.ascii_uppercase, segments, strict=False):
        template += f"{literal}{{{name}}}"
        uri += literal + quote(value, safe="")
        values[name] = value
    if query:
        uri += "?" + "&".join(f"{name}={quote(value, safe='')}" for name, value in query.items())
    assert UriTemplate(template + "{?p,q,r}").match(uri) == values


@given(st.lists(VALUES, min_size=1, max_size=3), VALUES, VALUES)
def test_a_spanning_variable_takes_what_the_others_leave(middle, first, last):
    uri = "x://" + "/".join(quote(value, safe="") for value in [first, *middle, last])
    expected = {"a": first, "b": "/".join(middle), "c": last}
    assert UriTemplate("x://{a}/{+b}/{c}").match(uri) == expected


@given(st.lists(st.sampled_from(["a", ".", "..", "/", "\\", "%2e", "%2F", "%5c", "%", "C:"])))
def test_no_match_leads_out_of_a_folder(pieces):
    if found := UriTemplate("file:///{+path}").match("file:///" + "".join(pieces)):
        assert (posixpath.normpath(posixpath.join("/root", found["path"])) + "/").startswith(
            "/root/"
        )

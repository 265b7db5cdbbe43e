import click
import pytest

from mcp_trio._cli.arguments import RawArguments
from mcp_trio._cli.schema import Schema

STRING, INTEGER, NULL = ({"type": name} for name in ["string", "integer", "null"])
DEFINITIONS = {"id": STRING, "a/b": INTEGER, "loop": {"$ref": "#/$defs/loop"}}


def typed(words, **schema):
    return RawArguments.parse(words).typed_by(Schema.of({"$defs": DEFINITIONS, **schema}))


@pytest.mark.parametrize(
    ("schema", "words", "expected"),
    [
        (STRING, ["x=007"], "007"),
        (STRING, ["x=true"], "true"),
        (STRING, ['x="a"'], '"a"'),
        (STRING, ["x=a:=b"], "a:=b"),
        (STRING, ["x="], ""),
        (STRING, ["x:=7"], 7),
        (INTEGER, ["x=007"], 7),
        (INTEGER, ["x=-9007199254740993"], -9007199254740993),
        ({"type": "number"}, ["x=1.5e3"], 1500.0),
        ({"type": "boolean"}, ["x=false"], False),
        ({"type": ["integer", "null"]}, ["x=null"], None),
        ({"anyOf": [STRING, NULL]}, ["x=null"], "null"),
        ({"oneOf": [STRING, INTEGER]}, ["x=7"], 7),
        ({"oneOf": [STRING, INTEGER]}, ["x=007"], "007"),
        ({"$ref": "#/$defs/id"}, ["x=7"], "7"),
        ({"allOf": [{"$ref": "#/$defs/a~1b"}]}, ["x=07"], 7),
        ({"enum": ["1", 2]}, ["x=1"], "1"),
        ({"enum": ["1", 2]}, ["x=2"], 2),
        ({"type": "array", "items": STRING}, ["x=1"], ["1"]),
        ({"type": "array", "items": STRING}, ['x=["a", "b"]'], ["a", "b"]),
        ({"anyOf": [{"type": "array", "items": INTEGER}, NULL]}, ["x=1", "x=2"], [1, 2]),
        ({"type": "object"}, ['x={"a": [1]}'], {"a": [1]}),
        ({}, ["x=1"], 1),
        (True, ["x=NaN"], "NaN"),
        ({"$ref": "#/$defs/loop"}, ["x=word"], "word"),
        ({"$ref": "other.json", "type": {}, "anyOf": 3, "enum": 1}, ["x=1"], 1),
    ],
)
def test_a_value_takes_its_type_from_the_schema(schema, words, expected):
    assert repr(typed(words, properties={"x": schema})) == repr({"x": expected})


@pytest.mark.parametrize(
    ("schema", "words", "complaint"),
    [
        (INTEGER, ["count=1.5"], "count must be integer, not '1.5'"),
        (INTEGER, ["count=true"], "must be integer"),
        ({"type": "number"}, ["count=1e999"], "must be number"),
        ({"type": "string", "enum": ["a", "b"]}, ["count=c"], r'must be "a" \| "b"'),
        ({"type": "array", "items": INTEGER}, ["count=1", "count=b"], r"\[integer\], not 'b'"),
        ({"type": "object"}, ["count=" + "[" * 100_000], "must be object"),
        (INTEGER, ["count=1", "count=2"], "more than once"),
        (INTEGER, ["count=1", "count:=2"], "more than once"),
        (INTEGER, ["count:=x"], "needs JSON"),
        (INTEGER, ["count"], "Expected KEY=VALUE"),
        (INTEGER, ["cuont=1"], "Did you mean 'count'"),
        (INTEGER, [], r"needs count \(integer\)"),
    ],
)
def test_a_misfit_is_named(schema, words, complaint):
    with pytest.raises(click.UsageError, match=complaint):
        typed(words, properties={"count": schema}, required=["count"])


def test_unlisted_arguments_follow_additional_properties():
    assert typed(["x=1"]) == {"x": 1}
    assert typed(["x=1"], additionalProperties=STRING) == {"x": "1"}
    with pytest.raises(click.UsageError, match="no argument 'x'"):
        typed(["x=1"], additionalProperties=False)


def test_files_and_json_mix_with_words(tmp_path):
    (tmp_path / "all.json").write_text('\ufeff{"a": 1, "b": 1, "at": {"x": 1, "y": 1}}', "utf-8")
    (tmp_path / "text").write_bytes("\N{SNOWMAN}\r\n".encode())
    words = ["b=2", f"@{tmp_path}/all.json", '{"c": null}', f"d@={tmp_path}/text", "at.y=02"]
    point = {"type": "object", "properties": {"x": INTEGER, "y": INTEGER}}
    assert typed(words, properties={"at": point, "d": STRING}, additionalProperties=True) == {
        "a": 1,
        "b": 2,
        "c": None,
        "d": "\N{SNOWMAN}\r\n",
        "at": {"x": 1, "y": 2},
    }


def test_a_value_never_names_a_file_by_its_looks(tmp_path, capsys):
    (path := tmp_path / "secret").write_text("hidden")
    assert typed([f"x=@{path}", "@type=Person", "a.b=1"]) == {
        "x": f"@{path}",
        "@type": "Person",
        "a.b": 1,
    }
    assert "x@=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["@missing"], "Cannot read 'missing'"),
        (["@list.json"], "must hold a JSON object"),
        (["color@=binary"], "column 2: this is neither UTF-8"),
        (["{color: 1}"], "not valid JSON.*column 2"),
        (['{"colour": 1}'], "Did you mean 'color'"),
        (["color=gren"], "Did you mean 'green'"),
        (["-", "color@=-"], "only once"),
    ],
)
def test_bad_input_is_named(words, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.json").write_text("[]")
    (tmp_path / "binary").write_bytes(b"a\xff")
    with pytest.raises(click.UsageError, match=complaint):
        typed(words, properties={"color": {"enum": ["green"]}})


def test_without_a_schema_each_dot_nests_but_within_meta():
    words = ['{"arguments": {"kept": 1}}', "arguments.message=hi", "arguments.at.x:=[1]", "a.=1"]
    assert RawArguments.parse([*words, "_meta.example.com/key=2"]).untyped() == {
        "arguments": {"kept": 1, "message": "hi", "at": {"x": [1]}},
        "a.": 1,
        "_meta": {"example.com/key": 2},
    }
    with pytest.raises(click.UsageError, match="both whole and by its fields"):
        RawArguments.parse(["a=1", "a.b=2"]).untyped()


def test_a_dot_nests_wherever_the_schema_allows_an_object():
    point = {"properties": {"x": STRING}}
    schema = {"properties": {"any": {}}, "additionalProperties": point}
    assert typed(["any.x=1", "more.x=1"], **schema) == {"any": {"x": 1}, "more": {"x": "1"}}

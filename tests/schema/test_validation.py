"""Verdicts and explanations, which are the same for an author's schema and a peer's."""

import json
import socket

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings

from mcp_trio._schema.validation import OwnSchema, PeerSchema, TooCostlyError
from mcp_trio._wire import revisions

from ..spec import FOLDER, needs_spec
from ..wire.strategies import nested
from .generating import small_cases

DESCEND = {"properties": {"a": {"$ref": "#"}}}
DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}


@pytest.fixture(params=[OwnSchema, PeerSchema])
def kind(request):
    return request.param


def test_problems_name_their_fields(kind):
    schema = kind({"properties": {"a": {"items": {"type": "integer"}}}, "required": ["b"]})
    assert schema.problem({"a": [1], "b": 0}) is None
    problem = schema.problem({"a": [*range(1000), "x" * 100_000]})
    assert "a.1000: " in problem
    assert '"b" is a required' in problem
    assert len(problem) < 500


TREE = {
    "$id": "tree",
    "$dynamicAnchor": "node",
    "properties": {"a": {"$dynamicRef": "#node"}},
}
OLD_TREE = {"$id": "tree", "$recursiveAnchor": True, "properties": {"a": {"$recursiveRef": "#"}}}
STRICT = {"$ref": "tree", "unevaluatedProperties": False}


@pytest.mark.parametrize(
    ("schema", "good", "bad", "words"),
    [
        ({"type": "integer"}, 1.0, True, 'true is not of type "integer"'),
        ({"type": "number"}, 1, float("nan"), "NaN is not of type"),
        ({"multipleOf": 0.1}, 0.3, 0.35, "not a multiple of 0.1"),
        ({"enum": [1, {"a": [0]}]}, {"a": [0.0]}, {"a": [False]}, 'is not one of 1 or {"a":[0]}'),
        ({"const": 1}, 1.0, True, "true is not 1"),
        ({"uniqueItems": True}, [1, True, "1", [1], [True]], [{"a": [1]}, {"a": [1.0]}], "unique"),
        ({"contains": {"const": 1}, "maxContains": 1}, [1, 2], [1, 1], "too many items"),
        ({"oneOf": [{"minimum": 1}, {"maximum": 5}]}, 9, 3, "exactly one"),
        ({"not": {"type": "null"}}, 1, None, "'not'"),
        ({"if": {"minimum": 5}, "then": {"multipleOf": 2}}, 3, 7, "not a multiple"),
        ({"dependentRequired": {"a": ["b"]}}, {"b": 1}, {"a": 1}, '"b" is a required'),
        ({"patternProperties": {"^x": {}}, "additionalProperties": False}, {"x": 1}, {"y": 1}, "y"),
        ({"propertyNames": {"maxLength": 1}}, {"a": 1}, {"ab": 1}, "longer than 1 character"),
        ({"prefixItems": [{}], "unevaluatedItems": False}, [1], [1, 2], "1: 2 is not allowed"),
        ({**DRAFT4, "minimum": 1, "exclusiveMinimum": True}, 2, 1, "less than or equal"),
        ({**DRAFT7, "items": [{}], "additionalItems": False}, [1], [1, 2], "not allowed"),
        ({**DRAFT7, "prefixItems": [False], "maxItems": 1}, [1], [1, 2], "more than 1 item"),
        (
            {"$dynamicAnchor": "node", "$defs": {"t": TREE}, **STRICT},
            nested(2),
            nested(1, {"b": 1}),
            "'b'",
        ),
        (
            {**DRAFT2019, "$recursiveAnchor": True, "$defs": {"t": OLD_TREE}, **STRICT},
            nested(2),
            nested(1, {"b": 1}),
            "'b' was unexpected",
        ),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_each_keyword_is_enforced_and_explained(kind, schema, good, bad, words):
    assert kind(schema).problem(good) is None
    assert words in kind(schema).problem(bad)


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(small_cases())
def test_verdicts_agree_with_another_validator(case):
    schema, values = case
    other = jsonschema.Draft202012Validator(schema)
    ours, peers = OwnSchema(schema), PeerSchema(schema)
    for value in values:
        assert (ours.problem(value) is None) == ours.fits(value) == other.is_valid(value)
        assert peers.problem(value) == ours.problem(value) != ""


def test_a_remote_reference_is_refused_without_connecting(kind):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema"
        for keyword in ("$ref", "$schema"):
            with pytest.raises(ValueError, match=r"127\.0\.0\.1"):
                kind({keyword: url})
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_dialect_may_be_named_with_either_scheme():
    old_tuple = {"$schema": "https://json-schema.org/draft-07/schema", "items": [{"type": "null"}]}
    assert "0: 1 is not" in OwnSchema(old_tuple, handwritten=True).problem([1])


def test_the_parts_of_a_value_that_is_too_large_are_left_alone(kind):
    schema = kind({"uniqueItems": True, "items": {"type": "string"}, "maxItems": 2})
    assert schema.problem([0, 0, 0]) == "[0,0,0] has more than 2 items"


def test_a_file_reference_is_refused(kind, tmp_path):
    (path := tmp_path / "schema.json").write_text("{}")
    with pytest.raises(ValueError, match="file:"):
        kind({"$ref": path.as_uri()})


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"$schema": "urn:example:dialect"}, "urn:example:dialect is not supported"),
        ({"$ref": "#/$defs/gone"}, "points to nothing"),
        ({"type": {"type": "string"}}, "type must be"),
        ({"items": [{}]}, "a schema must be an object"),
        ({"minimum": "1"}, "minimum must be a number"),
        ({"pattern": "("}, "cannot be used"),
        ({"$ref": "#"}, "circle"),
        ({"anyOf": [{"not": {"$ref": "#/anyOf/0"}}]}, "circle"),
    ],
    ids=range(8),
)
def test_an_unusable_schema_says_why(kind, schema, words):
    with pytest.raises(ValueError, match=words):
        kind(schema)


def test_an_author_may_take_a_schema_as_an_argument():
    schema = OwnSchema({"properties": {"a": {"$ref": DRAFT7["$schema"]}}})
    assert schema.problem({"a": {"type": "string"}}) is None
    assert "no valid schema" in schema.problem({"a": {"type": 5}})


def test_any_depth_that_a_message_may_have_is_checked(kind):
    optional = {"anyOf": [{"$ref": "#"}, {"type": "integer"}]}
    schema = kind({"type": "object", "properties": {"a": optional}})
    assert schema.problem(nested(200)) is None
    assert 'a.a: "x" is not of type "object" or "integer"' in schema.problem(nested(200, "x"))


def test_a_deeper_value_cannot_overflow_the_stack():
    assert "too deeply" in OwnSchema(DESCEND).problem(nested(10_000))
    with pytest.raises(TooCostlyError, match="too deeply"):
        PeerSchema(DESCEND).problem(nested(10_000))


def test_lone_surrogates_are_no_obstacle(kind):
    others = {"maxLength": 1, "pattern": "^.$"}
    schema = kind({"properties": {"\udc00": {}}, "additionalProperties": others})
    assert schema.problem({"\ud800": "\ud800"}) is None
    assert "longer" in schema.problem({"a": "\ud800b"})


@needs_spec
@pytest.mark.parametrize("revision", revisions.ALL)
def test_a_large_real_schema_is_within_the_limits(revision):
    whole = json.loads((FOLDER / revision / "schema.json").read_bytes())
    section = "$defs" if "$defs" in whole else "definitions"
    schema = PeerSchema({**whole, "$ref": f"#/{section}/ClientRequest"})
    assert 'method: "unknown" is not' in schema.problem({"method": "unknown"})

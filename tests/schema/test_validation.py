"""A peer's schema can neither reach out, nor hang or crash the process."""

import json
import socket

import pytest

from mcp_trio._schema.validation import Schema
from mcp_trio._wire import revisions

from ..spec import FOLDER, needs_spec
from ..wire.strategies import nested

DESCEND = {"properties": {"a": {"$ref": "#"}}}
REFERENCES = {
    "pointer": lambda n: {"$ref": f"#/$defs/d{n}"},
    "escaped pointer": lambda n: {"$ref": f"#/%24defs/d{n}"},
    "anchor": lambda n: {"$ref": f"#d{n}"},
    "dynamic": lambda n: {"$dynamicRef": f"#d{n}"},
}


def linked(length, link, end):
    """Each definition is ``link(number of the next)``, and the last is ``end``."""
    parts = [*(link(n + 1) for n in range(length)), end]
    definitions = {f"d{n}": {"$anchor": f"d{n}", **part} for n, part in enumerate(parts)}
    return {"$defs": definitions, "$ref": "#/$defs/d0"}


def test_problems_name_their_fields():
    schema = Schema({"properties": {"a": {"items": {"type": "integer"}}}, "required": ["b"]})
    assert schema.problem({"a": [1], "b": 0}) is None
    problem = schema.problem({"a": [1, "x" * 100_000]})
    assert "a.1: " in problem
    assert '"b" is a required' in problem
    assert len(problem) < 500


def test_a_remote_reference_is_refused_without_connecting():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema"
        for keyword in ("$ref", "$schema"):
            with pytest.raises(ValueError, match=r"127\.0\.0\.1"):
                Schema({keyword: url})
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_file_reference_is_refused(tmp_path):
    (path := tmp_path / "schema.json").write_text("{}")
    with pytest.raises(ValueError, match="file:"):
        Schema({"$ref": path.as_uri()})


def test_the_declared_dialect_is_used_and_an_unknown_one_named():
    pair = {"prefixItems": [{"type": "integer"}]}
    assert Schema(pair).problem(["a"])
    assert not Schema({"$schema": "http://json-schema.org/draft-07/schema#", **pair}).problem(["a"])
    with pytest.raises(ValueError, match="urn:example:dialect"):
        Schema({"$schema": "urn:example:dialect"})


def test_costly_patterns_are_bounded():
    text = "a" * 100 + "b"
    assert "does not match" in Schema({"pattern": "^(a+)+$"}).problem(text)
    assert "backtracking" in Schema({"pattern": r"^(a+)+\1$"}).problem(text)


@pytest.mark.parametrize("reference", REFERENCES.values(), ids=REFERENCES)
def test_a_reference_bomb_is_refused(reference):
    with pytest.raises(ValueError, match="expand to over"):
        Schema(linked(40, lambda n: {"anyOf": [reference(n), reference(n)]}, {"type": "null"}))


def test_a_bomb_of_unevaluated_properties_is_refused():
    schema = {}
    for _ in range(40):
        schema = {"anyOf": [schema], "unevaluatedProperties": False}
    with pytest.raises(ValueError, match="expand to over"):
        Schema(schema)


def test_a_bomb_that_grows_with_the_value_still_gets_a_verdict():
    schema = Schema({"type": "object", "anyOf": [DESCEND, DESCEND]})
    assert schema.problem(nested(60, {})) is None
    assert "does not fit" in schema.problem(nested(60))


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"anyOf": [{"not": {"$ref": "#/anyOf/0"}}]},
        linked(150, REFERENCES["anchor"], {}),
        linked(5_000, REFERENCES["anchor"], {}),
        nested(100_000),
    ],
    ids=["self", "circle", "long", "very long", "deep"],
)
def test_circles_and_long_chains_are_refused(schema):
    with pytest.raises(ValueError, match=r"circle|too deeply"):
        Schema(schema)


def test_a_deep_value_cannot_overflow_the_stack():
    assert Schema(DESCEND).problem(nested(200)) is None
    assert "200 levels" in Schema(DESCEND).problem(nested(100_000))
    assert "too deep" in Schema({"type": "null"}).problem(nested(100_000))
    long_way_round = Schema(linked(90, REFERENCES["pointer"], {"type": "object", **DESCEND}))
    assert "nested deeper" in long_way_round.problem(nested(195))


def test_a_long_chain_that_is_met_from_its_end_cannot_overflow_the_stack():
    schema = linked(5_000, lambda n: {"items": REFERENCES["pointer"](n)}, {})
    shortcuts = {f"p{n}": REFERENCES["pointer"](n) for n in range(5_000, 0, -50)}
    assert Schema({"properties": shortcuts, **schema}).problem([[1]]) is None


def test_lone_surrogates_are_no_obstacle():
    schema = Schema({"description": "\ud800", "additionalProperties": {"maxLength": 1}})
    assert schema.problem({"\ud800": "\ud800"}) is None
    assert "longer" in schema.problem({"a": "\ud800b"})


@needs_spec
@pytest.mark.parametrize("revision", revisions.ALL)
def test_a_large_real_schema_is_within_the_limits(revision):
    whole = json.loads((FOLDER / revision / "schema.json").read_bytes())
    section = "$defs" if "$defs" in whole else "definitions"
    schema = Schema({**whole, "$ref": f"#/{section}/ClientRequest"})
    assert "anyOf" in schema.problem({"method": "unknown"})

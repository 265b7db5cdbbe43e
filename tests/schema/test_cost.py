"""No schema and no value makes a check take longer than the bound."""

import gc
import os
import random
from contextlib import suppress

import pytest

from mcp_trio._schema.validation import Budget, OwnSchema, PeerSchema, TooCostlyError, size_of

from ..wire.strategies import nested
from .caps import run_capped, within_the_bound
from .generating import REFERENCES, hostile_case, linked

DESCEND = {"properties": {"a": {"$ref": "#"}}}


def check(label, schema, value):
    """Return whether there was a verdict."""
    with within_the_bound(label), suppress(ValueError):
        PeerSchema(schema).problem(value)
        return True
    return False


def search(seeds, sizes):
    outcomes = set()
    for seed in seeds:
        chance = random.Random(seed)
        schema, value = hostile_case(chance, chance.choice(sizes))
        assert size_of(value) < 1.1 * 2**20
        outcomes.add(check(f"seed {seed}", schema, value))
    assert outcomes == {True, False}, "the search has become too tame, or too wild"


def search_quickly():
    search(range(14), [100, 10_000, 100_000])


def search_at_length():
    first = int(os.environ.get("FUZZ_SEED", "1")) * 1_000_000
    search(range(first, first + 1_500), [100, 10_000, 200_000, 1_000_000])


def test_generated_schemas_and_values_keep_the_bound():
    run_capped(search_quickly)


@pytest.mark.fuzz
@pytest.mark.timeout(1800)
def test_many_generated_schemas_and_values_keep_the_bound():
    run_capped(search_at_length, seconds=1200)


def try_known_bombs():
    unevaluated = {}
    for _ in range(40):
        unevaluated = {"anyOf": [unevaluated], "unevaluatedProperties": False}
    many_patterns = [{"pattern": f"(a|b)*a(a|b){{{n}}}c"} for n in range(20, 60)]
    noise = "".join(random.Random(0).choices("ab", k=500_000))
    for label, schema, value in [
        ("a long chain", linked(5_000, REFERENCES["dot"], {}), {}),
        ("a deep schema", nested(100_000), {}),
        ("unevaluated", unevaluated, {"a": 1}),
        ("many patterns", {"anyOf": many_patterns}, noise),
        ("nested counts", {"pattern": "(((){999}){999}){999}"}, ""),
        ("lookarounds", {"pattern": "(?=a)" * 500}, noise),
        ("a wide union", {"items": {"anyOf": [{"const": n} for n in range(999)]}}, [998] * 99_999),
        ("tiny floats", {"items": {"minimum": -1.5}}, [1e-308] * 140_000),
        ("widest in native code", {"items": {"allOf": [{"type": "integer"}] * 9}}, [0] * 500_000),
    ]:  # fmt: skip
        check(label, schema, value)


def test_known_bombs_keep_the_bound():
    run_capped(try_known_bombs)


@pytest.mark.parametrize("reference", REFERENCES.values(), ids=REFERENCES)
def test_references_that_double_still_get_a_verdict(reference):
    bomb = linked(24, lambda n: {"anyOf": [reference(n), reference(n)]}, {"type": "null"})
    for schema in (PeerSchema(bomb), OwnSchema(bomb)):
        assert schema.problem(None) is None
        assert schema.problem(1) is not None


def test_a_bomb_that_grows_with_the_value_still_gets_a_verdict():
    schema = OwnSchema({"type": "object", "anyOf": [DESCEND, DESCEND]})
    assert schema.problem(nested(60, {})) is None
    assert '.a.a: 1 is not of type "object"' in schema.problem(nested(60))


def test_a_larger_value_has_a_larger_budget():
    schema = PeerSchema({"items": {"minimum": 0}})
    with pytest.raises(TooCostlyError):
        schema.problem([0] * 50_000, seconds=0.003)
    assert schema.problem(["a" * 2**20] * 200 + [0] * 50_000, seconds=0.003) is None


def test_one_full_garbage_collection_is_not_charged(monkeypatch):
    clock = iter(range(10))
    monkeypatch.setattr("mcp_trio._schema.validation.budget.thread_time", lambda: next(clock))
    budget = Budget(0.5)

    def look():
        budget.next_look = 0
        gc.collect()
        budget.tick()

    look()
    look()
    with pytest.raises(TooCostlyError):
        look()

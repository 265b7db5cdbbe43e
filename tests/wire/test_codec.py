import gc
import json
import math
import tracemalloc
from types import MappingProxyType

import pytest
from hypothesis import given

from mcp_trio._wire import codec

from .strategies import json_values, nested, thorough


@thorough
@given(json_values)
def test_any_value_survives_as_one_line_of_standard_json(value):
    data = codec.encode(value)
    assert b"\n" not in data
    assert json.loads(data.decode()) == value
    assert repr(codec.decode(data)) == repr(value)


@pytest.mark.parametrize("number", [math.nan, math.inf])
@pytest.mark.parametrize("wrap", [dict, MappingProxyType])
@pytest.mark.parametrize("text", ["", "\ud800"], ids=ascii)
def test_a_number_that_json_lacks_is_refused(number, wrap, text):
    with pytest.raises(ValueError, match="JSON"):
        codec.encode([text, wrap({"a": [number]})])


def test_the_nesting_limit_is_exact():
    assert codec.decode(codec.encode(nested(200))) == nested(200)
    with pytest.raises(codec.LimitError, match="200 levels"):
        codec.decode(codec.encode(nested(201)))


@pytest.mark.parametrize("start", [[], ["\ud800"]], ids=ascii)
def test_a_bottomless_value_is_a_limit_error(start):
    with pytest.raises(codec.LimitError):
        codec.encode([*start, nested(100_000)])
    with pytest.raises(codec.LimitError):
        codec.decode(json.dumps([*start, 0]).encode()[:-2] + b"[" * 100_000)


@pytest.mark.parametrize("bulk", ["x" * 20_000, list(range(20_000))], ids=["text", "items"])
def test_an_infinity_is_refused_in_a_large_message_too(bulk):
    assert codec.decode(codec.encode([bulk, [[None]]])) == [bulk, [[None]]]
    with pytest.raises(ValueError, match="infinity"):
        codec.encode([bulk, [[float("inf")]]])


@pytest.mark.parametrize("item", ["[]", "[[1.5]]", '{"":{}}', '"text"', "9" * 100, '{"%s":0}'])
def test_a_footprint_is_near_the_memory_that_decoding_takes(item):
    items = (item.replace("%s", f"{number:0100}") for number in range(2000))
    data = f"[{','.join(items)}]".encode()
    tracemalloc.start()
    try:
        value = codec.decode(data)
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 0.6 < codec.footprint(value) / taken < 1.6


def test_decoding_leaves_the_garbage_collector_as_it_was():
    for switch, expected in (gc.disable, False), (gc.enable, True):
        switch()
        with pytest.raises(ValueError, match="Expecting value"):
            codec.decode(b"[" + b"0," * 10_000)
        assert gc.isenabled() is expected

"""What editors, model APIs and workflow tools really send, and what they can read."""

import datetime as dt
from typing import Annotated, Any, Literal

import attrs
import pydantic
import pytest

import mcp_trio
from mcp_trio._schema.portable import rewritten

from ..server.helpers import call, listing, taking


@attrs.frozen
class Filter:
    tags: list[str]
    top: int = 10


@attrs.frozen
class Range:
    low: int


class Model(pydantic.BaseModel):
    top: int
    pair: tuple[int, str] = (0, "")
    mode: Literal["a", 1] = "a"


async def read(hint, arguments, **options):
    """Return what the handler was given, or the error."""
    tool, given = taking(hint)
    server = mcp_trio.Server("test", **options)
    server.tool(name="it")(tool)
    async with mcp_trio.open_client(server) as client:
        result = await client.call_tool("it", arguments)
    return given[0] if given else result.text


@pytest.mark.parametrize(
    ("hint", "sent", "expected"),
    [
        (list[dt.date], ' ["2026-01-02"]', [dt.date(2026, 1, 2)]),
        (dict[str, int] | None, '{"a": 1}', {"a": 1}),
        (Range | Filter, '{"tags": "[]", "top": null}', Filter([])),
        (list[Filter], ['{"tags": []}'], [Filter([])]),
        (str, "[1]", "[1]"),
        (list[int] | str, "[1]", "[1]"),
        (Any, "[1]", "[1]"),
    ],
    ids=range(7),
)
async def test_json_text_is_parsed_only_where_it_does_not_fit_as_sent(hint, sent, expected):
    assert await read(hint, {"x": sent}) == expected


async def test_text_that_is_no_json_is_named():
    assert 'x: "[1" is not of type "array"' in await read(list[int], {"x": "[1"})


async def test_null_means_the_default_unless_the_hint_takes_it():
    def find(word: str, top: int = 10, language: str = None, depth: int | None = 3):  # noqa: RUF013
        return repr((top, language, depth))

    unset = {"top": None, "language": None, "depth": None}
    assert (await call(find, {"word": "a", **unset})).text == "(10, None, None)"
    problem = (await call(find, {"word": None, **unset})).text
    assert problem == 'invalid arguments for it: word: null is not of type "string"'


async def test_an_explicit_schema_gets_the_same_repairs():
    schema = {"type": "object", "properties": {"a": {"type": "array"}, "b": {"type": "integer"}}}
    result = await call(lambda **all_: all_, {"a": "[1]", "b": None}, input_schema=schema)
    assert result.structured_content == {"a": [1]}


async def test_json_text_cannot_hide_an_argument_from_its_header():
    @attrs.frozen
    class Place:
        region: Annotated[str, mcp_trio.Field(header="Region")]

    assert await read(Place, {"x": {"region": "a"}}) == Place("a")
    assert "x: it must be an object, not text" in await read(Place, {"x": '{"region": "a"}'})


@pytest.mark.parametrize(
    ("hint", "arguments", "expected"),
    [
        (str, {"x": "5", "runId": 7}, "5"),
        (int, {"x": "5"}, 5),
        (int, {"x": "5.0"}, 5),
        (float | None, {"x": "0.5"}, 0.5),
        (bool, {"x": "false"}, False),
        (bool, {"x": 1}, True),
        (Literal[1, 2], {"x": "2"}, 2),
        (list[int], {"x": '["1"]'}, [1]),
        (Range | Filter, {"x": {"tags": [], "top": "1", "more": 1}}, Filter([], 1)),
        (Model, {"x": {"top": "5"}}, Model(top=5)),
    ],
    ids=range(10),
)
async def test_only_a_lenient_server_takes_unknown_keys_and_numbers_as_text(
    hint, arguments, expected
):
    assert repr(await read(hint, arguments, lenient=True)) == repr(expected)
    assert (await read(hint, arguments)).startswith("invalid arguments")


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        (int, "1.5"),
        (float, "nan"),
        (bool, "perhaps"),
        (str, 5),
        (Annotated[int, mcp_trio.Field(ge=1)], "0"),
    ],
    ids=range(5),
)
async def test_a_lenient_server_still_checks(hint, sent):
    assert (await read(hint, {"x": sent}, lenient=True)).startswith("invalid arguments for it: x: ")


@pytest.mark.parametrize(
    "hint", [tuple[float, float], tuple[str, int], tuple, list, Literal["a", 1], Model]
)
async def test_schemas_have_only_the_forms_that_editors_and_model_apis_take(hint):
    def check(schema):
        assert schema.get("type") != "array" or isinstance(schema["items"], dict)
        assert "enum" not in schema or isinstance(schema["type"], str)
        assert not schema.keys() & {"$ref", "const", "oneOf"}
        seen.append(schema)
        return schema

    seen = []
    rewritten((await listing(taking(hint)[0])).input_schema, check)
    assert len(seen) > 2

"""Hints become schemas, and arguments become the values that the hints name."""

import dataclasses
import datetime as dt
import enum
import math
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Optional,
    TypedDict,
    TypeVar,
)

import annotated_types
import attrs
import jsonschema
import pytest
from typing_extensions import ReadOnly, TypeAliasType

from mcp_trio import Field, types

from .helpers import call, listing, offering, open_raw, taking

T = TypeVar("T")


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1


@attrs.frozen
class Point:
    x: int
    y: int = attrs.field(default=0, validator=attrs.validators.ge(0))


@attrs.frozen
class Account:
    _token: str
    length: int = attrs.field(init=False, default=3)


@dataclasses.dataclass
class Meeting:
    ROOMS: ClassVar[int] = 3
    day: dt.date
    hours: dataclasses.InitVar[int] = 1
    guests: list[str] = dataclasses.field(default_factory=list)


class Query(TypedDict):
    text: ReadOnly[str]
    since: Annotated[NotRequired[dt.date], "The first day."]


class Span(NamedTuple):
    start: int
    end: int = 9


@attrs.frozen
class Page(Generic[T]):
    items: list[T]
    best: T | None = None


@attrs.frozen
class PointPage(Page[Point]):
    pass


class Box(TypedDict, Generic[T]):
    inside: T


@attrs.frozen
class Node:
    day: dt.date
    children: list["Node"] = attrs.Factory(list)


@attrs.frozen
class Cat:
    kind: Literal["cat"]
    lives: int


@attrs.frozen
class Dog:
    kind: Literal["dog"]
    tricks: list[str]


Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))
Nest = TypeAliasType("Nest", Color | list["Nest"])
DAY, TEXT = dt.date(2026, 1, 2), "2026-01-02"

GOOD = [
    (int, 5, 5),
    (int, 5.0, 5),
    (int, 2**70, 2**70),
    (float, 5, 5.0),
    (str, "5", "5"),
    (bool, True, True),
    (Any, {"a": [None]}, {"a": [None]}),
    (bytes, "aGk=", b"hi"),
    (Decimal, "1.10", Decimal("1.10")),
    (Path, "a/b", Path("a/b")),
    (uuid.UUID, str(uuid.UUID(int=1)), uuid.UUID(int=1)),
    (dt.date, TEXT, DAY),
    (dt.datetime, f"{TEXT}T03:00:00Z", dt.datetime(2026, 1, 2, 3, tzinfo=dt.UTC)),
    (dt.time, "03:04:05", dt.time(3, 4, 5)),
    (dt.timedelta, "PT90S", dt.timedelta(seconds=90)),
    (Color, "red", Color.RED),
    (Literal["a", 1, True], True, True),
    (Literal[Color.RED], "red", Color.RED),
    (NewType("Day", dt.date), TEXT, DAY),
    (Optional[Color], None, None),  # noqa: UP045
    (float | int, 1, 1),
    (dt.date | str, TEXT, DAY),
    (dt.date | str, "soon", "soon"),
    (list, [1, "a"], [1, "a"]),
    (list[Color], ["red"], [Color.RED]),
    (Sequence[int], [1], [1]),
    (Iterable[dt.date], [TEXT], [DAY]),
    (set[int], [1, 2], {1, 2}),
    (frozenset[Color], ["red"], frozenset({Color.RED})),
    (tuple[int, ...], [1, 2], (1, 2)),
    (tuple[str, Color], ["a", "red"], ("a", Color.RED)),
    (dict, {"a": 1}, {"a": 1}),
    (dict[int, Color], {"-1": "red"}, {-1: Color.RED}),
    (Mapping[Color, float], {"red": 1}, {Color.RED: 1.0}),
    (dict[Level, str], {"1": "a"}, {Level.LOW: "a"}),
    (Point, {"x": 1}, Point(1)),
    (Account, {"token": "t"}, Account("t")),
    (Meeting, {"day": TEXT, "hours": 2}, Meeting(DAY)),
    (Query, {"text": "a"}, {"text": "a"}),
    (Query, {"text": "a", "since": TEXT}, {"text": "a", "since": DAY}),
    (Span, {"start": 1}, Span(1)),
    (Page[Color], {"items": ["red"], "best": "red"}, Page([Color.RED], Color.RED)),
    (Page[Page[Color]], {"items": [{"items": ["red"]}]}, Page([Page([Color.RED])])),
    (Page, {"items": ["red"]}, Page(["red"])),
    (PointPage, {"items": [{"x": 1}]}, PointPage([Point(1)])),
    (Box[dt.date], {"inside": TEXT}, {"inside": DAY}),
    (TypeVar("B", bound=Point), {"x": 1}, Point(1)),
    (Pair[Color], ["red", "blue"], (Color.RED, Color.BLUE)),
    (Nest, ["red", [["blue"]]], [Color.RED, [[Color.BLUE]]]),
    (Node, {"day": TEXT, "children": [{"day": TEXT}]}, Node(DAY, [Node(DAY)])),
    (Cat | Dog, {"kind": "dog", "tricks": []}, Dog("dog", [])),
    (types.Root, {"uri": "file:///a"}, types.Root(uri="file:///a")),
    (Annotated[int | None, Field(ge=1), {"unhashable": []}], None, None),
]

BAD = [
    (int, "5", 'x: "5" is not of type "integer"'),
    (int, 1.5, "x: 1.5"),
    (int, True, "x: true"),
    (float, "1", "x: "),
    (float, 10**400, "x: "),
    (str, 5, "x: 5"),
    (bool, 1, "x: 1"),
    (str, None, "x: null"),
    (list[int], '["1"]', "x.0: "),
    (list[int], [1, "2"], "x.1: "),
    (set[int], [1, 1], "x: "),
    (tuple[int, int], [1], "x: "),
    (Color, "RED", 'x: "RED" is not one of "red" or "blue"'),
    (Literal[1], True, "x: true"),
    (bytes, "!", "x: "),
    (Decimal, "NaN", "x: it is not a finite number"),
    (dt.date, "2026-13-01", "x: Invalid"),
    (dict[int, int], {"a": 1}, '"a"'),
    (dict[str, list[dt.date]], {"k": [TEXT, "no"]}, "x.k.1: "),
    (Point, {}, 'x: "x" is a required property'),
    (Point, {"x": 1, "z": 1}, "'z' was unexpected"),
    (list[Point], [{"x": 1}, {"x": 1, "y": -1}], "x.1: 'y' must be >= 0"),
    (Account, {"token": "t", "length": 1}, "'length' was unexpected"),
    (Page[int], {"items": ["a"]}, "x.items.0: "),
    (Node, {"day": TEXT, "children": [{"day": "no"}]}, "x.children.0.day: "),
    (int | None, "5", 'x: "5" is not of type "integer" or "null"'),
    (Color | None, "green", 'x: "green" is not one of'),
    (Point | None, {"x": "1"}, 'x.x: "1" is not of type "integer"'),
    (Meeting | None, {"day": "no"}, "x.day: "),
    (Page[Point] | None, {"items": [], "best": {"x": []}}, "x.best.x: "),
    (Cat | Dog, {"kind": "dog", "tricks": [1]}, "x.tricks.0: "),
    (Cat | Dog, {"kind": "dog", "lives": 1}, '"tricks" is a required property'),
    (Cat | Dog, {"kind": "cow", "lives": 1}, "x.kind: "),
    (Nest, ["red", [5]], "x.1.0: 5 is not of type"),
    (Annotated[int, Field(ge=1)], 0, "x: 0 is less than the minimum of 1"),
    (Annotated[int | None, Field(lt=5)], 5, "x: 5 is greater than or equal"),
    (Annotated[int, Field(multiple_of=2)], 3, "x: 3 is not a multiple"),
    (Annotated[str, Field(pattern="^a")], "b", "x: "),
    (Annotated[str | list[str], Field(max_length=1)], ["a", "b"], "more than 1 item"),
    (Annotated[str | None, Field(min_length=2)], "a", "shorter than 2"),
    (Annotated[int, annotated_types.Interval(gt=0)], 0, "x: 0"),
    (Annotated[list[int], annotated_types.Len(1)], [], "x: []"),
]


def short(value):
    return re.sub(r"[\w.]+\.", "", str(value))[:30]


@pytest.mark.parametrize(("hint", "sent", "expected"), GOOD, ids=short)
async def test_an_argument_arrives_as_its_hint_says(hint, sent, expected):
    tool, given = taking(hint)
    result = await call(tool, {"x": sent})
    assert not result.is_error, result.text
    assert repr(given) == repr([expected])
    jsonschema.validate({"x": sent}, (await listing(tool)).input_schema)


@pytest.mark.parametrize(("hint", "sent", "message"), BAD, ids=short)
async def test_a_bad_argument_is_named_and_never_coerced(hint, sent, message):
    tool, given = taking(hint)
    result = await call(tool, {"x": sent})
    assert result.is_error
    assert result.text.startswith("invalid arguments for it: ")
    assert message in result.text
    assert given == []


@pytest.mark.parametrize("hint", [float, Annotated[float | None, Field(ge=0)], str | None])
async def test_the_nan_that_python_peers_write_gets_past_no_bound(hint):
    tool, given = taking(hint)
    async with open_raw(offering(tool)) as request:
        reply = await request("tools/call", name="it", arguments={"x": math.nan})
    assert reply["result"]["isError"]
    assert given == []


async def test_missing_and_unknown_arguments_are_named():
    result = await call(taking(int)[0], {"y": 1})
    assert '"x" is a required property' in result.text
    assert "'y' was unexpected" in result.text


async def test_the_schema_has_descriptions_bounds_and_defaults():
    def search(
        text: Annotated[str, "What to find."],
        limit: Annotated[int, Field(title="Limit", ge=1, le=100)] = 10,
        color: Color = Color.RED,
        near: Point | None = None,
        within: float = math.inf,
    ): ...

    point = {
        "type": "object",
        "properties": {"x": {"type": "integer"}, "y": {"type": "integer", "default": 0}},
        "additionalProperties": False,
        "required": ["x"],
    }
    limit = {"type": "integer", "title": "Limit", "minimum": 1, "maximum": 100, "default": 10}
    assert (await listing(search)).input_schema == {
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": "What to find."},
            "limit": limit,
            "color": {"type": "string", "enum": ["red", "blue"], "default": "red"},
            "near": {"anyOf": [point, {"type": "null"}]},
            "within": {"type": "number"},
        },
        "additionalProperties": False,
        "required": ["text"],
    }


async def test_an_optional_argument_can_be_mirrored_into_a_header():
    tool = await listing(taking(Annotated[str | None, Field(header="Region")])[0])
    assert tool.input_schema["properties"]["x"] == {"type": "string", "x-mcp-header": "Region"}


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        (complex, "x: there is no JSON Schema for complex"),
        (list[Callable[[], None]], "x: there is no JSON Schema for"),
        (dict[Point, int], "no JSON Schema for dict"),
        (Page[complex], "x: items: there is no"),
        ("Unknown", "name 'Unknown' is not defined"),
        (Annotated[str, Field(pattern="(")], "x: pattern is invalid"),
        (Annotated[str, Field(min_length=-1)], "x: min_length is invalid"),
        (Annotated[Decimal, Field(ge=0)], "x: ge applies only to"),
        (Annotated[int, Field(max_length=1)], "x: max_length applies only to"),
    ],
    ids=short,
)
def test_a_hint_that_cannot_be_checked_is_refused_at_once(hint, message):
    with pytest.raises(TypeError, match=message):
        offering(taking(hint)[0])


async def test_an_explicit_schema_is_listed_as_it_is_and_enforced():
    schema = {"type": "object", "properties": {"a": {"oneOf": [{"maximum": 1}, {"type": "null"}]}}}

    async def tool(**arguments):
        return arguments

    assert (await listing(tool, input_schema=schema)).input_schema == schema
    assert (await call(tool, {"a": 1, "b": 2}, input_schema=schema)).text == '{"a":1,"b":2}'
    assert "a: 2 is greater" in (await call(tool, {"a": 2}, input_schema=schema)).text


async def test_a_loose_explicit_schema_does_not_bring_coercion_back():
    tool, given = taking(int)
    for bad in ("5", 1.5):
        assert (await call(tool, {"x": bad}, input_schema={"type": "object"})).is_error
    await call(tool, {"x": 5, "unused": 1}, input_schema={"type": "object"})
    assert given == [5]


@pytest.mark.parametrize("schema", [{"type": "array"}, {"type": "object", "required": 5}])
def test_a_bad_explicit_schema_is_refused_at_once(schema):
    with pytest.raises(ValueError, match="it: input_schema"):
        offering(lambda: None, input_schema=schema)

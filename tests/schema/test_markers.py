"""The markers of every library are honoured, or refused when the handler is registered."""

import dataclasses
import datetime as dt
import enum
import re
from typing import Annotated

import annotated_types as at
import attrs
import msgspec
import pytest

from mcp_trio import Field, Server, open_client

from ..server.helpers import call, listing, offering, returning, taking

NAIVE, AWARE = "2026-01-02T03:00:00", "2026-01-02T03:00:00Z"


@attrs.frozen
class Tag:
    name: at.LowerCase[str]


@pytest.mark.parametrize(
    ("hint", "good", "bad", "message"),
    [
        (Annotated[int, msgspec.Meta(ge=1)], 1, 0, "minimum of 1"),
        (Annotated[dt.datetime, msgspec.Meta(tz=True)], AWARE, NAIVE, "must have a time zone"),
        (Annotated[dt.datetime, at.Timezone(None)], NAIVE, AWARE, "must have no time zone"),
        (Annotated[dt.datetime, at.Timezone(dt.UTC)], AWARE, f"{NAIVE}+01:00", "must be in UTC"),
        (Annotated[str | None, at.Predicate(str.isdigit)], None, "a", "the test str.isdigit"),
        (Annotated[str, at.Not(str.isdigit)], "a", "1", "must not pass"),
        (list[Tag], [{"name": "a"}], [{"name": "A"}], "x.0.name: it fails the test str.islower"),
        (Annotated[Annotated[int, at.Ge(5)], at.Ge(1)], 5, 4, "minimum of 5"),
        (Annotated[str, Field(pattern="a"), Field(pattern="b")], "ab", "b", 'match "a"'),
        (Annotated[float, at.Unit("m"), object(), int, at.Le(1)], 1, 2, "maximum of 1"),
    ],
    ids=range(10),
)
@pytest.mark.parametrize(
    "options", [{}, {"input_schema": {"type": "object"}}], ids=["", "explicit"]
)
async def test_a_marker_is_honoured(hint, good, bad, message, options):
    tool, given = taking(hint)
    assert not (await call(tool, {"x": good}, **options)).is_error
    assert message in (await call(tool, {"x": bad}, **options)).text
    assert len(given) == 1


async def test_a_marker_is_honoured_in_a_result():
    assert not (await call(returning([Tag("a")], list[Tag]))).is_error
    assert "0.name: it fails the test" in (await call(returning([Tag("A")], list[Tag]))).text


async def test_labels_reach_the_schema():
    meta = msgspec.Meta(description="A.", examples=[1], extra_json_schema={"deprecated": True})
    schema = (await listing(taking(Annotated[int, meta])[0])).input_schema["properties"]["x"]
    assert schema == {"type": "integer", "description": "A.", "examples": [1], "deprecated": True}


class Unknown(at.BaseMetadata):
    pass


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        (attrs.validators.max_len(1), "attr.validators.* cannot be honoured"),
        (attrs.validators.matches_re("a"), "cannot be honoured"),
        (attrs.field(validator=attrs.validators.max_len(1)), "cannot be honoured"),
        (dataclasses.field(default="a"), "dataclasses.Field cannot be honoured"),
        (str.isdigit, "str.isdigit cannot be honoured"),
        (Unknown(), "Unknown cannot be honoured"),
        (at.Timezone("Europe/Paris"), "cannot name the time zone"),
        (Field(pattern=re.compile("a", re.IGNORECASE)), "flags"),
    ],
    ids=range(8),
)
@pytest.mark.parametrize(
    "options", [{}, {"input_schema": {"type": "object"}}], ids=["", "explicit"]
)
def test_a_marker_that_would_be_skipped_is_refused(marker, message, options):
    with pytest.raises(TypeError, match=f"tool: x: .*{message}"):
        offering(taking(Annotated[str, marker])[0], **options)


@pytest.mark.parametrize(
    "default",
    [
        *(Field(ge=1), msgspec.Meta(ge=1), at.Ge(1), msgspec.field(default=1)),
        *(attrs.field(default=1), attrs.Factory(int), dataclasses.field(default=1)),
    ],
    ids=range(7),
)
def test_a_marker_is_no_default(default):
    def tool(x: int = default): ...

    with pytest.raises(TypeError, match=r"tool: x: .*(goes into the hint|nothing as a default)"):
        offering(tool)


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        ("list[Later]", "the hint for x of tool .* name 'Later' is not defined.*TYPE_CHECKING"),
        ("pytest.Gone", "the hint for x of tool .* has no attribute 'Gone'"),
        ("list[int", "of tool cannot be resolved"),
        (complex, "tool: x: there is no JSON Schema for complex; use a JSON type"),
    ],
    ids=range(4),
)
def test_a_hint_that_cannot_be_used_names_its_place_and_the_cure(hint, message):
    with pytest.raises(TypeError, match=message):
        offering(taking(hint)[0])


async def test_labels_and_defaults_that_only_look_like_markers_are_let_be():
    mode = enum.Enum("Mode", ["default", "check"])
    setting = attrs.make_class("Setting", {"default": attrs.field(type=int)})
    usual = setting(1)

    async def tool(
        a: mode | None = mode.default,
        b: setting | None = usual,
        c: Annotated[int, list[int], mode.check] = 1,
    ) -> str:
        return f"{a.name} {b.default} {c}"

    server = Server("labels")
    server.tool()(tool)
    async with open_client(server) as client:
        assert (await client.call_tool("tool", {"c": 2})).text == "default 1 2"


async def test_a_command_lines_marker_is_let_be_unless_it_checks():
    option = attrs.make_class("OptionInfo", ["help", "min", "exists"])
    option.__module__ = "typer.models"
    tool, given = taking(Annotated[int, option("How many", None, False)])
    await call(tool, {"x": 3})
    assert given == [3]
    with pytest.raises(TypeError, match="cannot be honoured"):
        offering(taking(Annotated[int, option("How many", 0, False)])[0])

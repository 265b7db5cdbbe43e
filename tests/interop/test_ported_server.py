"""The tool functions of a server that was published for the official SDK, unchanged."""

import importlib

import pytest

import mcp_trio

pytestmark = pytest.mark.interop

BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)


class Collector:
    """A stand-in for the server's own registry, whose decorators only collect the functions."""

    read_only = False

    def __init__(self):
        self.functions = []

    def reader(self, title):
        return lambda function: self.functions.append(function) or function

    writer = destroyer = reader


@pytest.fixture
def functions(tmp_path):
    excel = importlib.import_module("excel_mcp.server")
    limits = excel.Settings().limits
    workspace = excel.Workspace(excel.PathPolicy([tmp_path]), limits, allow_macro_workbooks=False)
    collector = Collector()
    for module in excel.TOOL_MODULES:
        module.register(collector, workspace)
    return collector.functions


def offering(server, functions):
    for function in functions:
        server.tool()(function)
    return server


def demands(schema, root, path=()):
    """Yield what a schema requires, bounds and offers at each path, however it is spelled."""
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]] | schema
    yield from ((path, "required", name) for name in schema.get("required", ()))
    yield from ((path, keyword, schema[keyword]) for keyword in BOUNDS if keyword in schema)
    choices = [schema["const"]] if "const" in schema else schema.get("enum", ())
    yield from ((path, "choice", choice) for choice in choices)
    for name, part in schema.get("properties", {}).items():
        yield path, "property", name
        yield from demands(part, root, (*path, name))
    for part in [*schema.get("anyOf", ()), *schema.get("oneOf", ())]:
        yield from demands(part, root, path)
    for part in [
        schema.get("items"),
        schema.get("additionalProperties"),
        *schema.get("prefixItems", ()),
    ]:
        if isinstance(part, dict):
            yield from demands(part, root, (*path, "*"))


async def test_every_tool_asks_what_it_does_under_the_official_sdk(functions):
    official = offering(importlib.import_module("mcp.server").MCPServer("excel"), functions)
    theirs = {tool.name: tool.input_schema for tool in await official.list_tools()}
    async with mcp_trio.open_client(offering(mcp_trio.Server("excel"), functions)) as client:
        ours = {tool.name: tool.input_schema for tool in await client.list_tools()}
    assert len(ours) == len(theirs) == 46
    for name, schema in theirs.items():
        assert set(demands(ours[name], ours[name])) == set(demands(schema, schema)), name


async def test_a_workbook_is_created_written_and_read(functions, tmp_path):
    rows = [["tea", 3], ["milk", 1.5]]
    async with mcp_trio.open_client(offering(mcp_trio.Server("excel"), functions)) as client:
        created = await client.call_tool("create_workbook", {"path": "a.xlsx", "sheets": ["Stock"]})
        assert not created.is_error, created.text
        place = {"path": "a.xlsx", "sheet": "Stock"}
        written = await client.call_tool("write_range", {**place, "at": "A1", "rows": rows})
        assert not written.is_error, written.text
        assert (await client.call_tool("read_range", place)).structured_content["values"] == rows
        refused = await client.call_tool("read_range", {**place, "max_cells": 0})
    assert "max_cells: Input should be greater than or equal to 1" in refused.text
    assert (tmp_path / "a.xlsx").stat().st_size > 0

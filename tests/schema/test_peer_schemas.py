"""What a client does with a server's schemas that it cannot use."""

import pytest
import trio

import mcp_trio
from mcp_trio import types
from mcp_trio._wire import headers

from .caps import within_the_bound
from .generating import REFERENCES, linked

COSTLY = {"items": {"anyOf": [{"const": n} for n in range(500)]}}


def server_that_lists(schema):
    """It returns its arguments, and claims that the field ``a`` fits the schema."""

    async def claim(request, call_next):
        result = await call_next(request)
        for tool in result.get("tools", ()):
            tool["outputSchema"] = {"type": "object", "properties": {"a": schema}}
        return result

    server = mcp_trio.Server("test", middleware=[claim])
    server.tool(name="echo")(lambda **arguments: arguments)
    return server


@pytest.mark.parametrize(
    ("schema", "value", "reason"),
    [
        ({"type": {"type": "string"}}, "x", "type must be"),
        ({"items": [{"type": "string"}]}, ["x"], "must be an object"),
        ({"$ref": "other.json"}, "x", "is never fetched"),
        (linked(150, REFERENCES["dot"], {}), "x", "levels deep"),
        (COSTLY, [499] * 20_000, "CPU time"),
    ],
    ids=["malformed", "another dialect", "remote", "chain", "costly"],
)
async def test_the_result_is_delivered_unchecked_with_one_warning(schema, value, reason, caplog):
    async with mcp_trio.open_client(server_that_lists(schema)) as client:
        for _ in range(2):
            await client.list_tools()
            assert (await client.call_tool("echo", {"a": value})).structured_content == {"a": value}
    (warning,) = caplog.messages
    assert "echo" in warning
    assert reason in warning


async def test_one_costly_result_does_not_end_the_checks():
    async with mcp_trio.open_client(server_that_lists(COSTLY)) as client:
        await client.call_tool("echo", {"a": [499] * 20_000})
        with pytest.raises(mcp_trio.ProtocolError, match=r"a\.0: 500 is not"):
            await client.call_tool("echo", {"a": [500]})


async def test_costly_forms_leave_other_tasks_their_turn():
    field = {"default": [499] * 2_000, **COSTLY}
    form = {"message": "?", "requestedSchema": {"type": "object", "properties": {"a": field}}}
    questions = {str(n): {"method": "elicitation/create", "params": form} for n in range(5)}
    server, turns, seen = mcp_trio.Server("test"), [], []

    @server.method("test/ask")
    async def ask(params):
        return {"resultType": "input_required", "inputRequests": questions}

    def accept(request):
        seen.append(len(turns))
        if len(seen) == len(questions):
            nursery.cancel_scope.cancel()
        return types.ElicitResult(action="accept")

    async def take_turns():
        while len(turns) < 100_000:
            await trio.lowlevel.checkpoint()
            turns.append(None)

    async with mcp_trio.open_client(server, on_elicit=accept) as client:
        with within_the_bound("forms"):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(take_turns)
                await client.request("test/ask")
    assert len(seen) == len(questions)
    assert seen[0] < seen[2] < seen[4]


def test_many_deep_header_annotations_keep_the_bound():
    fields = {f"{n}": {"type": "string", "x-mcp-header": f"{n}"} for n in range(20_000)}
    schema, arguments = {"properties": fields}, {"7": "x"}
    for _ in range(95):
        schema, arguments = {"properties": {"a": schema}}, {"a": arguments}
    with within_the_bound("headers"):
        found = headers.param_headers(schema)
        assert headers.param_values(found, arguments) == {"mcp-param-7": "x"}

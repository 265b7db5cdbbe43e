"""What a client is told when a handler raises."""

import pytest

import mcp_trio

from .helpers import call, refusal


def raising(error):
    def handler():
        raise error

    return handler


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("postgres://app:s3cret@db/x is down", "postgres://app:***@db/x is down"),
        ("redis://:p@ss/w0rd@cache:6379", "redis://:***@cache:6379"),
        ("https://ghp_0123456789abcdefghij@git.example/a", "https://***@git.example/a"),
        ("{'Authorization': 'Bearer eyJh.b-c_d'}", "{'Authorization': 'Bearer ***'}"),
        ("authorization: basic YTpi", "authorization: basic ***"),
        (
            "GET https://a.example/?q=tea&api_key=k1&n=2",
            "GET https://a.example/?q=tea&api_key=***&n=2",
        ),
        ("host=db password=s3cret user=app", "host=db password=*** user=app"),
        ("no Bearer token. See http://a.example:8080/@me or ask me@a.example", None),
    ],
    ids=range(8),
)
async def test_secrets_in_an_exception_are_masked(text, sent):
    assert (await call(raising(OSError(text)))).text == f"OSError: {sent or text}"


async def test_a_secret_that_lies_across_the_cut_is_masked():
    result = await call(raising(mcp_trio.ToolError("." * 9_985 + "db://app:s3cret-and-more@host")))
    assert result.text.endswith("db://app:***@ho")


async def test_a_tool_error_is_sent_even_where_errors_are_masked(caplog):
    server = mcp_trio.Server("test", mask_errors=True)
    meant = raising(mcp_trio.ToolError("No such note. Try search."))
    server.tool(name="meant")(meant)
    server.prompt(name="meant")(meant)
    server.tool(name="bug")(raising(KeyError("tea")))
    async with mcp_trio.open_client(server) as client:
        result = await client.call_tool("meant")
        assert (result.is_error, result.text) == (True, "No such note. Try search.")
        assert (await refusal(client.get_prompt("meant"))).message == result.text
        assert not caplog.messages
        assert (await client.call_tool("bug")).text == "internal error"

import pytest

import mcp_trio


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("http://me@corp.test:hunter2@proxy:8080", "http://me@corp.test:***@proxy:8080"),
        ('{"password": "hunter 2", "user": "me"}', '{"password": "***", "user": "me"}'),
        ("{'x-api-key': 'sk-1'}", "{'x-api-key': '***'}"),
        ("X-Api-Key: sk-1 was refused", "X-Api-Key: *** was refused"),
        ("http://me@host:8080/a@b", "http://me@host:8080/a@b"),
        ("unexpected token: brace", "unexpected token: brace"),
    ],
)
async def test_secrets_are_masked_in_json_headers_and_proxy_urls(text, sent):
    server = mcp_trio.Server("test")

    @server.tool()
    async def fail() -> str:
        raise ValueError(text)

    async with mcp_trio.open_client(server) as client:
        assert (await client.call_tool("fail")).text.endswith(sent)

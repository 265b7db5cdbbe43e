"""FastMCP with its tasks extension: ``serve``, or ``call URL`` for the server of tests/tasks."""

import asyncio
import json
import sys
from datetime import timedelta

import mcp_types
from fastmcp import Client, Context, FastMCP
from fastmcp.utilities.tasks import TaskConfig
from fastmcp_tasks import TasksExtension, call_tool_task

QUICKLY = {"poll_interval": timedelta(seconds=0.1)}


def serve():
    server = FastMCP("tasks")
    server.add_extension(TasksExtension(url="memory://"))
    states = {}

    @server.tool(task=TaskConfig(mode="optional", **QUICKLY))
    async def add(a: int, b: int) -> int:
        return a + b

    @server.tool(task=TaskConfig(mode="required", **QUICKLY))
    async def ask(ctx: Context) -> str | mcp_types.InputRequiredResult:
        if ctx.input_responses:
            return f"Hello, {ctx.input_responses['name'].content['name']}"
        form = {"type": "object", "properties": {"name": {"type": "string"}}}
        params = mcp_types.ElicitRequestFormParams(message="Who?", requested_schema=form)
        question = mcp_types.ElicitRequest(params=params)
        return mcp_types.InputRequiredResult(input_requests={"name": question})

    @server.tool(task=TaskConfig(mode="required", **QUICKLY))
    async def hold(name: str) -> None:
        states[name] = "running"
        try:
            await asyncio.sleep(300)
        finally:
            states[name] = "stopped"

    @server.tool
    async def wait_until(name: str, state: str) -> None:
        while states.get(name) != state:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    server.run("http", host="127.0.0.1", port=0, show_banner=False)


async def call(url):
    async def accept(message, response_type, params, context):
        return {}

    async with Client(url, elicitation_handler=accept) as client:
        repeated = await client.call_tool("repeat", {"times": 3})
        asked = await client.call_tool("ask")
        task = await call_tool_task(client, "must_hold")
        before = await task.status()
        await task.cancel()
        after = await task.wait()
    print(
        json.dumps([repeated.content[0].text, asked.content[0].text, before.status, after.status])
    )


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    else:
        asyncio.run(call(sys.argv[2]))

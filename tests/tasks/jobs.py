"""A server with tools that run as tasks, and what its handlers have done."""

from functools import partial

import trio

import mcp_trio
from mcp_trio import types

TASKS = "io.modelcontextprotocol/tasks"
DECLARED = types.ClientCapabilities(extensions={TASKS: {}})
SERVE = {"http": mcp_trio.serve_http, "ws": mcp_trio.serve_websocket, "tcp": mcp_trio.serve_tcp}


def accept(request):
    return types.ElicitResult(action="accept", content={})


class Jobs:
    def __init__(self, *, store=None, middleware=(), **limits):
        self.runs, self.running, self.methods = [], [], []
        self.started, self.released, self.stopped = trio.Event(), trio.Event(), trio.Event()
        self.server = server = mcp_trio.Server(
            "jobs",
            limits=mcp_trio.Limits(**limits),
            store=store,
            middleware=[self._note, *middleware],
        )

        @server.tool(name="must_hold", task="required")
        @server.tool(task=True)
        async def hold(ctx: mcp_trio.Context, text: str = "done") -> str:
            self.runs.append(text)
            self.running.append(text)
            self.started.set()
            try:
                await ctx.report_progress(1, 4, "holding")
                await self.released.wait()
            finally:
                self.running.remove(text)
                self.stopped.set()
            return text

        @server.tool(task=True)
        async def repeat(text: str = "x", times: int = 1) -> str:
            return text * times

        @server.tool(task="required")
        async def ask(ctx: mcp_trio.Context) -> str:
            async with trio.open_nursery() as nursery:
                for key in ("a", "b"):
                    nursery.start_soon(partial(ctx.elicit, key, key=key))
            answer = await ctx.elicit("c", key="c")
            self.runs.append("ask")
            return answer.action

        @server.tool()
        async def plain() -> str:
            return "plain"

    async def _note(self, request, call_next):
        self.methods.append(request.method)
        return await call_next(request)

    async def serve(self, nursery, kind="http", port=0, **options):
        """Return the target. `self.scope` ends the serving."""

        async def serve(task_status):
            with trio.CancelScope() as self.scope:
                await SERVE[kind](self.server, port, task_status=task_status, **options)
            self.ended.set()

        self.ended = trio.Event()
        (listener,) = await nursery.start(serve)
        self.port = listener.socket.getsockname()[1]
        if kind == "tcp":
            return mcp_trio.Tcp("127.0.0.1", self.port)
        kinds = {"http": mcp_trio.Http, "ws": mcp_trio.WebSocket}
        return kinds[kind](f"{kind}://127.0.0.1:{self.port}/mcp", proxy=False)


async def status_becomes(client, task, wanted):
    async with client.listen(task_ids=[task.id]) as events:
        async for status in events:
            if status.status == wanted:
                return status
            assert not status.done, status
    raise AssertionError("the subscription has ended")

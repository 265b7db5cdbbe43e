"""The server that the benches use, and a hold on the scope that serves it."""

import contextvars
from contextlib import suppress

import attrs
import trio

import mcp_trio

from ..ledger import Account

SESSION_TIMEOUT = 40
_SERVE = {
    "http": mcp_trio.serve_http,
    "websocket": mcp_trio.serve_websocket,
    "tcp": mcp_trio.serve_tcp,
}

_LIMITS = mcp_trio.Limits(session_timeout=SESSION_TIMEOUT, task_ttl=SESSION_TIMEOUT)
server = mcp_trio.Server("subject", limits=_LIMITS)
_served = contextvars.ContextVar("served")


@server.tool()
async def echo(text: str) -> str:
    _served.get().note_run(text)
    return text


@server.tool(name="work_as_task", task="required")
@server.tool()
async def work(text: str, ctx: mcp_trio.Context, seconds: float = 1e9) -> str:
    served = _served.get()
    served.note_run(text)
    served.running.append(text)
    try:
        for progress in range(3):
            await ctx.report_progress(progress)
        with trio.move_on_after(seconds):
            await served.released.wait()
        await ctx.report_progress(3)
    finally:
        served.running.remove(text)
        served.trial.note("server", f"stops working on {text}")
    return text


@server.tool(name="ask_as_task", task="required")
@server.tool()
async def ask(text: str, ctx: mcp_trio.Context) -> str:
    await ctx.elicit(text)
    _served.get().note_run(text)
    return text


@server.tool(task=True)
async def detached(text: str) -> str:
    _served.get().note_run(text)
    await _served.get().detached[text].wait()
    return text


@server.resource("notes://a")
async def note() -> str:
    return "a"


class Served:
    """Handlers report to the one that was made last in their task's ancestry."""

    def __init__(self, world, nursery):
        self.trial = world.trial
        self.account = None
        self.port = 0
        self.is_draining = False
        self.runs, self.running = [], []
        self.released = trio.Event()
        #: What each detached task waits for, by its text.
        self.detached = {}
        self._world = world
        self._nursery = nursery
        _served.set(self)

    @property
    def is_up(self):
        return self.account is not None and not self.account.ended.is_set()

    def note_run(self, text):
        self.runs.append(text)
        self.trial.note("server", f"runs {text[:20]}")

    async def start(self):
        self.account, self.is_draining = Account("server"), False
        listeners = await self._nursery.start(self._serve, self.account)
        if not self.port:
            self.port = listeners[0].socket.getsockname()[1]

    async def _serve(self, account, task_status):
        with account.judged(self._world):
            with account.scope:
                serve = _SERVE[self.trial.scenario.transport]
                await serve(server, self.port, task_status=task_status)
            self.trial.check("server-at-rest", self.busy())
        with suppress(RuntimeError):  # unless it was cancelled before it had started
            task_status.started()

    def drain(self):
        self.is_draining = True
        self._nursery.start_soon(server.drain)

    def busy(self):
        counts = attrs.asdict(server.statistics())
        return [
            *(f"{name}: {count}" for name, count in counts.items() if count),
            *(f"the handler of {text} runs" for text in self.running),
        ]

"""Learns what a server's tools are like, before any fault."""

from collections.abc import Sequence
from contextlib import suppress

import trio

from ..._text import excerpt
from ..._wire import headers as mcp_headers
from . import tasks
from .calls import ToolCall
from .raw_client import TASKS, WITH_TASKS, RawClient, Sent
from .trial import ServerTrial

_SLOW_CALL = 1.0
_LONGEST_BLOCKING_CALL = 30


async def list_tools(run: ServerTrial, client: RawClient) -> dict[str, mcp_headers.ParamHeaders]:
    """Return the name of each tool, with the arguments that it wants mirrored in headers."""
    listing = await client.request("tools/list", {})
    await run.trial.until_overdue(lambda: listing.is_over or client.trouble, run.trial.timeout)
    tools: dict[str, mcp_headers.ParamHeaders] = {}
    with suppress(AttributeError, KeyError, TypeError):
        for tool in (listing.result or {})["tools"]:
            tools[name := str(tool["name"])] = {}
            with suppress(ValueError):
                tools[name] = mcp_headers.param_headers(tool["inputSchema"])
    return tools


async def measure(
    run: ServerTrial, client: RawClient, call: ToolCall, names: Sequence[str]
) -> str | None:
    """Learn how long a call takes, and whether it asks. Return what is wrong, if it fails."""
    trial, durations, asked = run.trial, [], client.asked
    for _ in range(2):  # the first may pay for imports
        sent = await client.call(call)

        def is_over(sent: Sent = sent) -> bool:
            return bool(sent.is_over or client.trouble)

        if not await trial.until_overdue(is_over, _SLOW_CALL):
            # It need not be waited for, unless the server does one thing at a time.
            probe = await client.probe()
            await trial.until(lambda: is_over() or probe.is_over, _LONGEST_BLOCKING_CALL)  # noqa: B023
        if not is_over():
            await client.cancel(sent)
            break
        durations.append(trio.current_time() - sent.began)
    call.duration = min(durations) if len(durations) == 2 else None
    call.asks = client.asked > asked
    # A tool may rightly fail when its question is declined.
    if call.duration is None or sent.has_succeeded or (call.asks and sent.response):
        call.fastest = min(call.fastest, call.duration or call.fastest)
        return None
    known = f"\n  its tools: {excerpt(', '.join(names), 1000)}" * (call.name not in names)
    return f"--call {call.name} fails before any fault: it got {excerpt(sent.fate, 500)}{known}"


async def makes_task(run: ServerTrial, client: RawClient, call: ToolCall) -> bool:
    """Return whether the server runs a call as a task, for a client that takes tasks."""
    with suppress(KeyError, TypeError):
        if (
            client.greeting
            and TASKS in (client.greeting.result or {})["capabilities"]["extensions"]
        ):
            sent = await client.request("tools/call", call.params | {"_meta": WITH_TASKS}, None)
            await run.trial.until_overdue(lambda: sent.is_over or client.trouble, _SLOW_CALL)
            if (task_id := tasks.task_id_in(sent)) is not None:
                await tasks.ask(run, client, "tasks/cancel", {"taskId": task_id})
                return True
            if not sent.is_over:
                await client.cancel(sent)
    return False

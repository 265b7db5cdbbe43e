"""``mcp-trio demo``."""

import sys
import time
from pathlib import Path

import click
import trio

import mcp_trio

from ..output import complain, say
from ..running import run
from ..status import Status

_TIMEOUT = 0.3


@click.command()
def demo() -> None:
    """Use a small bundled server, and show that nothing is left."""
    try:
        run(_show)
    except AssertionError as leaks:
        complain(str(leaks))
        raise click.exceptions.Exit(Status.FAILED) from None


async def _show() -> None:
    from ...testing import assert_no_leaks, take_census

    server = mcp_trio.Stdio(sys.executable, ["-P", Path(__file__).with_name("demo_server.py")])
    with assert_no_leaks() as before:
        say("1. Open a client. Its server starts a worker, which detaches as a daemon.", bold=True)
        async with mcp_trio.open_client(server) as client:
            say(f"   connected, protocol {client.protocol_version}")

            say("2. Call a tool.", bold=True)
            say(f"   add(a=2, b=3) = {(await client.call_tool('add', {'a': 2, 'b': 3})).text}")

            say(f"3. Call a tool that never answers, and give up after {_TIMEOUT} s.", bold=True)
            with trio.move_on_after(_TIMEOUT):
                await client.call_tool("hang")
            say(f"   the server counts {(await client.call_tool('count_requests')).text}")

            say("4. Inside the scope, the operating system shows:", bold=True)
            inside = take_census() - before
            for descriptor in inside.descriptors:
                say(f"   {descriptor}")
            for process in inside.processes:
                say(
                    f"   process {process.pid} (parent {process.parent}): {_brief(process.command)}"
                )
            leaving = time.perf_counter()
        took = time.perf_counter() - leaving

        say(f"5. Leave the scope, which takes {took:.2f} s. Now it shows:", bold=True)
        after = take_census() - before
        for kind in ("descriptors", "processes", "tasks"):
            say(f"   {kind}: {len(getattr(after, kind))} left of {len(getattr(inside, kind))}")
    for what in before.unchecked:
        say(f"   not checked on this system: {what}")
    say("Nothing that could be checked is left." if before.unchecked else "Nothing is left.")


def _brief(command: str) -> str:
    return " ".join(Path(word).name for word in command.split())[:60]

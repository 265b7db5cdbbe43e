"""A program that uses the package with ever more spare descriptors, and prints each outcome.

Every try is a fork of a process that has only imported the package, so that each meets the lazy
imports afresh. Run it as ``short_machine.py STAGE TARGET``, where STAGE is "opening" or "calling".
"""

import os
import resource
import sys
from contextlib import suppress

import trio

import mcp_trio

STAGE, KIND, ADDRESS = sys.argv[1:]


def leave_spare(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    held = []
    with suppress(OSError):
        while True:
            held.append(os.open(os.devnull, os.O_RDONLY))
    for fd in held[:count]:
        os.close(fd)


def make_target():
    if KIND == "stdio":
        return mcp_trio.Stdio(sys.executable, [ADDRESS, "2025-11-25"])
    if KIND == "tcp":
        return mcp_trio.Tcp("localhost", int(ADDRESS))
    if KIND != "memory":
        return f"{KIND}://localhost:{ADDRESS}/mcp"
    server = mcp_trio.Server("own")

    @server.tool()
    def echo(text: str) -> dict[str, str]:
        return {"text": text}

    return server


async def attempt(spare):
    target = make_target()
    if STAGE == "opening":
        leave_spare(spare)
    async with mcp_trio.open_client(target) as client:
        if STAGE == "calling":
            leave_spare(spare)
        result = await client.call_tool("echo", {"text": "é"})
    assert not result.is_error, result.text


for spare in range(20):
    if os.fork() == 0:
        try:
            trio.run(attempt, spare)
        except BaseException as error:  # noqa: BLE001
            print(
                "plain" if isinstance(error, mcp_trio.McpError) else "BARE", repr(error), flush=True
            )
            os._exit(1)
        os._exit(0)
    if os.wait()[1] == 0:
        print("done")
        break

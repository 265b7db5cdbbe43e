"""Our echo server on stdio, with two descendants: a child, and one in a session of its own."""

import subprocess

import trio

import mcp_trio

from .ours_server import server

QUIET = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
# They must outlast the whole section, or a bridge that leaks them would seem not to.
WORKERS = [subprocess.Popen(["sleep", "900"], start_new_session=own, **QUIET) for own in (0, 1)]

trio.run(mcp_trio.serve_stdio, server)

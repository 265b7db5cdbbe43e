"""Our echo server on stdio, with two descendants: a child, and one in a session of its own."""

import subprocess
import sys

import trio

import mcp_trio

from .ours_server import server

QUIET = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
# They last as long as the process that is named, which counts them and cannot find them all.
WORKER = ["tail", f"--pid={sys.argv[1]}", "--sleep-interval=5", "-f", "/dev/null"]
WORKERS = [subprocess.Popen(WORKER, start_new_session=own, **QUIET) for own in (0, 1)]

trio.run(mcp_trio.serve_stdio, server)

"""A real Redis on loopback, which a test can stop and start again."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import trio

from .listening import START_TIMEOUT, free_port


class Redis:
    def __init__(self, folder, options):
        program = os.environ.get("MCP_REDIS_SERVER") or shutil.which("redis-server")
        assert program, "redis-server is missing: install it, or run .ci/run"
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.process = None
        self._command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._command += ["--dir", folder, "--logfile", "redis.log", *options]

    def _start(self):
        self.process = subprocess.Popen(self._command)
        deadline = time.monotonic() + START_TIMEOUT
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.01)
        raise AssertionError("Redis did not start")

    async def start(self):
        await trio.to_thread.run_sync(self._start)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def running_redis(folder, *options):
    redis = Redis(folder, options)
    try:
        redis._start()
        yield redis
    finally:
        if redis.process is not None:
            redis.kill()

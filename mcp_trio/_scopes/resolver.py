"""Looks up host names for a portal, in threads that end with their lookup."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import outcome
import trio

_T = TypeVar("_T")


class Resolver(trio.abc.HostnameResolver):
    """A resolver that leaves no thread behind. Trio's own keeps its idle workers for 10 s."""

    async def getaddrinfo(self, *args: Any, **options: Any) -> Any:
        return await _in_thread(partial(socket.getaddrinfo, *args, **options))

    async def getnameinfo(self, *args: Any, **options: Any) -> Any:
        return await _in_thread(partial(socket.getnameinfo, *args, **options))


async def _in_thread(function: Callable[[], _T]) -> _T:
    """Call ``function`` in a new thread. If this is cancelled, the thread ends by itself."""
    token, limiter = (
        trio.lowlevel.current_trio_token(),
        trio.to_thread.current_default_thread_limiter(),
    )
    done, endings = trio.Event(), []

    def report() -> None:
        limiter.release_on_behalf_of(thread)
        done.set()

    def run() -> None:
        endings.append(outcome.capture(function))
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(report)

    thread = threading.Thread(target=run, name="mcp-trio name lookup", daemon=True)
    await limiter.acquire_on_behalf_of(thread)
    try:
        thread.start()
    except RuntimeError:
        limiter.release_on_behalf_of(thread)
        raise
    await done.wait()
    thread.join()  # it has only to return
    return endings[0].unwrap()

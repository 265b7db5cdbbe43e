import os
from contextlib import asynccontextmanager

import pytest

import mcp_trio

NEW, OLD = "2026-07-28", "2025-11-25"
WAYS = [
    *((kind, era) for kind in ("memory", "http", "ws", "tcp") for era in (NEW, OLD)),
    ("memory", "2024-11-05"),
    ("http", "2025-03-26"),
]


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


async def target_of(nursery, server, kind, **options):
    if kind == "memory":
        return server
    serve = {"http": mcp_trio.serve_http, "ws": mcp_trio.serve_websocket, "tcp": mcp_trio.serve_tcp}
    (listener,) = await nursery.start(serve[kind], server, 0)
    port = listener.socket.getsockname()[1]
    if kind == "tcp":
        return mcp_trio.Tcp("127.0.0.1", port)
    make = mcp_trio.Http if kind == "http" else mcp_trio.WebSocket
    return make(f"{kind}://127.0.0.1:{port}/mcp", **options)


@pytest.fixture(params=WAYS, ids="-".join)
def way(request):
    return request.param


@pytest.fixture(params=[NEW, OLD])
def era(request):
    return request.param


@pytest.fixture
def connect(nursery, way):
    """Opens a client of a server, on each transport and in each era."""

    @asynccontextmanager
    async def connect(server, **options):
        target = await target_of(nursery, server, way[0])
        async with mcp_trio.open_client(target, protocol=way[1], **options) as client:
            yield client

    return connect

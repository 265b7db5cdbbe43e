import os
import ssl
import sys

import pytest
import trustme

from .proxy import Proxy
from .server import Server


@pytest.fixture(autouse=True)
def _no_proxy_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


class Authority:
    def __init__(self):
        self.ca = trustme.CA()
        self._certificate = self.ca.issue_cert("127.0.0.1", "localhost")

    def server_context(self, certificate=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (certificate or self._certificate).configure_cert(context)
        return context

    def client_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.ca.configure_trust(context)
        return context


@pytest.fixture(scope="session")
def authority():
    return Authority()


@pytest.fixture
def serve(nursery, authority, tmp_path_factory):
    """Starts a server. ``tls`` is true for the usual certificate, or is a server's context."""

    async def serve(kind, tls=False):
        if kind == "unix" and sys.platform == "win32":
            pytest.skip("Windows has no Unix sockets")
        server = Server(
            nursery,
            kind,
            path=tmp_path_factory.mktemp("s") / "s" if kind == "unix" else None,
            tls=authority.server_context() if tls is True else tls,
            client_tls=authority.client_context() if tls else None,
        )
        await server.start()
        return server

    return serve


@pytest.fixture
def proxy_for(nursery, authority):
    async def proxy_for(server, tls=False):
        proxy = Proxy(nursery, server, authority.server_context() if tls else None)
        await proxy.listener.start()
        return proxy

    return proxy_for

import pytest

from mcp_trio.auth import FileStore
from tests.network.conftest import _no_proxy_from_outside, authority, serve  # noqa: F401

from .issuer import Issuer, Site


@pytest.fixture
def new_issuer(nursery):
    async def new_issuer():
        issuer = Issuer(nursery)
        await issuer.listener.start()
        return issuer

    return new_issuer


@pytest.fixture
def protect(serve, new_issuer):  # noqa: F811
    async def protect(kind="http2026"):
        return Site(await serve(kind), await new_issuer())

    return protect


@pytest.fixture
async def site(protect):
    return await protect()


@pytest.fixture
async def issuer(site):
    return site.issuer


@pytest.fixture
async def stored(site, tmp_path):
    """Makes what a later run of the program would have."""
    await site.oauth(store=FileStore(tmp_path)).login(site.server.url)
    return lambda **options: site.oauth(store=FileStore(tmp_path), **options)

"""OAuth for clients: pass `OAuth` or `ClientCredentials` as the ``auth`` of a target.

For servers: pass a `ProtectedResource` as the ``auth`` of a ``serve_*`` function.
"""

from .._rpc.identity import Identity, ProtectedResource
from ._browser import open_browser
from ._credentials import ClientCredentials
from ._jwt_verifier import JwtVerifier
from ._oauth import LoginRequiredError, OAuth
from ._store import FileStore

__all__ = [
    "ClientCredentials",
    "FileStore",
    "Identity",
    "JwtVerifier",
    "LoginRequiredError",
    "OAuth",
    "ProtectedResource",
    "open_browser",
]

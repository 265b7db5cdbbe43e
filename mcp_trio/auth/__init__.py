"""OAuth for clients: pass `OAuth`, `ClientCredentials` or `EnterpriseAuth` as a target's ``auth``.

For servers: pass a `ProtectedResource` as the ``auth`` of a ``serve_*`` function.
"""

from .._rpc.identity import Identity, ProtectedResource
from ._browser import open_browser
from ._credentials import ClientCredentials
from ._enterprise import EnterpriseAuth
from ._jwt_verifier import JwtVerifier
from ._oauth import LoginRequiredError, OAuth
from ._store import FileStore

__all__ = [
    "ClientCredentials",
    "EnterpriseAuth",
    "FileStore",
    "Identity",
    "JwtVerifier",
    "LoginRequiredError",
    "OAuth",
    "ProtectedResource",
    "open_browser",
]

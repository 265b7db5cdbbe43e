"""The settings of a store on Redis."""

import math
import ssl
from contextlib import AbstractAsyncContextManager
from urllib.parse import quote

from .._errors import check_type
from .._store.base import Receiver, Store, StoreConnection
from ._address import parse_address
from ._connection import RedisConnection


class RedisStore(Store):
    """A Redis or Valkey server that a `Server`'s replicas share. Pass it as ``store``.

    Servers of the same name and ``prefix`` share their tasks, their change notifications and their
    rate limit. This object holds only settings: each ``serve_*`` call opens two sockets, opens them
    again whenever they are lost, and closes them when it ends. Serving begins even if Redis is
    away, but raises `ConnectError` if Redis refuses the password or the database.

    Args:
        url: ``redis://[[user]:password@]host[:port][/database]``; the same with ``rediss://`` for
            TLS; or ``unix:///path[?db=database]``.
        prefix: The start of every key, ahead of the server's name.
        timeout: Seconds to wait for a connection, and for each reply.
        replica_timeout: Seconds of silence after which a replica counts as dead, and its tasks as
            failed.
        ssl_context: For ``rediss://``, in place of the system's defaults.

    Raises:
        ValueError, TypeError: An argument is unusable.
    """

    def __init__(
        self,
        url: str,
        *,
        prefix: str = "mcp-trio",
        timeout: float = 5,
        replica_timeout: float = 15,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        check_type("prefix", prefix, str, "a string")
        for name, seconds in (("timeout", timeout), ("replica_timeout", replica_timeout)):
            check_type(name, seconds, int | float, "a number of seconds")
            if not 0 < seconds < math.inf:
                raise ValueError(f"{name} must be positive and finite")
        self._address = parse_address(url, ssl_context)
        self._prefix = prefix
        self._timeout = timeout
        self._replica_timeout = replica_timeout

    def __repr__(self) -> str:
        return f"<mcp_trio.redis.RedisStore at {self._address}>"

    def _connect(
        self, server_name: str, receiver: Receiver
    ) -> AbstractAsyncContextManager[StoreConnection]:
        prefix = f"{self._prefix}:{quote(server_name, safe='')}:"
        connection = RedisConnection(self._address, prefix, self._timeout, receiver)
        connection.replica_timeout = self._replica_timeout
        return connection.kept_open()

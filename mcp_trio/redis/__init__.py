"""A store on Redis or Valkey, through which a server's replicas act as one. Extra: ``redis``."""

from .._errors import missing_extra as _missing_extra

try:
    import hiredis  # noqa: F401
except ModuleNotFoundError as error:
    raise _missing_extra("mcp_trio.redis", "redis", error) from None

from ._store import RedisStore

__all__ = ["RedisStore"]

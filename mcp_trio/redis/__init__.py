"""A store on Redis or Valkey, through which a server's replicas act as one. Extra: ``redis``."""

try:
    import hiredis  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "mcp_trio.redis needs the extra 'redis': from a clone, pip install '.[redis]'",
        name=error.name,
    ) from None

from ._store import RedisStore

__all__ = ["RedisStore"]

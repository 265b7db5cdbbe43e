"""Limits how often each caller may call tools."""

import math

from .._errors import RemoteError
from .._store.base import StoreConnection
from .identity import Identity, principal_digest

RATE_LIMITED = -31429  # refused before it ran; outside the range that the protocol reserves


async def charge_call(store: StoreConnection, identity: Identity | None, per_minute: int) -> None:
    """Count one call, over all replicas. Raise `RemoteError` if the caller has none left."""
    if wait := math.ceil(await store.charge(f"rate:{principal_digest(identity)}", per_minute)):
        problem = f"over max_calls_per_minute ({per_minute:,}); try again in {wait} s"
        raise RemoteError(RATE_LIMITED, problem, {"retryAfter": wait})

"""The middleware that ``BENCH_EXTRA`` asks for, on our client and our server alike."""

import os
from typing import Any

import mcp_trio

EXTRA = os.environ.get("BENCH_EXTRA")


async def pass_on(request: Any, call_next: Any) -> Any:
    return await call_next(request)


def options() -> dict[str, Any]:
    if EXTRA == "otel":
        return {"middleware": [mcp_trio.otel.OpenTelemetry()]}
    return {"middleware": [pass_on] * 3} if EXTRA == "middleware" else {}

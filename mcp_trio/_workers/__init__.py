"""Worker processes for ``mcp-trio serve``: the pool that holds them, and a worker's own side.

The pool binds the port and starts each worker like any other child, so that none outlives it.
It sends a worker one line of `Orders` on standard input, and closes that to ask for a drain.
The worker answers with one line, its `Report`, once it serves.
"""

import attrs

#: The variable in a worker's environment that says that it is one.
MARKER = "MCP_TRIO_WORKER"


@attrs.frozen
class Orders:
    """What the pool tells a worker. The secrets travel here, where ``ps`` cannot show them."""

    state_key: bytes
    #: The bearer tokens to demand, if any.
    tokens: list[str]
    #: The descriptors of the listening sockets that it has inherited.
    listeners: list[int]


@attrs.frozen
class Report:
    """What a worker tells the pool, which never imports the server itself."""

    drain_timeout: float
    #: What will not work as its author expects, to be shown once for all workers.
    warnings: list[str]

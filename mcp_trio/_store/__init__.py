"""Where a server keeps what its replicas must share: the interface, and the one in memory."""

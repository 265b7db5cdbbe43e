"""HTTP/1.1 for clients and servers. Nothing here knows MCP."""

"""``mcp-trio info``."""

from typing import Any

import click

import mcp_trio

from ..._text import excerpt
from ..connection import ConnectingCommand, Connection
from ..output import json_option, say, say_json


@click.command(cls=ConnectingCommand)
@json_option
def info(connection: Connection, as_json: bool) -> None:
    """Show who a server is and what it offers."""
    facts = connection.use(_gather)
    if as_json:
        say_json(facts)
        return
    server = facts.get("serverInfo", {})
    rows = {
        "Name": server.get("name"),
        "Title": server.get("title"),
        "Version": server.get("version"),
        "Description": server.get("description"),
        "Website": server.get("websiteUrl"),
        "Protocol": facts["protocolVersion"],
        "Capabilities": ", ".join(facts["capabilities"]) or "none",
    }
    for label, value in rows.items():
        if value:
            say(f"{label + ':':<14}{excerpt(value, len(value))}")
    if instructions := facts.get("instructions"):
        say(f"\n{instructions.strip()}")


async def _gather(client: mcp_trio.Client) -> dict[str, Any]:
    facts = {
        "protocolVersion": client.protocol_version,
        "serverInfo": client.server_info.to_wire() if client.server_info else None,
        "capabilities": client.server_capabilities.to_wire(),
        "instructions": client.instructions,
    }
    return {key: value for key, value in facts.items() if value is not None}

"""``mcp-trio resources`` and ``mcp-trio read``."""

from contextlib import suppress

import click
import trio

import mcp_trio

from ... import types
from ..connection import ConnectingCommand, Connection
from ..content import as_text, offer_to_save, save
from ..layout import say_table
from ..lookup import listed
from ..output import complain, json_option, say, say_json
from ..saving import Destination, check_one_output, save_option
from ..suggestions import suggestion

_TIME_FOR_A_SUGGESTION = 3


async def list_both(
    client: mcp_trio.Client,
) -> tuple[list[types.Resource], list[types.ResourceTemplate]]:
    return await listed(client.list_resources), await listed(client.list_resource_templates)


@click.command(cls=ConnectingCommand)
@json_option
def resources(connection: Connection, as_json: bool) -> None:
    """List a server's resources and URI templates."""
    fixed, templates = connection.use(list_both)
    if as_json:
        say_json(
            {
                "resources": [resource.to_wire() for resource in fixed],
                "resourceTemplates": [template.to_wire() for template in templates],
            }
        )
        return
    rows = [(each.uri, each.name, each.mime_type, each.description) for each in fixed]
    rows += [(each.uri_template, each.name, each.mime_type, each.description) for each in templates]
    if not rows:
        complain("the server has no resources")
    say_table(["URI", "Name", "Type", "Description"], rows)


@click.command(cls=ConnectingCommand)
@click.argument("uri")
@json_option
@save_option
def read(connection: Connection, uri: str, as_json: bool, destination: Destination | None) -> None:
    """Print a resource."""
    check_one_output(destination, as_json)

    async def read_it(client: mcp_trio.Client) -> types.ReadResourceResult:
        try:
            return await client.read_resource(uri, on_progress=connection.activity.on_progress)
        except mcp_trio.RemoteError as error:
            with suppress(mcp_trio.McpError), trio.move_on_after(_TIME_FOR_A_SUGGESTION):
                if hint := _other_uri(uri, *await list_both(client)):
                    error.add_note(hint)
            raise

    result = connection.use(read_it, "Reading")
    save(result.contents, destination, text_too=True)
    if as_json:
        say_json(result.to_wire())
    elif not destination:
        for part in result.contents:
            say(as_text(part))
        offer_to_save(result.contents)


def _other_uri(
    uri: str, fixed: list[types.Resource], templates: list[types.ResourceTemplate]
) -> str | None:
    patterns = [template.uri_template for template in templates]
    if uri in patterns:
        return "That is a template. Put values in place of its {variables}."
    if uri in (uris := [resource.uri for resource in fixed]):
        return None
    return suggestion(uri, uris + patterns, parts=True).strip() or "`resources` lists the URIs."

"""The ``mcp-trio`` command: arguments in, text out."""

import click

from .output import prepare_streams
from .running import Commands

# Each command, and the module here that has a click command of that name. A module is imported
# when its command runs and for `--help`, so it imports anything heavy inside its functions.
COMMANDS = {
    "servers": "commands.servers",
    "info": "commands.info",
    "tools": "commands.tools",
    "call": "commands.call",
    "task": "commands.task",
    "resources": "commands.resources",
    "read": "commands.resources",
    "prompts": "commands.prompts",
    "prompt": "commands.prompts",
    "skills": "commands.skills",
    "skill": "commands.skills",
    "listen": "commands.listen",
    "request": "commands.request",
    "shell": "shell",
    "login": "commands.login",
    "logout": "commands.login",
    "serve": "commands.serve",
    "proxy": "commands.proxy",
    "fuzz": "commands.fuzz",
    "mock": "commands.mock",
    "demo": "commands.demo",
}


@click.group(
    cls=Commands, modules=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="mcp-trio", message="%(prog)s %(version)s")
def cli() -> None:
    """Use Model Context Protocol servers, and leave nothing running.

    \b
    Give a server by its command, its URL, or its name in a config file:
      mcp-trio call get_current_time timezone=UTC -- mcp-server-time
      mcp-trio tools --url http://localhost:8000/mcp
      mcp-trio shell --server files
    """


def main() -> None:
    prepare_streams()
    cli(prog_name="mcp-trio")

import trio

import mcp_trio
from mcp_trio import open_client

from .load import Load, ask_for_target
from .ours_extras import options


async def main() -> None:
    match ask_for_target():
        case {"command": [command, *args]}:
            target = mcp_trio.Stdio(command, args)
        case {"url": target}:
            pass
        case _:
            from .ours_server import server as target
    async with open_client(target, **options()) as client:
        await Load(client, trio.open_nursery, trio.to_thread.run_sync).work()


trio.run(main)

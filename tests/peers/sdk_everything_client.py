"""The official client prints all that server-everything lists, and a few of its results.

Usage: ``sdk_everything_client.py MODE (URL | COMMAND ARG...)``
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters

from .sdk_client import on_elicit, on_roots, on_sample


async def tour(mode, target, calls, prompt, uri):
    async with Client(
        target,
        mode=mode,
        elicitation_callback=on_elicit,
        sampling_callback=on_sample,
        list_roots_callback=on_roots,
    ) as client:
        seen = {
            "revision": client.protocol_version,
            "server": client.server_info,
            "instructions": client.instructions,
            "tools": (await client.list_tools()).tools,
            "prompts": (await client.list_prompts()).prompts,
            "resources": (await client.list_resources()).resources,
            "templates": (await client.list_resource_templates()).resource_templates,
            "prompt": (await client.get_prompt(**prompt)).messages,
            "read": (await client.read_resource(uri)).contents,
        }
        for name, arguments in calls.items():
            result = await client.call_tool(name, arguments)
            seen[name] = {"content": result.content, "data": result.structured_content}
            seen[name]["isError"] = result.is_error
        return seen


if __name__ == "__main__":
    mode, first, *rest = sys.argv[1:]
    target = StdioServerParameters(command=first, args=rest) if rest else first
    seen = asyncio.run(tour(mode, target, **json.loads(os.environ["TOUR"])))
    print(json.dumps(seen, default=lambda model: model.model_dump(mode="json", by_alias=True)))

"""The client that the official suite drives: ``client.py URL``, on the public API alone.

The suite names the scenario in the environment. It does not record how a client ended, so the
last line of output tells the runner that all went well.
"""

import json
import os
import sys

import httpx
import trio

import mcp_trio
from mcp_trio import types
from mcp_trio.auth import ClientCredentials, EnterpriseAuth, OAuth

SCENARIO = os.environ.get("MCP_CONFORMANCE_SCENARIO", "")
REVISION = os.environ.get("MCP_CONFORMANCE_PROTOCOL_VERSION", "")
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))

SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True}


def required_values(schema):
    properties = schema.get("properties", {})
    return {name: SAMPLES[properties[name]["type"]] for name in schema.get("required", [])}


def on_elicit(request):
    # Optional fields are left out: filling in their defaults is the library's job.
    return types.ElicitResult(action="accept", content=required_values(request.requested_schema))


def on_sample(request):
    return types.CreateMessageResult(model="none", content=types.TextContent(text="text"))


async def list_tools(client):
    await client.list_tools()


async def call_every_tool(client):
    for tool in await client.list_tools():
        await client.call_tool(tool.name, required_values(tool.input_schema))


async def use_every_feature(client):
    await call_every_tool(client)
    for resource in await client.list_resources():
        await client.read_resource(resource.uri)
    for prompt in await client.list_prompts():
        await client.get_prompt(prompt.name)


async def make_the_given_calls(client):
    for call in CONTEXT["toolCalls"]:
        await client.call_tool(call["name"], call["arguments"])


async def echo_a_schema(client):
    tools = {tool.name: tool for tool in await client.list_tools()}
    schema = tools["json_schema_2020_12_tool"].input_schema
    await client.call_tool("json_schema_echo", {"schema": schema})


async def load_a_skill(client):
    (skill,) = await client.list_skills()
    for file in skill.resources:
        await client.read_skill(skill, file.uri.removeprefix(skill.uri.removesuffix("SKILL.md")))


STEPS = {
    "http-custom-headers": make_the_given_calls,
    "http-standard-headers": use_every_feature,
    "json-schema-2020-12-preservation": echo_a_schema,
    "json-schema-ref-no-deref": list_tools,
    "sep-2640-client-no-prefetch": mcp_trio.Client.list_skills,
    "sep-2640-client-verify-digest": load_a_skill,
    "sep-2640-client-verify-frontmatter": load_a_skill,
    "sep-2640-client-verify-size": load_a_skill,
}


# Where the right thing is to give up, the reason that must be given.
REFUSALS = {
    "auth/iss-normalized": "is not from",
    "auth/iss-supported-missing": "lacks the iss",
    "auth/iss-unexpected": "is not from",
    "auth/iss-wrong-issuer": "is not from",
    "auth/metadata-issuer-mismatch": "claims another issuer",
    "auth/resource-mismatch": "is for https://evil.example.com/mcp",
    "auth/scope-retry-limit": "more than was granted",
    "sep-2640-client-verify-digest": "does not match its digest",
    "sep-2640-client-verify-frontmatter": "front matter",
    "sep-2640-client-verify-size": "the size of",
}


def browse(url):
    """The suite's login pages consent at once, so a browser need only follow them home."""
    httpx.get(url, follow_redirects=True, trust_env=False, timeout=120)


def auth():
    if not SCENARIO.startswith("auth/"):
        return None
    client = {name: CONTEXT.get(name) for name in ("client_id", "client_secret")}
    if SCENARIO.startswith("auth/client-credentials"):
        key, algorithm = CONTEXT.get("private_key_pem"), CONTEXT.get("signing_algorithm")
        return ClientCredentials(**client, private_key=key, algorithm=algorithm)
    if SCENARIO == "auth/enterprise-managed-authorization":
        idp = {name: CONTEXT[name] for name in ("idp_issuer", "idp_client_id")}
        return EnterpriseAuth(**client, **idp, subject_token=CONTEXT["idp_id_token"])
    # Elsewhere the suite would try to fetch this document.
    document = "https://conformance-test.local/client-metadata.json"
    return OAuth(
        **client,
        client_metadata_url=document if SCENARIO == "auth/basic-cimd" else None,
        on_login=lambda url: trio.to_thread.run_sync(browse, url),
    )


async def main(url):
    async def answer(request):
        if SCENARIO == "sep-2322-client-request-state":  # one call's state must not reach another
            await client.call_tool("test_mrtr_unrelated")
        return on_elicit(request)

    async with mcp_trio.open_client(
        mcp_trio.Http(url, proxy=False, auth=auth()),
        # Some of the suite's older servers answer with an earlier revision than the one named.
        protocol=REVISION if REVISION >= "2026" else "auto",
        connect_timeout=120,
        roots=["file:///project"],
        on_elicit=answer,
        on_sample=on_sample,
    ) as client:
        await STEPS.get(SCENARIO, call_every_tool)(client)


if __name__ == "__main__":
    try:
        trio.run(main, sys.argv[1])
    except (mcp_trio.AuthError, mcp_trio.ProtocolError) as error:
        if SCENARIO not in REFUSALS or REFUSALS[SCENARIO] not in str(error):
            raise
    print("finished")

"""The server that the official suite tests: ``python tests/conformance/server.py PORT``."""

import io
import sys
import wave
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import attrs
import trio

import mcp_trio
from mcp_trio import Context, Field, types


async def ask_before_the_task(request, call_next):
    """A middleware's question is answered before the task exists, and its handler finds it."""
    if request.method == "tools/call" and request.params.get("name") == "test_tool_with_task":
        await ask_for_name(request.context)
    return await call_next(request)


server = mcp_trio.Server(
    "conformance", version=mcp_trio.__version__, middleware=[ask_before_the_task]
)

server.add_skills(Path(__file__).with_name("skills"))

PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)
IMAGE = types.ImageContent.from_bytes(PIXEL, "image/png")


def plain_text(uri, text):
    return types.TextResourceContents(uri=uri, mime_type="text/plain", text=text)


def form(**kinds):
    properties = {name: {"type": kind} for name, kind in kinds.items()}
    return {"properties": properties, "required": list(kinds)}


# Content


@server.tool()
def test_simple_text() -> str:
    """Return text."""
    return "This is a simple text response for testing."


@server.tool()
def test_image_content() -> types.ImageContent:
    """Return an image."""
    return IMAGE


@server.tool()
def test_audio_content() -> types.AudioContent:
    """Return a moment of silence."""
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return types.AudioContent.from_bytes(file.getvalue(), "audio/wav")


@server.tool()
def test_embedded_resource() -> types.TextResourceContents:
    """Return a resource in place."""
    return plain_text("test://embedded-resource", "This is an embedded resource content.")


@server.tool()
def test_multiple_content_types():
    """Return text, an image and a resource."""
    return ["Three kinds:", IMAGE, plain_text("test://mixed-content-resource", "The third.")]


@server.tool()
def test_error_handling():
    """Fail."""
    raise RuntimeError("This tool intentionally returns an error for testing")


# Schemas

CONTACT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {
            "$anchor": "addressDef",
            "type": "object",
            "properties": {"street": {"type": "string"}, "city": {"type": "string"}},
        }
    },
    "properties": {
        "name": {"type": "string"},
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": {"type": "string", "enum": ["phone", "email"]},
        "phone": {"type": "string"},
        "email": {"type": "string"},
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


@server.tool(input_schema=CONTACT)
async def json_schema_2020_12_tool(**contact):
    """Return a contact."""
    return contact


@server.tool()
async def locate(region: Annotated[str, Field(header="Region")]) -> str:
    """Return an argument that travels in a header too."""
    return region


# Progress, logs and changes


@server.tool(name="test_reconnection")
@server.tool(name="test_logging_tool")
@server.tool()
async def test_tool_with_logging(ctx: Context) -> str:
    """Log three times."""
    for line in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await ctx.log("info", line)
        await trio.sleep(0.05)
    return "Logged."


@server.tool()
async def test_tool_with_progress(ctx: Context) -> str:
    """Report progress three times."""
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await trio.sleep(0.05)
    return "Done."


@server.tool()
async def test_trigger_tool_change() -> str:
    """Replace a tool."""
    with suppress(KeyError):
        server.remove_tool("passing")
    server.tool(name="passing")(test_simple_text)
    return "Changed."


@server.tool()
async def test_trigger_prompt_change() -> str:
    """Replace a prompt."""
    with suppress(KeyError):
        server.remove_prompt("passing")
    server.prompt(name="passing")(test_simple_prompt)
    return "Changed."


# Questions


@server.tool()
async def test_sampling(prompt: str, ctx: Context) -> str:
    """Pass a prompt to the client's model."""
    return f"LLM response: {(await ctx.sample(prompt, max_tokens=100)).text}"


@server.tool()
async def test_elicitation(message: str, ctx: Context) -> str:
    """Ask who the user is."""
    return f"User response: {await ctx.elicit(message, form(username='string', email='string'))}"


@attrs.frozen
class Profile:
    name: str = "John Doe"
    age: int = 30
    score: float = 95.5
    status: Literal["active", "inactive", "pending"] = "active"
    verified: bool = True


@server.tool()
async def test_elicitation_sep1034_defaults(ctx: Context) -> str:
    """Ask with a default for each kind of field."""
    return f"Elicitation completed: {await ctx.elicit('Check your profile.', Profile)}"


@server.tool()
async def test_elicitation_sep1330_enums(ctx: Context) -> str:
    """Ask with each kind of choice."""
    untitled = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    fields = {
        "untitledSingle": untitled,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        "untitledMulti": {"type": "array", "items": untitled},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    return f"Elicitation completed: {await ctx.elicit('Choose.', {'properties': fields})}"


@server.tool(name="test_streaming_elicitation")
@server.tool(name="test_input_required_result_elicitation")
async def greet(ctx: Context) -> str:
    """Ask for a name."""
    answer = await ctx.elicit("What is your name?", form(name="string"), key="user_name")
    return f"Hello, {answer.data['name'] if answer.data else 'stranger'}!"


@server.tool(name="test_missing_capability")
@server.tool(name="test_input_required_result_sampling")
async def capital(ctx: Context) -> str:
    """Ask the client's model."""
    question = "What is the capital of France?"
    return (await ctx.sample(question, max_tokens=100, key="capital_question")).text


@server.tool(name="test_input_required_result_list_roots")
async def roots(ctx: Context) -> str:
    """Ask for the roots."""
    return ", ".join(root.uri for root in await ctx.list_roots(key="client_roots"))


@server.tool(name="test_input_required_result_tampered_state")
@server.tool(name="test_input_required_result_request_state")
async def confirm(ctx: Context) -> str:
    """Ask for a confirmation. With a bad state, no handler runs."""
    answer = await ctx.elicit("Please confirm", form(ok="boolean"), key="confirm")
    return f"state-ok: {answer.action}"


@server.tool(name="test_input_required_result_multiple_inputs")
@server.tool(name="test_input_required_result_capabilities")
async def ask_all(ctx: Context) -> list[str]:
    """Ask, in one round, all that the client can be asked."""
    can, answers = ctx.client_capabilities, []

    async def collect(ask):
        answers.append(await ask(ctx))

    async with trio.open_nursery() as nursery:
        for ask, capability in [
            (greet, can.elicitation),
            (capital, can.sampling),
            (roots, can.roots),
        ]:
            if capability is not None:
                nursery.start_soon(collect, ask)
    return sorted(answers)


@server.tool()
async def test_input_required_result_multi_round(ctx: Context) -> str:
    """Ask twice in a row."""
    name = await ctx.elicit("Step 1: What is your name?", form(name="string"), key="step1")
    color = await ctx.elicit("Step 2: Which color?", form(color="string"), key="step2")
    return f"{name.data} likes {color.data}"


# Resources


@server.resource("test://watched-resource", name="watched")
@server.resource("test://static-text", mime_type="text/plain")
def static_text() -> str:
    """Some text."""
    return "This is the content of the static text resource."


@server.resource("test://static-binary", mime_type="image/png")
def static_binary() -> bytes:
    """A pixel."""
    return PIXEL


@server.resource("test://template/{key}/data")
def record(key: str):
    """A record."""
    return {"id": key, "templateTest": True, "data": f"Data for ID: {key}"}


# Prompts


@server.prompt()
def test_simple_prompt():
    """One line."""
    return "This is a simple prompt for testing."


@server.prompt()
def test_prompt_with_arguments(arg1: str, arg2: str):
    """One line with two blanks."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.completion("test_prompt_with_arguments", "arg1")
def words(value):
    return [word for word in ("paris", "park", "party", "test") if word.startswith(value)]


@server.prompt()
def test_prompt_with_embedded_resource(resourceUri: str):  # noqa: N803
    """A resource, and what to do with it."""
    resource = plain_text(resourceUri, "Embedded resource content for testing.")
    return [resource, "Please process the embedded resource above."]


@server.prompt()
def test_prompt_with_image():
    """An image, and what to do with it."""
    return [IMAGE, "Please analyze the image above."]


@server.prompt()
async def test_input_required_result_prompt(ctx: Context):
    """A line that the user fills in."""
    answer = await ctx.elicit("Which context?", form(context="string"), key="user_context")
    return f"Use this context: {answer.data}"


# Tasks


@server.tool(name="greet")
def greet_at_once(name: str) -> str:
    """Greet somebody, never as a task."""
    return f"Hello, {name}!"


@server.tool(task=True)
async def slow_compute(seconds: float = 0, label: str = "") -> str:
    """Take some time."""
    await trio.sleep(seconds)
    return f"Computed {label}"


@server.tool(task="required")
async def failing_job() -> str:
    """Fail as a tool does."""
    await trio.sleep(1)
    raise mcp_trio.ToolError("The job failed.")


@server.tool(task=True)
def protocol_error_job() -> str:
    """Fail with a JSON-RPC error."""
    raise mcp_trio.RemoteError(-32603, "The job broke.")


@server.tool(task=True)
async def confirm_delete(ctx: Context, filename: str = "") -> str:
    """Ask one question from inside a task."""
    answer = await ctx.elicit(f"Delete {filename}?", form(confirm="boolean"))
    return f"Answered: {answer.data}"


@server.tool(task=True)
async def multi_input(ctx: Context) -> str:
    """Ask two questions at once."""
    async with trio.open_nursery() as nursery:
        for question in ("First?", "Second?"):
            nursery.start_soon(ctx.elicit, question)
    return "Both were answered."


async def ask_for_name(ctx):
    return await ctx.elicit("Your name?", form(name="string"), key="user_name")


@server.tool(task="required")
async def test_tool_with_task(ctx: Context) -> str:
    """Greet the user, who was asked for their name before the task began."""
    return f"Hello, {(await ask_for_name(ctx)).data['name']}!"


if __name__ == "__main__":
    trio.run(mcp_trio.serve_http, server, int(sys.argv[1]))

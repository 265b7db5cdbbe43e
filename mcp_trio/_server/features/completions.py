"""Suggestions for the arguments of prompts and URI templates."""

from collections.abc import Iterable

from ... import types
from ..._rpc.call import Call, invalid_params, read_params
from ..._schema.describing import options_of, schema_of
from ..._schema.dumping import checked_wire
from ..._text import excerpt
from ..._wire import methods
from ..._wire.jsonrpc import Json
from .functions import Function

_MAX_VALUES = 100  # the protocol's limit


async def complete(call: Call) -> Json:
    params = read_params(methods.CompleteParams, call.request.params)
    server, ref, argument = call.running.server, params.ref, params.argument
    if isinstance(ref, types.PromptReference):
        owner = ref.name
        function = prompt.function if (prompt := server._prompts.get(owner)) else None
    else:
        owner = ref.uri
        resource = server._templates.get(owner) or server._resources.get(owner)
        function = resource.function if resource else None
    if function is None:
        raise invalid_params(f"no such prompt or resource template: {excerpt(owner)}")
    if completer := server._completers.get((owner, argument.name)):
        known = (params.context and params.context.arguments) or {}
        offered = {"value": argument.value, "arguments": known}
        keywords = {m.name: offered[m.name] for m in completer.members if m.name in offered}
        found = await completer.run(call, keywords)
    else:
        found = _choices(function, argument.name, argument.value)
    if not isinstance(found, types.Completion):
        values = [found] if isinstance(found, str) else [str(value) for value in found or ()]
        found = types.Completion(values=values, total=len(values), has_more=False)
    completion = checked_wire(found)
    if len(found.values) > _MAX_VALUES:
        completion |= {"values": found.values[:_MAX_VALUES], "hasMore": True}
    return {"completion": completion}


def _choices(function: Function, name: str, typed: str) -> Iterable[str]:
    """An enum or a ``Literal`` completes itself."""
    schema = next((schema_of(m.hint) for m in function.members if m.name == name), {})
    values = (str(v) for option in options_of(schema) for v in option.get("enum", ()))
    return [value for value in values if value.casefold().startswith(typed.casefold())]

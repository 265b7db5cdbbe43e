"""The methods that every revision has. Results are in the form of the newest."""

from collections.abc import Awaitable, Callable
from typing import Any

from .._rpc.call import Call, invalid_params, read_params
from .._rpc.identity import missing_scopes
from .._rpc.limits import cache_fields
from .._text import excerpt
from .._wire import methods
from .._wire.jsonrpc import Json
from .features.catalog import Catalog
from .features.completions import complete
from .features.resources import not_found

Method = Callable[[Call], Awaitable[Json]]

#: A server can gain any of these while it runs, so it always declares them all.
CAPABILITIES: Json = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}


def _name_and_arguments(call: Call) -> tuple[str, Json]:
    params = call.request.params
    name, arguments = params.get("name"), params.get("arguments")
    if type(name) is not str or not (arguments is None or type(arguments) is dict):
        raise invalid_params("name must be a string, and arguments an object")
    return name, arguments or {}


async def _call_tool(call: Call) -> Json:
    name, arguments = _name_and_arguments(call)
    if (tool := call.running.server._tools.get(name)) is None:
        raise invalid_params(f"no such tool: {excerpt(name)}")
    if tool.scopes and not (
        call.identity.scopes.issuperset(tool.scopes) if call.identity else call.running.local
    ):
        raise missing_scopes(tool.scopes, call.identity)
    if call.running.rate_limit is not None:
        call.running.rate_limit.charge(call.identity)
    return await tool.call(call, arguments)


async def _get_prompt(call: Call) -> Json:
    name, arguments = _name_and_arguments(call)
    if (prompt := call.running.server._prompts.get(name)) is None:
        raise invalid_params(f"no such prompt: {excerpt(name)}")
    return await prompt.get(call, arguments)


async def _read_resource(call: Call) -> Json:
    uri = read_params(methods.ResourceParams, call.request.params).uri
    server = call.running.server
    if resource := server._resources.get(uri):
        return await resource.read(call, uri, {})
    misfit = ""
    for resource in server._templates.values():
        assert resource.template is not None
        if (variables := resource.template.match(uri)) is not None:
            try:
                keywords = resource.function.bind_text(variables)
            except ValueError as error:  # a later template may take it
                misfit = misfit or str(error)
            else:
                return await resource.read(call, uri, keywords)
    raise not_found(uri, misfit)


def _lister(attribute: str, key: str) -> Method:
    async def list_page(call: Call) -> Json:
        server = call.running.server
        catalog: Catalog[Any] = getattr(server, attribute)
        cursor = read_params(methods.ListParams, call.request.params).cursor
        items, following = catalog.page(cursor, server._page_size)
        more = {} if following is None else {"nextCursor": following}
        return {key: items, **more, **cache_fields(server._cache)}

    return list_page


METHODS: dict[str, Method] = {
    "tools/list": _lister("_tools", "tools"),
    "tools/call": _call_tool,
    "prompts/list": _lister("_prompts", "prompts"),
    "prompts/get": _get_prompt,
    "resources/list": _lister("_resources", "resources"),
    "resources/templates/list": _lister("_templates", "resourceTemplates"),
    "resources/read": _read_resource,
    "completion/complete": complete,
}
MAY_ASK = ("tools/call", "prompts/get", "resources/read")

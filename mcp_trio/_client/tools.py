"""What a client must know of a server's tools in order to call them."""

from collections.abc import Awaitable, Callable

import trio

from .. import types
from .._errors import HttpStatusError, ProtocolError, RemoteError
from .._log import log
from .._schema.validation import Schema
from .._scopes.deadlines import Deadline
from .._text import excerpt
from .._wire import headers

_LISTING_TIMEOUT = 10  # seconds; then the call goes ahead without the tool's schemas
_MAX_UNLISTED_NAMES = 1_000


class KnownTool:
    def __init__(self, tool: types.Tool, *, uses_headers: bool) -> None:
        """Raise ValueError if the tool's header annotations make it unusable."""
        self._name = tool.name
        self._output_schema = tool.output_schema
        self._compiled: Schema | None = None
        self._headers = headers.param_headers(tool.input_schema) if uses_headers else {}

    def headers_for(self, arguments: object) -> dict[str, str] | None:
        if not self._headers:
            return None
        values = headers.param_values(self._headers, arguments)
        return {name: headers.encode_value(value) for name, value in values.items()}

    def problem_with(self, result: types.CallToolResult) -> str | None:
        if self._output_schema is None or result.is_error:
            return None
        try:
            self._compiled = self._compiled or Schema(self._output_schema)
        except ValueError as error:
            problem = f"has an output schema that cannot be used: {error}"
        else:
            if (mismatch := self._compiled.problem(result.structured_content)) is None:
                return None
            if result.structured_content is None:
                problem = "has an output schema, but returned no structured content"
            else:
                problem = f"returned structured content that breaks its schema: {mismatch}"
        return f"the tool {excerpt(self._name)} {problem}"


UNLISTED = KnownTool(types.Tool(name=""), uses_headers=False)


class ToolIndex:
    """The last listing of one connection."""

    def __init__(self) -> None:
        self.known: dict[str, KnownTool] = {}
        self._unlisted = 0
        self._listing = trio.Lock()

    def invalidate(self) -> None:
        self.known = {}
        self._unlisted = 0

    def update(self, tools: list[types.Tool], *, uses_headers: bool) -> list[types.Tool]:
        """Remember a listing, and return those of its tools that may be used."""
        self.invalidate()
        for tool in tools:
            try:
                self.known[tool.name] = KnownTool(tool, uses_headers=uses_headers)
            except ValueError as error:
                log.warning("left out the tool %s: %s", excerpt(tool.name), error)
        return [tool for tool in tools if tool.name in self.known]

    async def look_up(
        self, name: str, list_tools: Callable[[], Awaitable[object]], stale: KnownTool | None = None
    ) -> KnownTool:
        """List the tools, once for all callers, unless that has just been done."""
        with Deadline(_LISTING_TIMEOUT):
            if self._listing.statistics().owner is trio.lowlevel.current_task():
                return UNLISTED  # a callback of the listing itself is calling a tool
            async with self._listing:
                if self.known.get(name, stale) is stale:
                    try:
                        await list_tools()
                    except (RemoteError, ProtocolError) as error:
                        log.info("calling a tool without its schemas: %s", error)
                        if isinstance(error, HttpStatusError) and error.status >= 429:
                            return UNLISTED  # a passing trouble: the next call asks again
        if name not in self.known and self._unlisted < _MAX_UNLISTED_NAMES:
            self._unlisted += 1
            self.known[name] = UNLISTED
        return self.known.get(name, UNLISTED)

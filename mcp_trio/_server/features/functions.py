"""An author's function: what its signature asks for, and how to run it."""

import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import trio

from ..._rpc.pipeline import Request
from ..._schema.describing import object_schema, schema_of
from ..._schema.docstrings import read_docstring
from ..._schema.hints import NO_DEFAULT, Member, hints_of, is_union, unwrapped
from ..._schema.loading import Loader, load_member, loader_for
from ..._schema.validation import OwnSchema
from ..._wire import codec
from ..._wire.jsonrpc import Json
from ..asking import Questions
from ..context import Context
from ..router import call_of

_Parameter = inspect.Parameter


class Function:
    """An author's function, with what its signature says about its arguments and result."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Raise TypeError if it cannot be a handler."""
        if not callable(function):
            raise TypeError(f"a handler is a function, not {type(function).__name__}")
        inner = function
        while isinstance(inner, functools.partial):
            inner = inner.func
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        if not inspect.isroutine(inner) and not isinstance(inner, type):
            inner = inner.__call__  # type: ignore[operator]
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError(f"{self.name} is a generator; a handler returns its result")
        self._function = function
        self._is_async = inspect.iscoroutinefunction(inner)
        self.description, described = read_docstring(
            inner
            if inspect.isfunction(getattr(inner, "__func__", 0)) and inner.__doc__
            else function
        )
        hints = hints_of(inner.__init__ if isinstance(inner, type) else inner)  # type: ignore[misc]
        self.returns = inner if isinstance(inner, type) else hints.get("return", Any)
        self.members: list[Member] = []
        #: The hint of ``**kwargs``, if it takes any.
        self.others: Any = None
        self._context_name: str | None = None
        fixed = getattr(function, "keywords", ())  # of a partial: the author's, not the caller's
        for name, parameter in inspect.signature(function).parameters.items():
            hint = hints.get(name, Any)
            if parameter.kind is _Parameter.VAR_KEYWORD:
                self.others = hint
            elif parameter.kind in (_Parameter.POSITIONAL_ONLY, _Parameter.VAR_POSITIONAL):
                raise TypeError(f"{self.name}: {name} must be a parameter that has a keyword")
            elif name == "self" and name not in hints:
                raise TypeError(f"{self.name} takes self; offer the method of an instance")
            elif _is_context(hint):
                self._context_name = name
            elif name not in fixed:
                required = parameter.default is _Parameter.empty
                default = NO_DEFAULT if required else parameter.default
                self.members.append(Member(name, hint, required, default, described.get(name)))
        self._reserved = {*fixed, self._context_name}
        self._loader_for = loader_for

    def derive_schema(self) -> Json:
        try:
            return object_schema(self.members, others=self.others)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None

    def distrust_schema(self) -> None:
        """For an author's own schema, which may let through what does not fit the hints."""
        self._loader_for = _guarded_loader
        for member in self.members:  # while local classes can be found
            with suppress(TypeError):
                schema_of(member.hint)

    @functools.cached_property
    def _loaders(self) -> dict[str | None, Loader | None]:
        """By name; ``None`` stands for ``**kwargs``."""
        loaders = {member.name: self._loader_for(member.hint) for member in self.members}
        return {None: self._loader_for(self.others), **loaders}  # type: ignore[dict-item]

    def bind(self, arguments: Json) -> Json:
        """Return keyword arguments for valid JSON ones. Raises ValueError, naming the field."""
        loaders, keywords = self._loaders, {}
        for name, value in arguments.items():
            if name in loaders:
                load = loaders[name]
            elif self.others is not None and name not in self._reserved:
                load = loaders[None]
            else:
                continue  # which only an author's own schema lets through
            keywords[name] = value if load is None else load_member(name, load, value)
        return keywords

    @functools.cached_property
    def _schemas(self) -> tuple[OwnSchema, dict[str, OwnSchema]]:
        each = {member.name: OwnSchema(schema_of(member.hint)) for member in self.members}
        return OwnSchema(self.derive_schema()), each

    def bind_text(self, arguments: Mapping[str, Any]) -> Json:
        """Like `bind`, where the protocol has only strings: ``"5"`` is read as an ``int``."""
        whole, each = self._schemas
        values = dict(arguments)
        for name, value in arguments.items():
            if isinstance(value, str) and name in each and each[name].problem(value):
                if not value:  # a blank that the user left empty
                    del values[name]
                with suppress(ValueError):
                    values[name] = codec.decode(value.encode())
        if problem := whole.problem(values):
            raise ValueError(problem)
        return self.bind(values)

    async def run(self, request: Request, keywords: Json) -> Any:
        """Return what it returns. Raises `InputNeeded` if it asked what is not yet answered."""
        if (name := self._context_name) is None:
            return await invoke(request, self._function, self._is_async, (), keywords)
        return await with_context(
            request,
            lambda ctx: invoke(request, self._function, self._is_async, (), keywords | {name: ctx}),
        )


async def with_context(request: Request, run: Callable[[Context], Awaitable[Any]]) -> Any:
    """Give ``run`` a `Context`. Raises `InputNeeded` if it asked what is not yet answered."""
    questions = Questions(call := call_of(request))
    with questions.unwinding:
        value = await run(Context(call, request.params, questions))
    questions.raise_if_open()
    return value


@trio.lowlevel.disable_ki_protection
async def invoke(
    request: Request, function: Callable[..., Any], is_async: bool, args: Any, keywords: Json
) -> Any:
    """Run an author's function, in a thread if it is synchronous."""
    if is_async:
        return await function(*args, **keywords)
    # In a list, since Trio refuses a coroutine, which a plain wrapper of one returns.
    [value] = await trio.to_thread.run_sync(
        lambda: [function(*args, **keywords)], limiter=call_of(request).running.threads
    )
    return await value if inspect.iscoroutine(value) else value


def _guarded_loader(hint: Any) -> Loader | None:
    try:
        schema = OwnSchema(schema_of(hint))
    except TypeError:  # beside an author's own schema, a hint may be anything
        return None
    if (load := loader_for(hint)) is None:
        return None

    def check_and_load(value: Any) -> Any:
        if problem := schema.problem(value):
            raise ValueError(problem)
        return load(value)

    return check_and_load


def _is_context(hint: Any) -> bool:
    hint = unwrapped(hint)
    if is_union(hint):
        return any(map(_is_context, typing.get_args(hint)))
    return hint is Context

"""The base of all protocol models, and the conversion between them and JSON values.

There are two ways to read. `Model.from_wire` is exact, for what we are about to send or act on.
`read_tolerantly` is for what a server tells a client, where a stray field must not cost the rest.
"""

import typing
from collections.abc import Callable
from contextvars import ContextVar
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar, dataclass_transform

import attrs
import cattrs

from .._log import FloodLog

_T = TypeVar("_T")
_M = TypeVar("_M", bound="Model")
_Hook = Callable[[Any, Any], Any]

#: Optional fields that change what a message means, so that it would be wrong to go on without.
_ESSENTIAL = frozenset(
    {
        "content",
        "inputRequests",
        "inputSchema",
        "isError",
        "nextCursor",
        "requestState",
        "resultType",
    }
)

# The keywords of JSON Schema whose values are schemas by name, one schema, and a list of them.
_SCHEMA_MAPS = frozenset({"properties", "patternProperties", "$defs", "definitions"})
_SUBSCHEMAS = frozenset({"items", "additionalProperties"})
_SCHEMA_LISTS = frozenset({"anyOf", "oneOf", "allOf", "prefixItems"})
_NESTING = _SCHEMA_MAPS | _SUBSCHEMAS | _SCHEMA_LISTS


@dataclass_transform(kw_only_default=True, field_specifiers=(attrs.field,))
def model(cls: type[_T]) -> type[_T]:
    # `Model` has __repr__ and __eq__: generating them for each class would slow the import.
    return attrs.define(cls, kw_only=True, repr=False, eq=False, getstate_setstate=False)


@model
class Model:
    """A value of the protocol. Fields have the protocol's names in snake_case.

    Attributes:
        meta: The ``_meta`` object, if there is one.
        extra: Fields that this class does not know, by their names on the wire.
    """

    if TYPE_CHECKING:
        __attrs_attrs__: ClassVar[Any]

    meta: dict[str, Any] | None = None
    extra: dict[str, Any] = attrs.field(factory=dict)

    @classmethod
    def from_wire(cls, data: object) -> Self:
        """Build from decoded JSON. A ``null`` counts as absent, and ``[]`` as an empty object too.

        Raises:
            ValueError: It does not fit. The message names the field.
        """
        return converter.structure(data, cls)

    def to_wire(self) -> dict[str, Any]:
        """Return the JSON object, without the fields that are ``None``."""
        wire: dict[str, Any] = converter.unstructure(self)
        return wire

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model) or type(self) is not type(other):
            return NotImplemented
        return attrs.astuple(self, recurse=False) == attrs.astuple(other, recurse=False)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        meta, extra, *own = attrs.asdict(self, recurse=False).items()
        shown = [*own, meta, extra] if self.extra else [*own, meta]
        fields = ", ".join(f"{name}={value!r}" for name, value in shown if value is not None)
        return f"{type(self).__name__}({fields})"


#: `attrs.evolve`, which mypy accepts only for classes that attrs decorates directly.
evolve: Callable[..., Any] = attrs.evolve


_misfit_log: ContextVar[FloodLog] = ContextVar("misfit_log")


def read_tolerantly(cls: type[_M], data: object, log: FloodLog | None = None) -> _M:
    """Like `Model.from_wire`, but an optional field that does not fit is logged and left out.

    Each read makes one warning at most. Reads that share a ``log`` make one between them.
    """
    token = _misfit_log.set(log or FloodLog())
    try:
        return _tolerant.structure(data, cls)
    finally:
        _misfit_log.reset(token)


class _MisfitError(ValueError):
    """A value that does not fit its field, with the path to that field."""

    def __init__(self, problem: str, *path: str) -> None:
        self.problem = problem
        self.path = list(path)

    def __str__(self) -> str:
        return f"{'.'.join(self.path) or 'the value'} {self.problem}"


def _wire_name(name: str) -> str:
    first, *rest = name.split("_")
    return "_meta" if name == "meta" else first + "".join(map(str.capitalize, rest))


def _fields(cls: type) -> "dict[str, attrs.Attribute[Any]]":
    return {_wire_name(field.name): field for field in attrs.fields(cls) if field.name != "extra"}


def _required(cls: type) -> set[str]:
    return {key for key, field in _fields(cls).items() if field.default is attrs.NOTHING}


def _is_model(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Model)


def _is_generic(origin: object) -> Callable[[Any], bool]:
    return lambda hint: typing.get_origin(hint) is origin


def _is_union(hint: Any) -> bool:
    return typing.get_origin(hint) in (typing.Union, UnionType)


def _has_models(hint: Any) -> bool:
    return _is_model(hint) or any(map(_has_models, typing.get_args(hint)))


def _empty_object(value: object) -> dict[str, Any]:
    """Read the ``[]`` that PHP and Lua write for an empty object, and refuse anything else."""
    if value != []:
        raise _MisfitError("is not an object")
    return {}


def _structure_schema(value: Any, _: Any) -> dict[str, Any]:
    schema = value if isinstance(value, dict) else _empty_object(value)
    _restore_empty_objects(schema)
    return schema


def _restore_empty_objects(schema: dict[str, Any]) -> None:
    """Mend the likes of ``"properties": []``, which validators and model APIs refuse."""
    for keyword in _NESTING.intersection(schema):
        value = schema[keyword]
        if keyword in _SCHEMA_MAPS and isinstance(value, dict):
            for name, child in value.items():
                if child == []:
                    value[name] = {}
                elif isinstance(child, dict) and not _NESTING.isdisjoint(child):
                    _restore_empty_objects(child)
        elif keyword in _SCHEMA_MAPS or keyword in _SUBSCHEMAS:
            if value == []:
                schema[keyword] = {}
            elif isinstance(value, dict):
                _restore_empty_objects(value)
        elif keyword in _SCHEMA_LISTS and isinstance(value, list):
            for child in value:
                if isinstance(child, dict):
                    _restore_empty_objects(child)


def _plain_class(hint: Any) -> type | None:
    """Return the class whose instances fit the hint as they are, which spares them a hook."""
    if _is_union(hint):
        hint = typing.get_args(hint)[0]
    if typing.get_origin(hint) is Literal:
        return str
    if hint == dict[str, Any]:
        return dict
    return hint if hint in (str, bool, int, float) else None


def _structure_model(cls: type, converter: cattrs.Converter) -> _Hook:
    fields = {
        key: (
            field.name,
            _plain_class(field.type),
            converter.get_structure_hook(field.type),
            field.type,
        )
        for key, field in _fields(cls).items()
    }
    required = _required(cls)
    if converter is _tolerant:
        schemas = [key for key in fields if key.endswith("Schema")]
        fields |= {key: (fields[key][0], None, _structure_schema, None) for key in schemas}

    def structure(data: Any, _: Any) -> Any:
        if not isinstance(data, dict):
            data = _empty_object(data)
        known, extra = {}, {}
        for key, value in data.items():
            if (field := fields.get(key)) is None:
                extra[key] = value
            elif type(value) is field[1]:
                known[field[0]] = value
            elif value is not None:
                try:
                    known[field[0]] = field[2](value, field[3])
                except _MisfitError as error:
                    error.path.insert(0, key)
                    # An essential field that is empty, zero or false says nothing that we lose.
                    needed = key in required or (key in _ESSENTIAL and value)
                    if needed or converter is not _tolerant:
                        raise
                    _misfit_log.get().warning(
                        "ignored a field of a peer's %s: %s", cls.__name__, error
                    )
        try:
            return cls(extra=extra, **known)
        except TypeError:
            missing = min(key for key in required if data.get(key) is None)
            raise _MisfitError("is missing", missing) from None

    return structure


def _unstructure_model(cls: type) -> Callable[[Any], Any]:
    fields = [(field.name, key, _has_models(field.type)) for key, field in _fields(cls).items()]

    def unstructure(instance: Any) -> dict[str, Any]:
        wire = {}
        for name, key, nested in fields:
            if (value := getattr(instance, name)) is not None:
                wire[key] = converter.unstructure(value) if nested else value
        return instance.extra | wire if instance.extra else wire

    return unstructure


def _structure_union(union: Any, converter: cattrs.Converter) -> _Hook:
    options = [option for option in typing.get_args(union) if option is not NoneType]
    if len(options) == 1:
        only = converter.get_structure_hook(options[0])
        return lambda value, _: only(value, options[0])
    # Content blocks are told apart by one look-up, since a message may hold a hundred thousand.
    by_type = {
        tag[1]: converter.get_structure_hook(option)
        for option in options
        if (tag := _tag_of(option)) and tag[0] == "type"
    }
    others = [
        (_recognizer(option), converter.get_structure_hook(option), option)
        for option in options
        if (_tag_of(option) or ("",))[0] != "type"
    ]

    def structure(value: Any, _: Any) -> Any:
        kind = value.get("type") if isinstance(value, dict) else None
        if type(kind) is str and kind in by_type:
            return by_type[kind](value, None)
        for recognizes, hook, option in others:
            if recognizes(value):
                return hook(value, option)
        raise _MisfitError("has none of the allowed shapes")

    return structure


def _tag_of(hint: Any) -> tuple[str, Any] | None:
    """Return the name and value of the field that a model always has the same, if there is one."""
    for key, field in _fields(hint).items() if _is_model(hint) else ():
        if typing.get_args(field.type) == (field.default,):
            return key, field.default
    return None


def _recognizer(hint: Any) -> Callable[[Any], bool]:
    """Tell a member of a union by its tag, or else by its required fields."""
    if not _is_model(hint):
        cls = typing.get_origin(hint) or hint
        return lambda value: type(value) is cls
    if tag := _tag_of(hint):
        return lambda value: isinstance(value, dict) and value.get(tag[0]) == tag[1]
    required = _required(hint)
    return lambda value: isinstance(value, dict) and None not in map(value.get, required)


def _structure_list(hint: Any, converter: cattrs.Converter) -> _Hook:
    (item_hint,) = typing.get_args(hint)
    hook = converter.get_structure_hook(item_hint)

    def structure(value: Any, _: Any) -> list[Any]:
        if not isinstance(value, list):
            raise _MisfitError("is not an array")
        return [hook(item, item_hint) for item in value]

    return structure


def _structure_dict(hint: Any, converter: cattrs.Converter) -> _Hook:
    _, item_hint = typing.get_args(hint)
    hook = converter.get_structure_hook(item_hint)

    def structure(value: Any, _: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            value = _empty_object(value)
        return value if item_hint is Any else {k: hook(v, item_hint) for k, v in value.items()}

    return structure


def _exactly(description: str, *classes: type) -> _Hook:
    """Check and never coerce, where cattrs would turn 5 into "5"."""

    def structure(value: Any, _: Any) -> Any:
        if type(value) not in classes:
            raise _MisfitError(f"is not {description}")
        return value

    return structure


def _structure_integer(value: Any, _: Any) -> int:
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise _MisfitError("is not an integer")


def _new_converter() -> cattrs.Converter:
    converter = cattrs.Converter(detailed_validation=False)
    converter.register_structure_hook(str, _exactly("a string", str))
    converter.register_structure_hook(bool, _exactly("a boolean", bool))
    converter.register_structure_hook(float, _exactly("a number", int, float))
    converter.register_structure_hook(int, _structure_integer)
    # Any string will do for a Literal: a later revision may have added it.
    converter.register_structure_hook_func(_is_generic(Literal), _exactly("a string", str))
    converter.register_structure_hook_factory(_is_generic(list), _structure_list)
    converter.register_structure_hook_factory(_is_generic(dict), _structure_dict)
    converter.register_structure_hook_factory(_is_union, _structure_union)
    converter.register_structure_hook_factory(_is_model, _structure_model)
    return converter


converter, _tolerant = _new_converter(), _new_converter()
converter.register_unstructure_hook_factory(_is_model, _unstructure_model)

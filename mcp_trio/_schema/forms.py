"""The flat kind of schema that a client can show as a form."""

from typing import Any

from .._wire.jsonrpc import Json
from .describing import schema_of
from .hints import is_pydantic_class, is_record
from .validation import OwnSchema

_FORMATS = (None, "email", "uri", "date", "date-time")


def form_of(form: Any) -> Json:
    if form is None:
        return {"type": "object", "properties": {}}
    if isinstance(form, dict):
        try:
            OwnSchema(schema := {"type": "object", "properties": {}, **form}, handwritten=True)
        except ValueError as error:
            raise TypeError(f"the form is no valid schema: {error}") from None
        for name, field in schema["properties"].items():
            _require_flat(name, field)
        return schema
    if not (is_record(form) or is_pydantic_class(form)) or "properties" not in (
        schema := schema_of(form)
    ):
        raise TypeError(
            "a form is an attrs class, a dataclass, a TypedDict, a pydantic model or a JSON Schema"
        )
    fields = {name: _field(name, field) for name, field in schema["properties"].items()}
    required = {"required": schema["required"]} if "required" in schema else {}
    return {"type": "object", "properties": fields, **required}


def _field(name: str, field: Json) -> Json:
    options = [option for option in field.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1:  # a form has no null: such a field is left empty
        del field["anyOf"]
        field = options[0] | field
    _require_flat(name, field)
    if field.get("default", ...) is None:
        del field["default"]
    if field.get("format") not in _FORMATS:
        del field["format"]
    return field


def _require_flat(name: str, field: Any) -> None:
    kind = field.get("type") if isinstance(field, dict) else None
    is_multiple_choice = kind == "array" and choices_of(field.get("items"))
    if kind not in ("string", "integer", "number", "boolean") and not is_multiple_choice:
        raise TypeError(f"{name}: a form holds only text, numbers, booleans and choices")


def choices_of(schema: Any) -> dict[str, str]:
    """Return the title of each string that it offers."""
    if not isinstance(schema, dict):
        return {}
    options = schema.get("oneOf") or schema.get("anyOf") or ()
    pairs = [(o.get("const"), o.get("title")) for o in options if isinstance(o, dict)]
    pairs += [(value, value) for value in schema.get("enum", ())]
    if not all(isinstance(value, str) for value, _ in pairs):
        return {}
    return {str(value): str(title or value) for value, title in pairs}

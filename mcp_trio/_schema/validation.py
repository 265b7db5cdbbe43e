"""JSON Schema validation that is safe to run on a peer's schema."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from .._text import excerpt
from .._wire.codec import MAX_DEPTH, depth_of
from .subschemas import Subschemas

_MAX_PROBLEMS = 5
_MAX_BACKTRACKING = 100_000
_MAX_PATTERN_BYTES = 10_000_000
_MAX_STACK = 2_000  # subschemas within each other; the validator's stack has no guard


class Schema:
    """A compiled schema. It never opens a URL or a file for a ``$ref``."""

    def __init__(self, schema: dict[str, Any]) -> None:
        """Raise ValueError if the schema is invalid, too costly, or of an unknown dialect."""
        import jsonschema_rs

        patterns = jsonschema_rs.FancyRegexOptions(
            backtrack_limit=_MAX_BACKTRACKING, size_limit=_MAX_PATTERN_BYTES
        )
        try:
            schema = _without_surrogates(schema)
            self._subschemas = Subschemas(schema)
            self._validator = jsonschema_rs.validator_for(
                schema, offline=True, validate_formats=False, pattern_options=patterns
            )
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(excerpt(getattr(error, "message", str(error)))) from None

    def problem(self, value: Any) -> str | None:
        """Say what is wrong with ``value``, naming the fields, or return None if it is valid."""
        if self._subschemas.recursive or self._subschemas.size > _MAX_STACK:
            limit = min(MAX_DEPTH, _MAX_STACK // self._subschemas.chain)
            if depth_of(value) > limit:
                return f"it is nested deeper than the {limit} levels that this schema can check"
        try:
            if self._validator.is_valid(value):
                return None
            # `is_valid` caches repeated subschemas but `iter_errors` does not, so explaining a
            # failure can take exponential time.
            if (depth := depth_of(value)) > MAX_DEPTH or not self._subschemas.is_cheap(depth):
                return "it does not fit, and is too deep to say where"
            found = islice(self._explain(self._validator.iter_errors(value)), _MAX_PROBLEMS)
            return "; ".join(_describe(path, message) for path, message in found)
        except UnicodeEncodeError:  # Rust strings cannot hold a lone surrogate
            return self.problem(_without_surrogates(value))
        except ValueError as error:
            return excerpt(str(error))

    def _explain(self, errors: Iterable[Any]) -> Iterator[tuple[list[str | int], str]]:
        return ((error.instance_path, error.message) for error in errors)


def _describe(path: list[str | int], message: str) -> str:
    if len(message) > 200:  # the offending value comes first, and the rule last
        message = f"{message[:80]}...{message[-110:]}"
    return excerpt(f"{'.'.join(map(str, path))}: {message}" if path else message, 400)


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(v) for key, v in value.items()}
    if isinstance(value, list | tuple):
        return [_without_surrogates(item) for item in value]
    return value

"""Matches URIs against RFC 6570 templates, in time that a hostile URI cannot blow up."""

import os
import re
from urllib.parse import unquote

MAX_URI_LENGTH = 8192
#: Compiling a template takes quadratic time, so a peer's longer one is only matched loosely.
_MAX_PEER_TEMPLATE_LENGTH = 1024

_EXPRESSION = re.compile(r"\{([+#./?&]?)([A-Za-z_]\w*\*?(?:,[A-Za-z_]\w*\*?)*)\}")


class UriTemplate:
    """A compiled URI template.

    It knows ``{x}``, ``{+x}``, ``{x*}``, ``{/x}``, ``{.x}``, ``{#x}``, ``{?x,y}`` and ``{&x}``.
    """

    def __init__(self, template: str) -> None:
        """Raise ValueError for one that is malformed or ambiguous."""
        self._in_query: list[str] = []
        self._rooted: set[str] = set()
        #: Each variable of the path, and whether it may span segments. Literals lie around them.
        variables: list[tuple[str, bool]] = []
        pieces = _EXPRESSION.split(template)
        literals = [pieces[0]]
        for operator, names, literal in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            for index, name in enumerate(names.split(",")):
                if operator in ("?", "&"):
                    self._in_query.append(name.rstrip("*"))
                    continue
                literals[-1] += operator if operator in ("/", ".") else "," if index else ""
                literals[-1] += "#" if operator == "#" and not index else ""
                variables.append((name.rstrip("*"), operator in ("+", "#") or "*" in name))
                if operator == "+" and not literals[-1].endswith("/"):
                    self._rooted.add(variables[-1][0])
                literals.append("")
            literals[-1] += literal
        self.variables = [name for name, _ in variables] + self._in_query
        self.optional = frozenset(self._in_query)
        if problem := _problem(literals, variables, self.variables):
            raise ValueError(f"the URI template {template} {problem}")
        self._forwards, self._backwards = _patterns(literals, variables, bool(self._in_query))

    def match(self, uri: str) -> dict[str, str] | None:
        """Return the decoded variables. Those of the path have no ``..``, NUL or drive."""
        if len(uri) > MAX_URI_LENGTH or not (match := self._forwards.fullmatch(uri)):
            return None
        found = match.groupdict()
        query = found.pop("__query", None) or ""
        if self._backwards is not None:
            if not (match := self._backwards.fullmatch(found.pop("__rest")[::-1])):
                return None
            found |= {name: value[::-1] for name, value in match.groupdict().items()}
        values = {name: unquote(value) for name, value in found.items()}
        if any(self._escapes(name, value) for name, value in values.items()):
            return None
        for pair in query.split("&"):
            name, _, value = pair.partition("=")
            if name in self.optional:
                values[name] = unquote(value)
        return values

    def _escapes(self, name: str, value: str) -> bool:
        absolute = re.match(r"[/\\]|[A-Za-z]:[/\\]", value) and name not in self._rooted
        drive = os.path.splitdrive(value)[0]  # on Windows, "C:x" replaces the folder it is put in
        return bool(absolute or drive) or "\0" in value or ".." in re.split(r"[/\\]", value)


def fits_loosely(template: str, uri: str) -> bool:
    """Return whether a URI fits any template, if each expression may stand for any text.

    Some servers read their templates so, and let ``file:///{path}`` match ``file:///a/b``.
    """
    first, *rest = re.split(r"\{[^{}]*\}", template)
    if not rest:
        return uri == first
    start, end = len(first), len(uri) - len(rest[-1])
    if start > end or not (uri.startswith(first) and uri.endswith(rest[-1])):
        return False
    for literal in rest[:-1]:
        if (found := uri.find(literal, start, end)) < 0:
            return False
        start = found + len(literal)
    return True


def rules_out(template: str, uri: str) -> bool:
    """Return whether `UriTemplate` can read a peer's template, and the URI does not fit it."""
    try:
        is_short = len(template) <= _MAX_PEER_TEMPLATE_LENGTH
        return is_short and UriTemplate(template).match(uri) is None
    except ValueError:
        return False


def _problem(literals: list[str], variables: list[tuple[str, bool]], names: list[str]) -> str:
    if any("{" in literal or "}" in literal for literal in literals):
        return "has an expression that is malformed or not supported"
    if unfit := [name for name in names if name.startswith("__") or not name.isidentifier()]:
        return f"has a variable, {unfit[0]}, that is no plain name"
    if len(set(names)) < len(names):
        return "uses a variable twice"
    if sum(spans for _, spans in variables) > 1:
        return "has more than one variable that may span segments"
    if not all(literals[1:-1]):
        return "has two variables with nothing between them"
    return ""


def _patterns(
    literals: list[str], variables: list[tuple[str, bool]], has_query: bool
) -> tuple[re.Pattern[str], re.Pattern[str] | None]:
    """What follows a spanning variable is matched from the end, so nothing is tried twice."""
    span = next((i for i, (_, spans) in enumerate(variables) if spans), len(variables))

    def variable(index: int, literal: str, *, last: bool = False) -> str:
        stops = "&#" if "?" in "".join(literals[: index + 1]) else "/?#"
        group = f"(?P<{variables[index][0]}>[^{stops}]+{'' if last else '?'}){re.escape(literal)}"
        return group if last else f"(?>{group})"  # up to the literal's first place, for good

    forwards = re.escape(literals[0]) + "".join(
        variable(i, literals[i + 1], last=i == len(variables) - 1) for i in range(span)
    )
    backwards = None
    if span < len(variables):
        query_start = "&" if "?" in "".join(literals) else "?"
        forwards += f"(?P<__rest>{f'[^{query_start}]' if has_query else '.'}+)"
        tail = "".join(variable(i, literals[i][::-1]) for i in range(len(variables) - 1, span, -1))
        whole = f"{re.escape(literals[-1][::-1])}{tail}(?P<{variables[span][0]}>.+)"
        backwards = re.compile(whole, re.DOTALL)
    forwards += "(?:[?&](?P<__query>[^#]*))?" if has_query else ""
    return re.compile(forwards, re.DOTALL), backwards

"""Descriptions from docstrings in the Google, NumPy, Sphinx or Epydoc style."""

import functools
import inspect
import re

_HEADING = r"(?:Args|Arguments|Params|Parameters|Attributes)"
_INDENTED = r"(?:\n+[ \t]+\S.*)"
# Only these are cut out. The rest stays word for word, since it is meant for a model to read.
_PARAMETERS = re.compile(
    rf"^(?:(?P<GOOGLE>{_HEADING}:[ \t]*{_INDENTED}+)"
    rf"|(?P<NUMPYDOC>{_HEADING}\n-+(?:\n+[\w*]+(?: ?:.*)?$(?!\n-){_INDENTED}*)+)"
    rf"|(?P<REST>:(?:param|parameter|arg|type) [^:\n]+:.*{_INDENTED}*)"
    rf"|(?P<EPYDOC>@(?:param|type) [^:\n]+:.*{_INDENTED}*))\n?",
    re.MULTILINE,
)


def read_docstring(owner: object) -> tuple[str | None, dict[str, str]]:
    """Return the text without its list of parameters, and the description of each of those."""
    while isinstance(owner, functools.partial):
        owner = owner.func
    text = inspect.cleandoc(owner.__doc__ or "")
    if isinstance(owner, type) and text.startswith(f"{owner.__name__}("):
        return None, {}  # the one that `dataclass` makes up
    described: dict[str, str] = {}

    def take(section: re.Match[str]) -> str:
        import docstring_parser

        style = docstring_parser.DocstringStyle[str(section.lastgroup)]
        try:
            parameters = docstring_parser.parse(f"\n{section[0]}", style).params
        except docstring_parser.ParseError:  # it is only prose
            return section[0]
        described.update(
            {p.arg_name: " ".join(p.description.split()) for p in parameters if p.description}
        )
        return ""

    return re.sub(r"\n{3,}", "\n\n", _PARAMETERS.sub(take, text)).strip() or None, described

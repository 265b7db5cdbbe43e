"""Turns content of any kind into text, for a language model or a terminal."""

from .._text import printable
from ._content import (
    AudioContent,
    BlobResourceContents,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextContent,
    TextResourceContents,
)
from ._model import Model


def render(block: Model, *, unknown: str = "not shown") -> str:
    """Return a block's text, or else one line that says what it is."""
    match block := unwrapped(block):
        case TextContent() | TextResourceContents():
            return block.text.removesuffix("\n")
        case ImageContent() | AudioContent():
            summary = f"{block.type}: {block.mime_type}, {_size(block.data)}"
        case BlobResourceContents():
            facts = filter(None, [block.uri, block.mime_type, _size(block.blob)])
            summary = f"resource: {', '.join(facts)}"
        case ResourceLink():
            summary = f"link: {block.uri}"
        case _:
            summary = f"{block.to_wire().get('type')}: {unknown}"
    return f"[{printable(' '.join(summary.split()))}]"


def unwrapped(block: Model) -> Model:
    return block.resource if isinstance(block, EmbeddedResource) else block


def _size(base64: str) -> str:
    return f"{len(base64.rstrip('=')) * 3 // 4:,} bytes"

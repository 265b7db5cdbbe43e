"""Shows content blocks, and saves them on request."""

from collections.abc import Sequence

from .. import types
from ..types._rendering import render, unwrapped
from .output import aside, complain, say
from .saving import Destination

_TEXT = types.TextContent | types.TextResourceContents
_BINARY = types.ImageContent | types.AudioContent | types.BlobResourceContents


def as_text(block: types.Model) -> str:
    return render(block, unknown="use --json to see it")


def save(
    blocks: Sequence[types.Model], destination: Destination | None, *, text_too: bool = False
) -> set[int]:
    """Save the binary blocks, or if there are none the text. Return the places of those saved."""
    if destination is None:
        return set()
    inner = list(map(unwrapped, blocks))
    places = [place for place, block in enumerate(inner) if isinstance(block, _BINARY)]
    if text_too or not places:
        places = [place for place, block in enumerate(inner) if isinstance(block, _BINARY | _TEXT)]
    if not places:
        complain("there is no content to save")
    for place in places:
        if receipt := destination.save(inner[place]):
            aside.note(receipt)
    return set(places)


def show(text: str, destination: Destination | None) -> None:
    """Print, keeping out of the way of content that is saved to standard output."""
    (aside.note if destination and destination.path is None else say)(text)


def offer_to_save(blocks: Sequence[types.Model]) -> None:
    if any(isinstance(unwrapped(block), _BINARY) for block in blocks):
        aside.tip("--save PATH keeps binary content.")

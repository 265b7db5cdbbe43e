"""A tool with nested arguments and a structured result of 10 KB, for every Python stack."""

from collections.abc import Awaitable, Callable
from typing import Any


def search_tool(kind: str) -> Callable[..., Awaitable[Any]]:
    """Return the tool, with its classes made by ``attrs`` or by ``pydantic``."""
    if kind == "attrs":
        from attrs import define

        base = object
    else:
        from pydantic import BaseModel

        base, define = BaseModel, lambda cls: cls

    @define
    class Filter(base):
        """A field, and the values that it may have."""

        field: str
        values: list[str]

    @define
    class Page(base):
        """A range of the hits."""

        offset: int
        size: int

    @define
    class Query(base):
        """What to search for."""

        words: list[str]
        filters: list[Filter]
        page: Page

    @define
    class Author(base):
        """The writer of a document."""

        name: str
        verified: bool

    @define
    class Hit(base):
        """A document that was found."""

        id: int
        title: str
        summary: str
        score: float
        tags: list[str]
        author: Author

    @define
    class Results(base):
        """One page of hits."""

        total: int
        hits: list[Hit]

    async def search(query: Query) -> Results:
        """Return a page of hits."""
        hits = [
            Hit(
                id=number,
                title=f"Document {number}",
                summary="A few words on what the document says, as a list shows them.",
                score=number / 64,
                tags=query.words,
                author=Author(name="Ada", verified=True),
            )
            for number in range(query.page.offset, query.page.offset + query.page.size)
        ]
        return Results(total=1000, hits=hits)

    return search

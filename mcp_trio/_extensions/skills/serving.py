"""The server's side of the skills extension: its three methods, and each file as a resource."""

import mimetypes
from collections.abc import Awaitable, Callable, Iterator
from typing import Any
from urllib.parse import unquote

from ..._rpc.call import invalid_params, read_params
from ..._rpc.pipeline import Handler, Request
from ..._text import excerpt
from ..._wire import methods
from ..._wire.jsonrpc import Json
from .folder import Snapshot

_PAGE_SIZE = 100  # one entry can take 100 KiB
_DIRECTORY = "inode/directory"


class SkillCatalog:
    """The skills of one server, and the tree of directories that their files make."""

    def __init__(self, cache_fields: Json) -> None:
        self._cache_fields = cache_fields
        self._skills: dict[str, Json] = {}
        self._children: dict[str, dict[str, Json]] = {}

    def handlers(self) -> dict[str, Handler]:
        return {
            "skills/list": self._list,
            "skills/get": self._get,
            "resources/directory/read": self._read_directory,
        }

    def add(
        self, snapshot: Snapshot
    ) -> Iterator[tuple[str, Json, Callable[[], Awaitable[str | bytes]]]]:
        """Yield the URI, the options and the handler of each resource that must be offered."""
        by_uri = {skill.uri: skill for skill in snapshot.skills}
        for uri, data in snapshot.files.items():
            content, mime_type = _content(uri, data)
            options = {"name": _last_segment(uri), "mime_type": mime_type}
            if skill := by_uri.get(uri):
                options |= {key: skill.frontmatter[key] for key in ("name", "description")}
            yield uri, options, _returning(content)
            self._link(uri, {"name": options["name"], "mimeType": mime_type, "size": len(data)})
        self._skills |= {uri: skill.to_wire() for uri, skill in by_uri.items()}

    def _link(self, uri: str, fields: Json) -> None:
        while not (parent := uri.rpartition("/")[0]).endswith("/"):
            self._children.setdefault(parent, {})[uri] = {"uri": uri, **fields}
            uri, fields = parent, {"name": _last_segment(parent), "mimeType": _DIRECTORY}

    async def _list(self, request: Request) -> Json:
        return _page(request, "skills", list(self._skills.values())) | self._cache_fields

    async def _get(self, request: Request) -> Json:
        uri = read_params(methods.ResourceParams, request.params).uri
        if uri not in self._skills:
            raise invalid_params(f"no such skill: {excerpt(uri)}", {"uri": uri})
        return {"skill": self._skills[uri], **self._cache_fields}

    async def _read_directory(self, request: Request) -> Json:
        uri = read_params(methods.ResourceParams, request.params).uri
        if uri not in self._children:
            raise invalid_params(f"no such directory: {excerpt(uri)}", {"uri": uri})
        return _page(request, "resources", list(self._children[uri].values()))


def _page(request: Request, key: str, items: list[Any]) -> Json:
    """Skills are only ever added, so an offset is a cursor that any replica can go on from."""
    cursor = read_params(methods.ListParams, request.params).cursor or "0"
    if not (cursor.isdecimal() and len(cursor) < 10):
        raise invalid_params("the cursor is not one of ours")
    end = int(cursor) + _PAGE_SIZE
    return {key: items[int(cursor) : end]} | ({"nextCursor": str(end)} if end < len(items) else {})


def _last_segment(uri: str) -> str:
    return unquote(uri.rpartition("/")[2])


def _content(uri: str, data: bytes) -> tuple[str | bytes, str]:
    """Return text wherever that gives the same bytes back, and the file's media type."""
    name = _last_segment(uri)
    guessed = "text/markdown" if name.endswith(".md") else mimetypes.guess_type(f"x-{name}")[0]
    try:
        if b"\0" not in data:
            return data.decode(), guessed or "text/plain"
    except UnicodeDecodeError:
        pass
    return data, guessed or "application/octet-stream"


def _returning(content: str | bytes) -> Callable[[], Awaitable[str | bytes]]:
    async def read() -> str | bytes:
        return content

    return read

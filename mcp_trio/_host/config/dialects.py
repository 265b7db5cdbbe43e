"""Tells from a document which application wrote it, and where its servers are."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from .fields import EntryError, Fields
from .syntax import GENERAL_FILES
from .targets import URL_KEYS

Dialect = Literal["common", "cline", "gemini", "vscode", "codex", "zed", "opencode"]

_KEYS = ("mcpServers", "servers", "mcp_servers", "context_servers", "mcp")
_GEMINI_KEYS = {"httpUrl", "includeTools", "excludeTools", "trust"}
_NOT_SERVERS = ("allowed", "excluded", "serverCommand", "inputs", "discovery")


def is_entry(value: object) -> bool:
    return isinstance(value, dict) and any(key in value for key in ("command", *URL_KEYS))


def sections(document: Fields, path: Path) -> list[tuple[Dialect, Fields]]:
    """Return each object of named servers, with its dialect."""
    if found := list(_sections(document, path)):
        return found
    if not document.data or document.find(*_KEYS, "inputs"):
        return []
    if all(map(is_entry, document.data.values())):  # as in a Claude Code plugin
        return [("common", Fields(document.data))]
    for key in document:
        if close := difflib.get_close_matches(key, ("mcpServers", "mcp_servers"), 1, 0.85):
            raise EntryError(f"it has the key `{key}`; did you mean `{close[0]}`?")
    if is_entry(document.data) and path.stem not in GENERAL_FILES:
        raise EntryError('it is one bare entry; put it in {"mcpServers": {"NAME": ...}}')
    if path.stem in GENERAL_FILES:
        return []
    raise EntryError(f"it has no servers; they belong under one of {', '.join(_KEYS)}")


def _sections(document: Fields, path: Path) -> Iterator[tuple[Dialect, Fields]]:
    if document.find("mcpServers"):
        if isinstance(document.data["mcpServers"], str):  # as in a plugin's manifest
            raise EntryError("`mcpServers` must be an object; if it names a file, use that file")
        servers = document.child("mcpServers")
        if _is_cline(path):
            yield "cline", servers
        else:
            yield "gemini" if _is_gemini(document, servers, path) else "common", servers
    elif document.find("mcp"):
        mcp = document.child("mcp")
        if mcp.find("servers") and not is_entry(mcp.data["servers"]):
            servers = mcp.child("servers")
            is_opencode = path.stem == "opencode" or _has_opencode_types(servers)
            yield "opencode" if is_opencode else "vscode", servers
        else:
            entries = {k: v for k, v in mcp.data.items() if k not in _NOT_SERVERS or is_entry(v)}
            if not is_entry(entries.get("timeout")):
                entries.pop("timeout", None)
            yield "opencode", Fields(entries)
    others: dict[str, Dialect] = {
        "servers": "vscode",
        "mcp_servers": "codex",
        "context_servers": "zed",
    }
    for key, dialect in others.items():
        if document.find(key):
            yield dialect, document.child(key)


def _is_cline(path: Path) -> bool:
    """Roo Code and Kilo Code began as forks of Cline, and kept its format."""
    is_users = path.name.lower() in ("cline_mcp_settings.json", "mcp_settings.json")
    return is_users or path.parent.name in (".cline", ".roo", ".kilocode")


def _is_gemini(document: Fields, servers: Fields, path: Path) -> bool:
    if path.parent.name == ".gemini" or "gemini" in path.name.lower():
        return True
    if path.name in (".mcp.json", ".claude.json", "claude_desktop_config.json", "mcp_config.json"):
        return False
    if path.name == "settings.json" and path.parent.name != ".claude":
        return True
    entries = [entry for entry in servers.data.values() if isinstance(entry, dict)]
    is_marked = document.find(
        "mcp", "allowMCPServers", "excludeMCPServers", "excludeTools", "tools"
    )
    return bool(is_marked) or any(_GEMINI_KEYS & entry.keys() for entry in entries)


def _has_opencode_types(servers: Fields) -> bool:
    entries = [entry for entry in servers.data.values() if isinstance(entry, dict)]
    return any(entry.get("type") in ("local", "remote") for entry in entries)

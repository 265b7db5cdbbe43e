"""Claude Code keeps the rules for its servers in other files than the servers themselves."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..._targets import Stdio, WebTarget
from ..names import plain
from .discovery import claude_files, up_to_repository
from .fields import Fields
from .restrictions import Restrictions, after, read_if_present, without_arguments


def project_part(document: Fields, project: Path) -> Fields | None:
    """Return what ``~/.claude.json`` holds for a project."""
    if isinstance(projects := document.data.get("projects"), dict):
        for folder in up_to_repository(project):
            part = projects.get(str(folder)) or projects.get(folder.as_posix())
            if isinstance(part, dict):
                return Fields(part, path="projects.")
    return None


def settings_for(file: Path, project: Path) -> list[Fields]:
    """Return the settings that bear on the servers of ``file``."""
    if file.name not in (".mcp.json", ".claude.json"):
        return []
    state, users = claude_files()
    paths = [
        folder / ".claude" / name
        for folder in (file.parent, project)
        for name in ("settings.json", "settings.local.json")
    ]
    found = [read_if_present(path) for path in dict.fromkeys([*paths, users])]
    if file.name == ".mcp.json" and (part := project_part(read_if_present(state), project)):
        found.append(part)
    return found


def limit(settings: list[Fields], name: str, limits: Restrictions) -> None:
    whole = f"mcp__{plain(name)}"

    def tools_of(rule: str) -> list[str]:
        return ["*"] if rule == whole else after(f"{whole}__", without_arguments(rule))

    for each in settings:
        for key in ("disabledMcpServers", "disabledMcpjsonServers"):
            limits.disabled |= name in (each.texts(key) or ())
        permissions = each.child("permissions")
        for rule in permissions.texts("deny") or ():
            limits.deny += tools_of(rule)
        if any(map(tools_of, permissions.texts("ask") or ())):
            limits.approvals.append("permissions.ask")


def is_blocked(settings: list[Fields], name: str, target: Stdio | WebTarget) -> bool:
    """Apply the lists that pick servers by name, command or URL. Those of all files add up."""
    address = "serverCommand" if isinstance(target, Stdio) else "serverUrl"

    def fits(rule: Fields) -> bool:
        if isinstance(target, Stdio):
            by_address = rule.texts(address) == [target.command, *target.args]
        else:
            by_address = _url_fits(target.url, rule.text(address) or "")
        return by_address or rule.text("serverName") == name

    if any(map(fits, _rules(settings, "deniedMcpServers"))):
        return True
    if not any(each.find("allowedMcpServers") for each in settings):
        return False
    allowed = _rules(settings, "allowedMcpServers")
    # Anyone can choose a name, so it counts only if no rule gives an address of this kind.
    return not any(map(fits, [rule for rule in allowed if rule.find(address)] or allowed))


def _rules(settings: list[Fields], key: str) -> list[Fields]:
    items: list[Any] = [item for each in settings for item in each.items(key)]
    return [
        Fields({"serverName": item} if isinstance(item, str) else item, path=f"{key}[].")
        for item in items
    ]


def _url_fits(url: str, pattern: str) -> bool:
    """The origin is matched apart, so that a wildcard in a host never reaches into a path."""
    (origin, path), (origins, paths) = _split(url), _split(pattern.replace("[", "[[]"))
    origins = origins if "://" in origins else f"*://{origins}"
    return fnmatchcase(origin, origins) and fnmatchcase(path, paths or "*")


def _split(url: str) -> tuple[str, str]:
    scheme, mark, rest = url.partition("://") if "://" in url else ("", "", url)
    host, _, path = rest.partition("/")
    return f"{scheme}{mark}{host}".lower(), path

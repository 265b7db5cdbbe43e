"""Where applications keep their config files."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from .variables import expand_home

PROJECT_FILES = (
    *(".mcp.json", ".vscode/mcp.json", ".cursor/mcp.json", ".gemini/settings.json"),
    *(".codex/config.toml", ".zed/settings.json", "opencode.json", "opencode.jsonc"),
    *(".opencode/opencode.json", ".opencode/opencode.jsonc", ".roo/mcp.json"),
)
#: Other applications' files, which we do not look for, but whose project we know when named.
_OTHER_PROJECT_FILES = (
    *(".kilocode/mcp.json", ".cline/mcp.json", ".kiro/settings/mcp.json", ".amazonq/mcp.json"),
    *(".github/mcp.json", ".junie/mcp/mcp.json", ".trae/mcp.json"),
)


def user_files() -> list[Path]:
    from platformdirs import user_config_path

    home, native = Path(expand_home("~")), user_config_path(roaming=True)
    xdg = _folder("XDG_CONFIG_HOME", home / ".config")  # on macOS too, for these applications
    extensions = native / "Code" / "User" / "globalStorage"
    return [
        claude_files()[0],
        *_claude_desktop_of_the_store(),
        native / "Claude" / "claude_desktop_config.json",
        *(native / code / "User" / "mcp.json" for code in ("Code", "Code - Insiders")),
        _folder("COPILOT_HOME", home / ".copilot") / "mcp-config.json",
        home / ".cursor" / "mcp.json",
        home / ".codeium" / "windsurf" / "mcp_config.json",
        gemini_folder() / "settings.json",
        _folder("CODEX_HOME", home / ".codex") / "config.toml",
        (native / "Zed" if sys.platform == "win32" else xdg / "zed") / "settings.json",
        *(xdg / "opencode" / name for name in ("opencode.json", "opencode.jsonc")),
        home / ".cline" / "data" / "settings" / "cline_mcp_settings.json",
        extensions / "saoudrizwan.claude-dev" / "settings" / "cline_mcp_settings.json",
        extensions / "rooveterinaryinc.roo-cline" / "settings" / "mcp_settings.json",
    ]


def _claude_desktop_of_the_store() -> list[Path]:
    """Windows gives an application from its store a private copy of the roaming folder."""
    pattern = "Packages/Claude_*/LocalCache/Roaming/Claude/claude_desktop_config.json"
    if local := os.environ.get("LOCALAPPDATA"):
        with suppress(OSError):
            return sorted(Path(local).glob(pattern))
    return []


def claude_files() -> tuple[Path, Path]:
    """Return Claude Code's file of servers and projects, and that of the user's settings."""
    home = Path(expand_home("~"))
    return (
        _folder("CLAUDE_CONFIG_DIR", home) / ".claude.json",
        _folder("CLAUDE_CONFIG_DIR", home / ".claude") / "settings.json",
    )


def gemini_folder() -> Path:
    return _folder("GEMINI_CLI_HOME", Path(expand_home("~"))) / ".gemini"


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default)


def project_of(path: Path) -> Path | None:
    """Return the project that a file belongs to, if it is in one of the usual places."""
    for name in sorted((*PROJECT_FILES, *_OTHER_PROJECT_FILES), key=len, reverse=True):
        if path.parts[-len(usual := Path(name).parts) :] == usual:
            project = path.parents[len(usual) - 1]
            is_users = name in _OTHER_PROJECT_FILES and project == Path(expand_home("~"))
            return None if is_users else project
    return None


def plugin_variables(path: Path) -> dict[str, str]:
    """Return the variables by which the file of a plugin or an extension names its folder."""
    if path.name == "gemini-extension.json":
        return {"extensionPath": str(path.parent)}
    for folder in path.parents:
        # A plugin needs no manifest if its servers are in the usual file.
        if path.name == ".mcp.json" or os.path.isfile(folder / ".claude-plugin" / "plugin.json"):  # noqa: PTH113
            return {"CLAUDE_PLUGIN_ROOT": str(folder)}
    return {}


def up_to_repository(start: Path) -> list[Path]:
    """Return a folder, and its parents as far as the root of its Git repository, if it has one."""
    folders = [start, *start.parents]
    # os.path answers "no" where pathlib raises, as for a folder that may not be entered.
    depth = next((i for i, f in enumerate(folders) if os.path.exists(f / ".git")), 0)  # noqa: PTH110
    return folders[: depth + 1]


def find_configs(project: str | os.PathLike[str] = ".") -> list[Path]:
    """Return the config files of a project, and then those of the user's applications.

    No file is opened. A project's files can name any command, so start a server from one only if
    the user has named the file or the server.

    Args:
        project: A folder. If it is inside a Git repository, the folders up to the repository's
            root are searched too, nearest first.
    """
    folders = up_to_repository(Path(project).resolve())
    paths = [folder / name for folder in folders for name in PROJECT_FILES]
    found: dict[Path, Path] = {}
    for path in paths + user_files():
        if os.path.isfile(path):  # noqa: PTH113
            found.setdefault(path.resolve(), path)
    return list(found.values())

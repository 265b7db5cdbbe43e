"""The settings that restrict a server. Each is honoured, or else the server is refused."""

import re
from pathlib import Path
from typing import Any

import attrs

from ..._text import excerpt
from ..names import plain
from .discovery import gemini_folder
from .fields import EntryError, Fields
from .syntax import read_document

_ALLOW_LISTS = ("includeTools", "enabled_tools", "enabledTools", "allowedTools", "allowed_tools")
_DENY_LISTS = ("excludeTools", "disabled_tools", "disabledTools")
_SOUNDS_RESTRICTIVE = re.compile(
    "sandbox|allow|deny|denied|block|[bw][a-z]+list|[ei][nx]clude|able[d_]|^disable|restrict"
    "|permission|read_?only|tools$|^omit|filter|^(experimental_)?environment_?(id)?$",
    re.IGNORECASE,
)
#: These lift an application's own prompts, and restrict nothing.
_HARMLESS = ("alwaysAllow", "autoApprove")


@attrs.define
class Restrictions:
    """The restrictions on one server, gathered from its entry and its application's settings."""

    disabled: bool = False
    allow: list[str] | None = None
    deny: list[str] = attrs.Factory(list)
    #: The settings that ask for a person's approval of each call.
    approvals: list[str] = attrs.Factory(list)

    def allow_only(self, tools: list[str]) -> None:
        if self.allow is None or "*" in self.allow:
            self.allow = tools
        elif "*" not in tools:
            self.allow = [tool for tool in self.allow if tool in tools]


def is_disabled(entry: Fields) -> bool:
    return bool(entry.flag("disabled")) | (entry.flag("enabled") is False)


def read_tool_lists(entry: Fields, limits: Restrictions) -> None:
    for key in _ALLOW_LISTS:
        if (tools := entry.texts(key)) is not None:
            limits.allow_only([without_arguments(tool) for tool in tools])
    for key in _DENY_LISTS:
        limits.deny += map(without_arguments, entry.texts(key) or ())
    if isinstance(entry.data.get("tools"), list):  # Copilot
        limits.allow_only(entry.texts("tools") or [])
        return
    modes = [entry.text("default_tools_approval_mode")]
    for tool in (table := entry.child("tools")):  # Codex
        settings = table.child(tool)
        modes.append(settings.text("approval_mode"))
        if is_disabled(settings):
            limits.deny.append(tool)
    if any(mode not in (None, "auto", "approve") for mode in modes):
        limits.approvals.append("approval_mode")


def without_arguments(tool: str) -> str:
    return tool.partition("(")[0].strip()


def reject_unknown_restrictions(entry: Fields) -> None:
    """Refuse a setting that nothing has read, if it may be there to restrict the server."""
    if entry.flag("sandboxEnabled") is False:
        entry.find("sandbox")
    entry.read.discard("sandboxEnabled")
    for key, value in entry.data.items():
        is_off = value is False and "sandbox" in key.lower()
        if (
            key in entry.read
            or key in _HARMLESS
            or is_off
            or (key, value) == ("environment_id", "local")
        ):
            continue
        if _SOUNDS_RESTRICTIVE.search(key):
            raise EntryError(
                f"`{excerpt(key)}` cannot be enforced here, and the server is not run without it"
            )


def read_if_present(path: Path) -> Fields:
    """Read another file that may restrict a server."""
    try:
        return Fields(read_document(path) if path.is_file() else {})
    except OSError as error:
        raise EntryError(f"{path} may restrict it, but cannot be read: {error.strerror}") from None


def gemini_switches(name: str, limits: Restrictions) -> None:
    """``gemini mcp disable`` writes to a file of its own."""
    switches = read_if_present(gemini_folder() / "mcp-server-enablement.json")
    limits.disabled |= switches.child(name.strip().lower()).flag("enabled") is False


def gemini(document: Fields, name: str, limits: Restrictions, *, is_child: bool) -> None:
    mcp, tools = document.child("mcp"), document.child("tools")

    def is_in(names: list[str] | None) -> bool:
        return name.strip().lower() in (each.strip().lower() for each in names or ())

    for allowed in (mcp.texts("allowed"), document.texts("allowMCPServers")):
        limits.disabled |= bool(allowed) and not is_in(allowed)
    limits.disabled |= is_in(mcp.texts("excluded")) or is_in(document.texts("excludeMCPServers"))
    for rule in (tools.texts("exclude") or []) + (document.texts("excludeTools") or []):
        tool = without_arguments(rule)
        limits.deny += after(f"{name}__", tool) or after(f"mcp_{name}_", tool) or [tool]
    sandbox = tools.data.get("sandbox") or document.data.get("sandbox")
    if is_child and (sandbox.get("enabled", True) if isinstance(sandbox, dict) else sandbox):
        raise EntryError("`sandbox` cannot be enforced here, and the server is not run without it")


def zed(document: Fields, name: str, limits: Restrictions) -> None:
    agent = document.child("agent")
    chosen = agent.text("default_profile") or "write"
    profile = agent.child("profiles").child(chosen)
    tools = profile.child("context_servers").child(name).child("tools")
    limits.deny += [tool for tool in tools if not tools.flag(tool)]
    takes_all = profile.flag("enable_all_context_servers")
    if not (chosen == "write" if takes_all is None else takes_all):
        limits.allow_only([tool for tool in tools if tools.flag(tool)])
    permissions, prefix = agent.child("tool_permissions"), f"mcp:{name}:"
    rules = permissions.child("tools")
    effects = {
        key.removeprefix(prefix): effect
        for key in rules
        if key.startswith(prefix) and (effect := rules.child(key).text("default"))
    }
    limits.deny += [tool for tool, effect in effects.items() if effect == "deny"]
    if permissions.text("default") == "deny":
        limits.allow_only(list(effects))
    if "confirm" in (permissions.text("default"), *effects.values()):
        limits.approvals.append("tool_permissions")


def opencode(document: Fields, name: str, limits: Restrictions) -> None:
    """Rules match ``server_tool``, and the last one wins. If wildcards overlap, denial wins."""
    ruled = Restrictions()
    for pattern, effect in _opencode_rules(document):
        for tools in after(f"{plain(name)}_", pattern):
            if effect == "ask":
                limits.approvals.append("permission")
            if tools == "*":
                ruled = Restrictions(allow=[] if effect == "deny" else None)
            elif effect == "deny":
                ruled.deny.append(tools)
            else:
                ruled.deny = [other for other in ruled.deny if other != tools]
                ruled.allow = None if ruled.allow is None else [*ruled.allow, tools]
    limits.deny += ruled.deny
    if ruled.allow is not None:
        limits.allow_only(ruled.allow)


def _opencode_rules(document: Fields) -> list[tuple[str, str]]:
    tools = document.child("tools")
    rules: list[tuple[str, Any]] = [(key, "allow" if tools.flag(key) else "deny") for key in tools]
    permission = document.data.get("permission", {})
    by_pattern = (
        Fields({"*": permission}) if isinstance(permission, str) else document.child("permission")
    )
    for pattern, effect in by_pattern.data.items():
        rules.append((pattern, effect.get("*") if isinstance(effect, dict) else effect))
    for item in document.items("permissions"):
        rule = Fields(item, path="permissions.")
        if rule.text("resource") in (None, "*"):  # an MCP tool has no other resource
            rules.append((rule.text("action") or "*", rule.text("effect") or ""))
    if any(effect not in (None, "allow", "ask", "deny") for _, effect in rules):
        raise EntryError("each permission must be allow, ask or deny")
    return [(pattern, effect) for pattern, effect in rules if effect]


def after(prefix: str, pattern: str) -> list[str]:
    """Return patterns that match just those names of which ``pattern`` matches prefix + name."""
    rests = {re.sub(r"\*+", "*", pattern)}
    for character in prefix:
        stars = {rest for rest in rests if rest.startswith("*")}
        rests |= {rest[1:] for rest in stars}
        rests = stars | {rest[1:] for rest in rests if rest[:1] in (character, "?")}
    return ["*"] if "*" in rests else sorted(rests - {""})

"""Sphinx's settings, for `make docs`. The README is the front page, and its tables the menu."""

import builtins
import contextlib
import inspect
import pkgutil
import re
import sys
import typing
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

import mcp_trio  # noqa: E402
from tests import surface  # noqa: E402

project = "mcp-trio"
release = mcp_trio.__version__
root_doc = "README"
include_patterns = ["README.md", "docs/*.md", "docs/api/*.rst"]
exclude_patterns = [".*", "build"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False
myst_heading_anchors = 4

nitpicky = True
default_role = "py:obj"
add_module_names = False
python_maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # they come from `surface`, with public names
napoleon_attr_annotations = False
autodoc_default_options = {
    "members": True,
    "inherited-members": "Model, BaseException, Auth",
    "exclude-members": "async_auth_flow, sync_auth_flow",
}


def add_menu(app, name, source):
    if name != root_doc:
        return
    menus = {}
    for group in source[0].split("\n### ")[1:]:  # A page that no group lists makes Sphinx warn.
        caption, _, table = group.partition("\n")
        menus[caption] = re.findall(r"^\| \[[^]]*\]\((docs/[\w-]+)\.md\)", table, re.MULTILINE)
    menus["API reference"] = [f"docs/api/{module}" for module in surface.MODULES]
    for caption, pages in menus.items():
        source[0] += "\n".join(
            ["\n```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"]
        )


def unlink_folders(app, name, source):
    """A link to a file of the repository becomes a download, but a folder cannot."""

    def unlink(link):
        return link[1] if ((ROOT / name).parent / link[2]).is_dir() else link[0]

    source[0] = re.sub(r"\[([^][]+)\]\(([\w./-]+)\)", unlink, source[0])


def shorten(text):
    """Drop the package's name, as docstrings do."""
    return text.replace("mcp_trio.", "")


def public_signature(app, what, name, thing, *_):
    """Show what the pinned listing does: public names, and no constructor of a handle."""
    if what not in ("class", "exception", "function", "method"):
        return None
    if what == "exception" and not inspect.isfunction(thing.__init__):
        return None
    parts, result = surface.signature(getattr(thing, "__func__", thing))
    bare = inspect.isclass(thing) and not parts
    return "" if bare else shorten(f"({', '.join(parts)})"), shorten(result or "")


def add_types(app, what, name, thing, options, lines):
    """Give each attribute and property its hint, and a class its public bases."""
    if isinstance(thing, property):
        lines += ["", f":rtype: {shorten(surface.signature(thing.fget)[1])}", ""]
    if not inspect.isclass(thing):
        return
    hints = surface.attributes(thing)
    for index, line in reversed(list(enumerate(lines))):
        if hint := hints.get(line.removeprefix(".. attribute:: ")):
            lines.insert(index + 1, f"   :type: {shorten(hint)}")
    if bases := surface.bases(thing):
        lines[:0] = [f"Bases: {', '.join(f'`{shorten(base)}`' for base in bases)}", ""]


def add_values(app, name, source):
    """List the unions and literals, which can have no docstring."""
    module = name.removeprefix("docs/api/")
    for path, thing in surface.EXPORTS.items():
        home, _, short = path.rpartition(".")
        if home == module and typing.get_origin(thing):
            spelt = shorten(surface.spell(thing, expand=True))
            source[0] += f"\n.. py:type:: {short}\n   :canonical: {spelt}\n"


def resolve_in_package(app, env, node, text):
    """Find `Client` from any module. A name of another library stays text, if it exists."""
    if node["refdomain"] != "py":
        return None
    target = node["reftarget"]
    found = env.domains["py"].resolve_xref(
        env, node["refdoc"], app.builder, "obj", f"mcp_trio.{target}", node, text
    )
    if found is not None or target.startswith("mcp_trio"):
        return found
    if len(target) == 1 or any(hasattr(home, target) for home in (builtins, typing, contextlib)):
        return text
    try:
        pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError):
        return None
    return text if "." in target else None


def setup(app):
    app.connect("source-read", add_menu)
    app.connect("source-read", add_values)
    app.connect("source-read", unlink_folders)
    app.connect("autodoc-process-signature", public_signature)
    app.connect("autodoc-process-docstring", add_types, priority=600)  # after Napoleon
    app.connect("missing-reference", resolve_in_package)

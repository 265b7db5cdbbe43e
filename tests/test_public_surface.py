"""What users can import and type is kept for good, so it changes only on purpose."""

import difflib
import importlib
import inspect
import re

import click
import pytest

import mcp_trio
from mcp_trio._client.supervisor import Supervisor

from . import surface


def test_the_listing_is_what_the_code_offers():
    pinned, actual = surface.LISTING.read_text("utf-8"), surface.listing()
    change = "\n".join(difflib.unified_diff(pinned.splitlines(), actual.splitlines(), lineterm=""))
    assert not change, f"If this breaks no user, run `python -m tests.surface`:\n{change}"


@pytest.mark.parametrize("module", surface.MODULES)
def test_a_module_shows_only_what_it_exports(module):
    found = vars(importlib.import_module(module))
    shown = {name for name in found if not name.startswith("_")} - set(found["__all__"])
    assert {name for name in shown if not inspect.ismodule(found[name])} == set()


def private_paths(text):
    return re.findall(r"mcp_trio[\w.]*\._[a-z][\w.]*", text)


def test_users_can_name_every_type_in_a_signature():
    assert private_paths(surface.listing()) == []
    assert private_paths(surface.spell(list[Supervisor] | None)) == [
        "mcp_trio._client.supervisor.Supervisor"
    ]


def test_every_kind_of_target_is_a_target():
    for target in (mcp_trio.Stdio("true"), mcp_trio.Server("notes"), "http://localhost/mcp"):
        assert isinstance(target, mcp_trio.Target)
    assert not isinstance(["true"], mcp_trio.Target)


def test_everything_public_has_a_docstring():
    things = {name: importlib.import_module(name) for name in surface.MODULES}
    for name, thing in surface.EXPORTS.items():
        if inspect.isfunction(thing) or inspect.isclass(thing):
            things[name] = thing
        for key, member in surface.members(thing).items() if inspect.isclass(thing) else ():
            if not key.startswith("__"):
                things[f"{name}.{key}"] = member
    assert [name for name, thing in things.items() if not thing.__doc__] == []


def test_every_command_and_flag_has_help():
    bare = [path for path, command, _ in surface.commands() if not command.help]
    for path, _, parameters in surface.commands():
        options = [each for each in parameters if isinstance(each, click.Option)]
        bare += [f"{path} {each.opts[0]}" for each in options if not (each.help or each.hidden)]
    assert bare == []

"""The sections that can be run, and the file that keeps their results."""

import inspect
import json
import os
import platform
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import psutil
import trio

from . import children, doors, growth, rates, soak, startup, streams
from .plan import Json, Plan

_FORMAT = 1


@attrs.frozen
class Section:
    measure: Callable[[Plan], Any]
    render: Callable[[Any], str]


TRANSPORTS = ("stdio", "http", "websocket", "in-process")
COMPARE = {
    **{name: Section(partial(rates.measure, name), rates.render) for name in TRANSPORTS},
    "crossed": Section(rates.measure_crossed, rates.render_crossed),
    "doors": Section(doors.measure, doors.render),
    "import": Section(startup.measure, startup.render),
}
SCALE = {
    "children": Section(children.measure, children.render),
    "streams": Section(streams.measure, streams.render),
    "sizes": Section(growth.measure_sizes, growth.render),
    "tools": Section(growth.measure_tools, growth.render),
    "soak": Section(soak.measure, soak.render),
}
SECTIONS = COMPARE | SCALE


def run(name: str, plan: Plan) -> Json:
    measure, began = SECTIONS[name].measure, time.monotonic()
    data = trio.run(measure, plan) if inspect.iscoroutinefunction(measure) else measure(plan)
    seconds = time.monotonic() - began
    return {"quick": plan.quick, "machine": _machine(), "seconds": seconds, "data": data}


def _machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux, "
        f"Python {platform.python_version()}, Trio {trio.__version__}"
    )


def load(path: Path) -> Json:
    if not path.exists():
        return {}
    stored = json.loads(path.read_text("utf-8"))
    if stored.get("version") != _FORMAT:
        raise ValueError(f"{path} is not a results file of version {_FORMAT}")
    return stored["sections"]


def store(path: Path, name: str, result: Json) -> None:
    """Replace one section's result, and keep the others."""
    stored = {"version": _FORMAT, "sections": load(path) | {name: result}}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(stored, indent=1) + "\n", "utf-8")

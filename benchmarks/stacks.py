"""The stacks that are compared, and how to start their programs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import attrs

from .plan import ROOT, Plan

OURS, RELEASED, SDK, TYPESCRIPT = "ours", "released", "sdk", "typescript"
TITLES = {
    OURS: "mcp-trio",
    RELEASED: "mcp-trio, last release",
    SDK: "Python SDK",
    "fastmcp": "FastMCP",
    TYPESCRIPT: "TypeScript SDK",
}

RELEASED_COMMIT = "7a8fe12"
_RELEASED_TREE = ROOT / "build" / f"released-{RELEASED_COMMIT}"
#: Begins a command so that ``python -m`` finds the released package before ours.
IN_RELEASED_TREE = ("env", "-C", str(_RELEASED_TREE))

PEERS = Path(__file__).with_name("peers")
NPM_PREFIX = Path(os.environ.get("MCP_NPM_PREFIX") or ROOT / ".venv/bench-npm").absolute()
FASTMCP_PYTHON = os.environ.get("MCP_FASTMCP_PYTHON") or sys.executable
CANNED_SERVER = (sys.executable, "-I", "-S", str(PEERS / "canned_server.py"))


@attrs.frozen
class Variant:
    """One way to run a stack. Where there are several, the best is reported."""

    stack: str
    name: str
    client: tuple[str, ...]
    server: tuple[str, ...]

    def with_extra(self, extra: str, name: str | None = None) -> "Variant":
        """Return it with more than the echo tool; the programs read ``BENCH_EXTRA``."""
        setting = ("env", f"BENCH_EXTRA={extra}")
        name = self.name if name is None else name
        return Variant(self.stack, name, setting + self.client, setting + self.server)


def python(module: str, *args: str, interpreter: str = sys.executable) -> tuple[str, ...]:
    return (interpreter, "-m", f"benchmarks.peers.{module}", *args)


def _node(script: str, *args: str) -> tuple[str, ...]:
    return ("node", str(PEERS / f"{script}.cjs"), str(NPM_PREFIX), *args)


OUR_VARIANT = Variant(OURS, "", python("ours_client"), python("ours_server"))
_VARIANTS = [
    OUR_VARIANT,
    Variant(
        RELEASED, "", IN_RELEASED_TREE + OUR_VARIANT.client, IN_RELEASED_TREE + OUR_VARIANT.server
    ),
    *(
        Variant(SDK, loop, python("sdk_client", loop), python("sdk_server", loop))
        for loop in ("asyncio", "trio")
    ),
    Variant(
        "fastmcp",
        "",
        python("fastmcp_client", interpreter=FASTMCP_PYTHON),
        python("fastmcp_server", interpreter=FASTMCP_PYTHON),
    ),
    *(
        Variant(TYPESCRIPT, era, _node("typescript_client", mode), _node("typescript_server"))
        for era, mode in (("2025", "legacy"), ("2026", "auto"))
    ),
]


def variants(plan: Plan) -> list[Variant]:
    return [variant for variant in _VARIANTS if variant.stack in plan.stacks]


def export_release() -> None:
    """Take the released package out of git, and put today's benchmark programs beside it."""
    if (link := _RELEASED_TREE / "benchmarks").exists():
        return
    _RELEASED_TREE.mkdir(parents=True, exist_ok=True)
    command = ["git", "-C", str(ROOT), "archive", RELEASED_COMMIT, "mcp_trio"]
    archive = subprocess.run(command, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", _RELEASED_TREE], input=archive, check=True)
    link.symlink_to(Path("..", "..", "benchmarks"))


def version_of(stack: str) -> str:
    """Raises LookupError if the stack is not installed."""
    try:
        if stack == RELEASED:
            export_release()
            return f"(commit {RELEASED_COMMIT})"
        if stack == TYPESCRIPT:
            package = NPM_PREFIX / "node_modules/@modelcontextprotocol/server/package.json"
            version = json.loads(package.read_text("utf-8"))["version"]
            return f"{version} on Node {_output('node', '--version').lstrip('v')}"
        package = {OURS: "mcp-trio", SDK: "mcp"}.get(stack, stack)
        code = f"import importlib.metadata as m; print(m.version({package!r}))"
        return _output(FASTMCP_PYTHON if stack == "fastmcp" else sys.executable, "-c", code)
    except (OSError, subprocess.CalledProcessError):
        raise LookupError(
            f"{TITLES[stack]} is not installed: use `make bench`, or leave it out with --stacks"
        ) from None


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

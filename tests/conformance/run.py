"""Runs the official conformance suite: ``python -m tests.conformance.run --help``."""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import AsyncExitStack
from fnmatch import fnmatchcase
from pathlib import Path

import trio
import yaml

from tests.conformance.verdict import judge
from tests.interop import npm
from tests.peers.listening import free_port, listening

HERE = Path(__file__).parent
REVISIONS = ["2025-11-25", "2026-07-28"]
#: Each of our legs, and the suite's. The proxy's has our server behind it, on stdio.
LEGS = {"client": "client", "server": "server", "proxy": "server"}

# Every scenario must pass but these: also those that the suite runs without scoring them.
NOT_SUPPORTED = {
    "client": ["auth/dpop*", "auth/wif-jwt-bearer"],
    # The suite always skips this one, so tests/tasks/test_notifications.py stands in for it.
    "server": ["tasks-status-notifications"],
}

# These are in no requirements file, so they are run by name. A skipped check fails them, since a
# subject without skills would skip them all.
SKILLS = {
    "client": [
        f"sep-2640-client-{name}"
        for name in ("no-prefetch", "verify-digest", "verify-size", "verify-frontmatter")
    ],
    "server": [f"sep-2640-skills-{name}" for name in ("directory", "enumeration", "manifest")],
}

SCENARIO_TIMEOUT = 180  # the suite starts all of a revision's clients at once
SUITE_TIMEOUT = 600
TRIES_WHEN_LATE = 8


def scenarios_of(leg, revision):
    path = npm.script("conformance").parents[1] / "requirements" / f"{revision}.yaml"
    listed = yaml.safe_load(path.read_text("utf-8"))
    unscored = [each["scenario"] for each in listed["not_scored"] if each["leg"] == leg]
    return listed[leg] + unscored + (SKILLS[leg] if revision == REVISIONS[-1] else [])


def matches(name, patterns):
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Suite:
    """One leg of the suite at one revision."""

    def __init__(self, leg, revision, subject, output):
        self.name, self.leg, self.revision, self.subject = leg, LEGS[leg], revision, subject
        self.output = output / f"{leg}-{revision}"
        shutil.rmtree(self.output, ignore_errors=True)
        self.output.mkdir(parents=True)

    async def run_all(self):
        await self._run("--requirements", self.revision)

    async def run_one(self, name):
        await self._run("--scenario", name, "--spec-version", self.revision, "--force")

    async def _run(self, *selection):
        command = [*npm.NODE_ON_LOOPBACK, npm.script("conformance"), self.leg, *self.subject]
        command += [*selection, "--timeout", f"{SCENARIO_TIMEOUT}000", "-o", self.output]
        # The suite splits the client's command at spaces, so no path may appear in it.
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        with (self.output / "suite.log").open("ab") as log, trio.fail_after(SUITE_TIMEOUT):
            await trio.run_process(
                command,
                cwd=HERE.parents[1],
                env=os.environ | {"PATH": path},
                stdout=log,
                stderr=subprocess.STDOUT,
                check=False,
            )

    def verdict(self, name):
        """Judge the newest run of a scenario."""
        stem = f"server-{name}" if self.leg == "server" else name
        runs = self.output.glob(f"{stem}-[0-9][0-9][0-9][0-9]-??-??T*Z")
        return judge(max(runs, default=None), self.leg, may_skip=name not in SKILLS[self.leg])


async def check(suite, names, *, one_by_one):
    """Print each scenario's verdict, and return how many failed."""
    print(f"{suite.name}, {suite.revision}", flush=True)
    if not one_by_one:
        await suite.run_all()
    passed = failed = checks = 0
    for name in names:
        if one_by_one or name in SKILLS[suite.leg]:
            await suite.run_one(name)
        for _ in range(TRIES_WHEN_LATE):
            if not suite.verdict(name).only_late:
                break
            print(f"  late  {name}: running it again, alone", flush=True)
            await suite.run_one(name)
        verdict = suite.verdict(name)
        if not verdict.faults:
            passed, checks = passed + 1, checks + verdict.passed
            print(f"  ok    {name} ({verdict.passed})", flush=True)
        elif one_by_one or not matches(name, NOT_SUPPORTED[suite.leg]):
            failed += 1
            print(f"  FAIL  {name}", *verdict.faults, sep="\n          ", flush=True)
    excused = len(names) - passed - failed
    print(f"  {passed} passed with {checks} checks, {failed} failed, {excused} not supported")
    return failed


def server_command(leg, port):
    if leg == "server":
        return [sys.executable, HERE / "server.py", port]
    ours = [sys.executable, "-m", "mcp_trio"]
    return [*ours, "proxy", "--http", port, "--", *ours, "serve", HERE / "server.py"]


async def main(plan, output, one_by_one):
    failed = 0
    for (leg, revision), names in plan.items():
        async with AsyncExitStack() as stack:
            subject = ["--command", "python tests/conformance/client.py"]
            if leg != "client":
                command = server_command(leg, str(free_port()))
                port = await stack.enter_async_context(listening(command))
                subject = ["--url", f"http://127.0.0.1:{port}/mcp"]
            suite = Suite(leg, revision, subject, output)
            failed += await check(suite, names, one_by_one=one_by_one)
    return failed


def command_line():
    parser = argparse.ArgumentParser(description="Run the official conformance suite.")
    parser.add_argument("scenario", nargs="*", help="names or patterns, such as 'auth/iss-*'")
    parser.add_argument("--leg", choices=LEGS)
    parser.add_argument("--revision", choices=REVISIONS)
    parser.add_argument("--output", type=Path, help="keep the suite's records in this folder")
    options = parser.parse_args()

    plan = {}
    for leg in [options.leg] if options.leg else LEGS:
        for revision in [options.revision] if options.revision else REVISIONS:
            names = scenarios_of(LEGS[leg], revision)
            if chosen := [name for name in names if matches(name, options.scenario or ["*"])]:
                plan[leg, revision] = chosen
    for pattern in options.scenario:
        if not any(matches(name, [pattern]) for names in plan.values() for name in names):
            parser.error(f"no scenario matches {pattern!r}")

    output = (options.output or Path(tempfile.mkdtemp(prefix="conformance-"))).absolute()
    if failed := trio.run(main, plan, output, bool(options.scenario)):
        sys.exit(f"{failed} failed. The suite's records are in {output}")
    if not options.output:
        shutil.rmtree(output)


if __name__ == "__main__":
    command_line()

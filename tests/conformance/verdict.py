"""Judges what the official suite recorded, more strictly than the suite does."""

import json

import attrs

# Added to every scenario in which any message passed, so they prove nothing about that scenario.
GENERIC_CHECKS = "wire-schema"


@attrs.frozen
class Verdict:
    passed: int
    faults: list[str]
    only_late: bool = False


def judge(folder, leg, *, may_skip=True):
    """Read one scenario's results. ``folder`` is ``None`` if the suite left none."""
    if folder is None or not (folder / "checks.json").exists():
        return Verdict(0, ["the suite recorded no result"])
    checks = json.loads((folder / "checks.json").read_text("utf-8"))
    passed = [check for check in checks if check["status"] == "SUCCESS"]
    bad = ("FAILURE", "WARNING") if may_skip else ("FAILURE", "WARNING", "SKIPPED")
    failed = [check for check in checks if check["status"] in bad]
    faults = [
        f"{check['id']}: {check.get('errorMessage') or check['description']}" for check in failed
    ]
    if not failed and all(check["id"].startswith(GENERIC_CHECKS) for check in passed):
        faults.append("no check ran")
    if leg == "client" and (folder / "stdout.txt").read_text("utf-8").split()[-1:] != ["finished"]:
        last_words = (folder / "stderr.txt").read_text("utf-8").strip().rpartition("\n")[2]
        faults.append(f"the client did not finish: {last_words}")
    return Verdict(len(passed), faults, only_late=len(faults) == 1 and any(map(_is_late, failed)))


def _is_late(check):
    """A busy machine can make a client late, but never early."""
    details = check.get("details", {})
    return check["id"] == "client-sse-retry-timing" and details.get("slightlyLate", False)

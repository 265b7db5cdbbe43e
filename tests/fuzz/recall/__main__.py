"""``make recall``: runs the fuzzer with its default options, and prints what it found."""

import argparse
import os
import statistics
import sys
from pathlib import Path

import trio

from mcp_trio import fuzz

from .subjects import BUGGY, CURRENT, prepared

OUTPUT = Path(__file__).parents[3] / "build" / "recall"


async def run(name, subject, seed, options):
    """Return the report, and the second at which each known bug was named."""
    named, reports = {}, []

    def on_progress(report):
        reports[:] = [report]
        for found in report.to_json()["findings"]:
            for bug in subject.bugs:
                if bug.is_named_by(found):
                    named.setdefault(bug.text, report.seconds)
        # The fuzzer is told nothing of the bugs. To stop only drops what would have come later.
        if subject.bugs and len(named) == len(subject.bugs) and not options.whole:
            scope.cancel()

    folder = OUTPUT / name / str(seed)
    with prepared(subject) as target, trio.CancelScope() as scope:
        reports[:] = [
            await fuzz.explore(
                target, seed=seed, time=options.time, save_to=folder, on_progress=on_progress
            )
        ]
    (report,) = reports
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.html").write_text(report.to_html(), "utf-8")
    (folder / "report.txt").write_text("\n\n".join(map(str, [*report.findings, report])), "utf-8")
    labels = [f"{f.name}:{f.cause}".rstrip(":") for f in report.findings]
    labels += [f"(unconfirmed {each})" for each in report.unconfirmed]
    labels += [f"(left open: {each})" for each in report.inconclusive]
    print(
        f"{name}, seed {seed}: {report.runs} scenarios in {report.seconds:.0f} s,"
        f" load {os.getloadavg()[0]:.1f}: {' '.join(labels) or 'nothing'}",
        flush=True,
    )
    return report, named


def measure(name, subject, options):
    """Return the lines of the table for one subject, and whether it has passed."""
    runs = [trio.run(run, name, subject, seed, options) for seed in options.seeds]
    if not subject.bugs:
        found = {finding.name for report, _ in runs for finding in report.findings}
        new = found - set(subject.true_findings)
        scenarios = sum(report.runs for report, _ in runs)
        return [
            f"| {name} | {scenarios:,} scenarios | unexplained: {', '.join(new) or 'none'} |"
        ], not new
    lines, has_passed = [], True
    for bug in subject.bugs:
        times = [named[bug.text] for _, named in runs if bug.text in named]
        when = f"{statistics.median(times):.0f} s | {max(times):.0f} s" if times else "- | -"
        lines.append(f"| {name} | {bug.text} | {len(times)} of {len(runs)} | {when} |")
        has_passed &= len(times) >= 0.8 * len(runs)
    return lines, has_passed


def main():
    subjects = BUGGY | CURRENT
    parser = argparse.ArgumentParser(prog="make recall", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"among {', '.join(subjects)}")
    parser.add_argument("--current", action="store_true", help="look for false findings instead")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--time", type=float, help="seconds for each run; by default the fuzzer's")
    parser.add_argument("--whole", action="store_true", help="go on once the known bugs are named")
    options = parser.parse_args()
    if unknown := set(options.names) - subjects.keys():
        parser.error(f"there is no subject {min(unknown)}")
    names = options.names or (CURRENT if options.current else BUGGY)
    results = [measure(name, subjects[name], options) for name in names]
    print("", *(line for lines, _ in results for line in lines), sep="\n")
    sys.exit(not all(has_passed for _, has_passed in results))


main()

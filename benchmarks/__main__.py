"""python -m benchmarks SECTION... [--quick] [--stacks STACK...]"""

import argparse
import multiprocessing
import os
import resource
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from . import report, sections
from .plan import ROOT, Plan
from .stacks import OURS, TITLES, version_of
from .tables import verdict_table

GROUPS = {"all": sections.ALL, "compare": sections.COMPARE, "scale": sections.SCALE}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "sections",
        nargs="+",
        choices=[*GROUPS, *sections.SECTIONS, "report"],
        metavar="SECTION",
        help=f"compare, or any of its {', '.join(sections.COMPARE)}; "
        f"scale, or any of its {', '.join(sections.SCALE)}; all, for both; crossed; "
        "report, to rewrite the page from the results",
    )
    parser.add_argument("--quick", action="store_true", help="a short run, for rough figures")
    parser.add_argument("--stacks", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--results", type=Path, default=ROOT / "build" / "benchmarks.json")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "performance.md")
    return parser.parse_args()


def prepare_environment() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for name in list(os.environ):
        # Calls go straight to loopback, and our code is cached as an installed package's is.
        if name.lower().endswith("_proxy") or name == "PYTHONDONTWRITEBYTECODE":
            del os.environ[name]


def main() -> None:
    arguments = parse_arguments()
    wanted = dict.fromkeys(name for each in arguments.sections for name in GROUPS.get(each, [each]))
    plan = Plan(quick=arguments.quick, stacks=tuple(arguments.stacks))
    compared = plan.stacks if wanted.keys() - {*sections.SCALE, "report"} else [OURS]
    try:
        sections.load(arguments.results)
        versions = [f"{TITLES[stack]} {version_of(stack)}" for stack in compared]
    except (LookupError, ValueError) as error:
        sys.exit(str(error))
    prepare_environment()
    verdicts, failed = [], []
    for name in filter(sections.SECTIONS.__contains__, wanted):
        # In a new process, since memory freed by an earlier section would hide growth.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                result = pool.submit(sections.run, name, plan).result() | {"versions": versions}
            except Exception:  # noqa: BLE001 - One broken peer must not cost the rest of a long run.
                traceback.print_exc()
                failed.append(name)
                continue
        sections.store(arguments.results, name, result)
        print(
            f"## {name} ({result['seconds']:.0f} s)\n\n{report.render(name, result)}\n", flush=True
        )
        verdicts += sections.SECTIONS[name].judge(result["data"])
    if verdicts:
        print(f"## Our targets\n\n{verdict_table(verdicts)}\n", flush=True)
    if "report" in wanted:
        try:
            report.rewrite(arguments.page, sections.load(arguments.results))
        except (OSError, ValueError) as error:
            sys.exit(str(error))
    if failed:
        sys.exit(f"these sections failed; run them again: {' '.join(failed)}")


if __name__ == "__main__":
    main()

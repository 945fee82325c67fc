#!/usr/bin/env python3
"""Checks and times lapidary on a GPU within 8 minutes, and writes one report in Markdown.

This is `run` in the archive that scripts/gpu-bundle builds. It goes on past failures, and exits
with 1 if any section failed. A missed speed target is reported, but is no failure. The comparison
needs torch and transformers in the Python that runs this.
"""

import argparse
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import checks
from host import ROOT, Finding, Host, table
from timings import Timings

SHARE_FOR_STOPPING = 0.03


@dataclass
class Section:
    title: str
    share: int  # Of the time. What a section leaves unused passes to the next.
    run: Callable[[Host], Finding]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--minutes", type=float, default=8, help="the limit for all sections")
    parser.add_argument("--only", choices=["checks", "timings"])
    rehearsal = parser.add_argument_group("to rehearse without a GPU")
    rehearsal.add_argument("--tiny", action="store_true", help="the smallest models and few tests")
    rehearsal.add_argument("--device", default="cuda")
    rehearsal.add_argument("--lapidary", type=Path, default=ROOT / "build/lapidary")
    rehearsal.add_argument(
        "--test-prefix", default=f"{ROOT}/build/tests/", help="such as build/tests/emulated_"
    )
    return parser.parse_args()


def plan_sections(host: Host, only: str | None) -> list[Section]:
    sections = [Section("Machine", 10, checks.describe_machine)]
    if only != "timings":
        sections += [
            Section("Gradient check", 25, checks.check_gradients),
            Section("Training", 40, checks.check_training),
            Section("Tests", 75, checks.run_tests),
            Section("Two ranks", 30, checks.run_two_ranks),
            Section("compute-sanitizer", 50, checks.run_sanitizers),
        ]
    if only != "checks":
        timings = Timings(host)
        timings.start_compiling()
        sections += [
            Section("torch.compile", 40 if only is None else 280, timings.finish_compiling),
            Section("Speed", 130, timings.compare),
            Section("Tile shapes", 40, timings.sweep),
            Section("Ops against their floors", 40, timings.profile),
        ]
    return sections


class Report:
    """Is written whole after every change, so a run that is cut short loses nothing."""

    def __init__(self, title: str, out: Path) -> None:
        self.title = title
        self.out = out
        self.rows: dict[str, list[str]] = {}
        self.details: dict[str, str] = {}

    def summary(self) -> str:
        return table(["Section", "Result", "Seconds", "Summary"], self.rows.values())

    def put(self, title: str, start: float, result: str, finding: Finding) -> None:
        self.rows[title] = [title, result, f"{time.monotonic() - start:.0f}", finding.summary]
        self.details[title] = finding.details and f"\n## {title}\n\n{finding.details.strip()}\n"
        self.out.write_text(f"# {self.title}\n\n{self.summary()}{''.join(self.details.values())}")


def run_sections(host: Host, sections: list[Section], seconds: float, out: Path) -> bool:
    host.deadline = time.monotonic()
    title = f"lapidary on {host.device}{', rehearsed at tiny sizes' if host.tiny else ''}"
    report = Report(title, out)
    passed = True
    for section in sections:
        print(f"{section.title}...", file=sys.stderr)
        put = partial(report.put, section.title, time.monotonic())
        host.deadline += seconds * section.share / sum(each.share for each in sections)
        host.publish = partial(put, "UNFINISHED")
        host.publish(Finding(False, ""))
        try:
            finding = section.run(host)
        except Exception as error:  # Output that cannot be read must not cost the other sections.
            finding = Finding(False, repr(error), f"```\n{traceback.format_exc()}```\n")
        passed &= finding.passed
        put("passed" if finding.passed else "FAILED", finding)
    print(f"{report.summary()}\nThe report is in {out}.")
    return passed


def main() -> None:
    args = parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        host = Host(
            args.lapidary.resolve(), args.test_prefix, args.device, args.tiny, Path(scratch)
        )
        try:
            seconds = 60 * args.minutes * (1 - SHARE_FOR_STOPPING)
            passed = run_sections(host, plan_sections(host, args.only), seconds, args.out)
        finally:
            for job in host.jobs:
                job.stop()
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()

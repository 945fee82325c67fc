"""run_in_batches.py PRESET JOBS: runs a CTest preset's tests, and prints the names that skipped.

CTest starts a process for each test, which under a sanitizer takes longer than most tests do. This
gives each process many tests.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TESTS_PER_BATCH = 40
TIMEOUT_SECONDS = 600
SKIP_STATUS = 77
FILTER = "--gtest_filter="


@dataclass
class Batch:
    command: list[str]
    folder: str
    environment: dict[str, str]
    names: dict[str, str]  # CTest's name for each of GoogleTest's. A script has the one key "".


def list_batches(preset: str) -> list[Batch]:
    presets = json.loads(Path("CMakePresets.json").read_text())["testPresets"]
    common = os.environ | next(each for each in presets if each["name"] == preset)["environment"]

    def environment(settings: Iterable[str]) -> dict[str, str]:
        return {**common, **dict(setting.split("=", 1) for setting in settings)}

    command = ["ctest", "--preset", preset, "--show-only=json-v1"]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    batches = []
    programs = defaultdict(list)
    for test in json.loads(listing[listing.index("{") :])["tests"]:
        properties = {each["name"]: each["value"] for each in test["properties"]}
        folder, settings = properties["WORKING_DIRECTORY"], properties.get("ENVIRONMENT", [])
        program, *arguments = test["command"]
        if arguments and arguments[0].startswith(FILTER):
            key = (program, folder, tuple(settings), tuple(arguments[1:]))
            programs[key].append((arguments[0].removeprefix(FILTER), test["name"]))
        else:
            batches.append(
                Batch(test["command"], folder, environment(settings), {"": test["name"]})
            )
    for (program, folder, settings, arguments), tests in programs.items():
        count = -(-len(tests) // TESTS_PER_BATCH)
        for first in range(count):  # Dealt in turn, since slow tests are neighbours.
            names = dict(tests[first::count])
            command = [program, FILTER + ":".join(names), *arguments]
            batches.append(Batch(command, folder, environment(settings), names))
    return batches


def run(batch: Batch) -> dict[str, str]:
    """Returns OK, SKIPPED or FAILED for each test."""
    done = subprocess.run(
        ["timeout", "--verbose", str(TIMEOUT_SECONDS), *batch.command],
        cwd=batch.folder,
        env=batch.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if "" in batch.names:
        found = {"": {0: "OK", SKIP_STATUS: "SKIPPED"}.get(done.returncode, "FAILED")}
    elif done.returncode == 0:
        lines = re.findall(r"\[ +(OK|SKIPPED) \] (\S+) \(\d+ ms\)", done.stdout)
        found = {name: result for result, name in lines}
    else:
        found = {}  # A leak is reported at the end, and may be any test's.
    results = {name: found.get(key, "FAILED") for key, name in batch.names.items()}
    if "FAILED" in results.values():
        print(f"{done.stdout}\nThat came from: {' '.join(batch.command)}\n", file=sys.stderr)
    return results


def main() -> int:
    with ThreadPoolExecutor(int(sys.argv[2])) as pool:
        batches = list(pool.map(run, list_batches(sys.argv[1])))
    results = {name: result for batch in batches for name, result in batch.items()}
    failures = sum("FAILED" in batch.values() for batch in batches)
    print(f"{len(results)} tests in {len(batches)} batches, {failures} failed", file=sys.stderr)
    for name, result in results.items():
        if result == "SKIPPED":
            print(name)
    return 1 if failures or not results else 0


if __name__ == "__main__":
    sys.exit(main())

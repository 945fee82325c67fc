"""tidy.py BUILD_FOLDER JOBS REGEX FLAG...: runs clang-tidy on the sources whose paths match.

Like the compiler, clang-tidy takes each folder as one unit. But some checks look only at the main
file, so the sources are joined into one here, and not included. The system's headers are compiled
once for all.
"""

import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMON_HEADERS = ["chrono", "filesystem", "format", "nlohmann/json.hpp", "gmock/gmock.h"]
# Each of these must be as it was for the precompiled header, and none matters to a check.
LEFT_OUT = re.compile(r"-O.|-fPI[CE]|-fno-semantic-interposition|-pthread|--param=.*")
# A change to the macros makes readability-duplicate-include forget what it has seen.
SEPARATOR = "#undef LAPIDARY_NEXT_FILE\n"


@dataclass
class Unit:
    sources: list[Path]
    flags: list[str]


def list_units(build: Path, pattern: str) -> list[Unit]:
    entries = json.loads((build / "compile_commands.json").read_text())
    seen: set[Path] = set()
    units = []
    # thread_tests compiles other targets' sources again, so it goes last.
    for entry in sorted(entries, key=lambda entry: "thread_test_objects" in entry["command"]):
        file = Path(entry["file"])
        names = [str(file)]
        if file.parent.name == "Unity":
            names = re.findall(r'#include "(.*)"', file.read_text())
        sources = [Path(name) for name in names if re.search(pattern, name)]
        sources = [source for source in sources if source not in seen]
        seen.update(sources)
        words = shlex.split(entry["command"])
        if sources:
            flags = words[1 : words.index("-o")]
            units.append(Unit(sources, [flag for flag in flags if not LEFT_OUT.fullmatch(flag)]))
    return sorted(units, key=lambda unit: -sum(source.stat().st_size for source in unit.sources))


def precompile(folder: Path, flags: list[str]) -> Path:
    header, output = folder / "common.h", folder / "common.pch"
    header.write_text("".join(f"#include <{name}>\n" for name in COMMON_HEADERS))
    options = [
        "--no-default-config",
        "-std=c++20",
        "-ffp-contract=off",
        "-fpch-instantiate-templates",
        *flags,
    ]
    subprocess.run(["clang", *options, "-x", "c++-header", header, "-o", output], check=True)
    return output


def unused_names(source: Path) -> list[str]:
    """misc-unused-using-decls would count a use in the folder's next file."""
    text = source.read_text()
    return [
        f"{source}: error: using decl '{name}' is unused\n"
        for name in re.findall(r"^using [\w:]+::(\w+);", text, re.MULTILINE)
        if len(re.findall(rf"\b{name}\b", text)) == 1
    ]


def check(unit: Unit, joined: Path, flags: list[str]) -> str:
    """Returns the findings, if there are any."""
    main = unit.sources[0]
    places = []  # Of each line of the joined file.
    if len(unit.sources) > 1:
        main = joined
        texts = {source: source.read_text() + SEPARATOR for source in unit.sources}
        main.write_text("".join(texts.values()))
        for source, text in texts.items():
            places += [f"{source}:{line + 1}" for line in range(text.count("\n"))]
    options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
    done = subprocess.run(
        ["clang-tidy", *options, str(main), "--", *unit.flags, *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    findings = [finding for source in unit.sources for finding in unused_names(source)]
    if done.returncode != 0:
        place = re.escape(str(joined)) + r":(\d+)"
        output = re.sub(place, lambda match: places[int(match[1]) - 1], done.stdout)
        findings.append(re.sub(r"(?m)^[ \d]{5} \|", "|", output))  # The joined file's line numbers.
        findings.append(f"clang-tidy ended with {done.returncode} in {unit.sources[0].parent}\n")
    return "".join(findings)


def main() -> int:
    build, jobs, pattern, *flags = sys.argv[1:]
    folder = Path(build).resolve() / "joined"
    folder.mkdir(exist_ok=True)
    units = list_units(Path(build), pattern)
    flags += ["-include-pch", str(precompile(folder, flags))]
    with ThreadPoolExecutor(int(jobs)) as pool:
        checks = [
            pool.submit(check, unit, folder / f"{index}.cc", flags)
            for index, unit in enumerate(units)
        ]
        findings = "".join(each.result() for each in checks)
    print(f"{findings}read {sum(len(unit.sources) for unit in units)} files in {len(units)} units")
    return 1 if findings or not units else 0


if __name__ == "__main__":
    sys.exit(main())

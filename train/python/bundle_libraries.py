"""bundle_libraries.py INSTALLED PACKAGE NM STRIP: copies the shared libraries of an installation of
lapidary into PACKAGE/lib, and makes the module in PACKAGE use them.

A Python process may hold other builds of the same libraries: the system's libstdc++ under PyTorch,
pyarrow's libarrow, or the OpenSSL of Python itself. The loader takes whichever file of a name came
first, and it shares some symbols, such as C++'s static variables in inline functions, even among
files that were opened privately. So our files and all their symbols get other names.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Every Linux has this, and an exception can cross libraries only if they have the same copy.
SYSTEM_LIBRARIES = ("libgcc_s.so.1",)
# These are looked up by name.
ENTRY_POINTS = re.compile(r"kLapidary.*|PyInit_.*")
# The oldest systems that a wheel for other hosts must run on: Ubuntu 22.04, and so Debian 12.
NEWEST_VERSIONS = {"GLIBC": (2, 35), "GCC": (12, 0, 0)}
# Where the module looks beside its own libraries: in NVIDIA's wheels, for CUDA 13 and 12.
MODULE_SEARCH_PATH = ["lib", "../nvidia/cu13/lib", "../nvidia/cublas/lib", "../nvidia/nccl/lib"]
# From lib/pythonX.Y/site-packages/lapidary/lib to the environment's lib, which may have MPI.
MPI_SEARCH_PATH = [".", "../../../.."]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def symbols_of(nm: str, file: Path, which: str) -> list[str]:
    """Each with any version after an @. Type A only names a version."""
    lines = output_of(nm, "--dynamic", "--format=posix", which, file).splitlines()
    return [name for name, kind, *_ in map(str.split, lines) if kind != "A"]


def is_ours(name: str) -> bool:
    return name.startswith(("liblapidary_", "_core."))


def private_name(name: str) -> str:
    return name if is_ours(name) else name.replace(".so", "-lapidary.so", 1)


def copy_needed(module: Path, installed: Path, folder: Path) -> dict[Path, list[str]]:
    """Returns the module and each copy, with the names of the bundled libraries that it links."""
    needs: dict[Path, list[str]] = {}
    unread = [module]
    unread += [Path(shutil.copy(file, folder)) for file in installed.glob("liblapidary_*.so")]
    while unread:
        file = unread.pop()
        names = output_of("patchelf", "--print-needed", file).split()
        needs[file] = [
            name for name in names if (installed / name).exists() and name not in SYSTEM_LIBRARIES
        ]
        for name in needs[file]:
            if not (copy := folder / private_name(name)).exists():
                shutil.copyfile(installed / name, copy)
                unread.append(copy)
    return needs


def require_old_enough(nm: str, file: Path) -> None:
    for symbol in symbols_of(nm, file, "--undefined-only"):
        match = re.search(r"@(GLIBC|GCC)_([\d.]+)$", symbol)
        if match and tuple(map(int, match[2].split("."))) > NEWEST_VERSIONS[match[1]]:
            sys.exit(f"{file.name} needs {symbol}, which Ubuntu 22.04 lacks: delete .env and retry")


def make_private(file: Path, needed: list[str], renames: Path, strip: str) -> None:
    output_of(strip, "--strip-unneeded", file)
    edits = [word for name in needed for word in ("--replace-needed", name, private_name(name))]
    if not is_ours(file.name):
        edits += ["--set-soname", file.name]
    folders = MPI_SEARCH_PATH if "_mpi" in file.name else ["."]
    folders = MODULE_SEARCH_PATH if file.name.startswith("_core.") else folders
    output_of("patchelf", "--rename-dynamic-symbols", renames, file)
    output_of("patchelf", *edits, file)
    output_of("patchelf", "--set-rpath", ":".join(f"$ORIGIN/{each}" for each in folders), file)


def main() -> None:
    installed, package, nm, strip = Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:5]
    folder = package / "lib"
    folder.mkdir()
    needs = copy_needed(next(package.glob("_core.*.so")), installed, folder)

    def defined_in(files: list[Path]) -> set[str]:
        return {
            name.split("@")[0] for file in files for name in symbols_of(nm, file, "--defined-only")
        }

    # What the system's libraries define too, such as _init, must go on meaning theirs.
    loaded = Path("/proc/self/maps").read_text()
    system = {Path(path) for path in re.findall(r"/\S*/lib[cm]\.so\.6", loaded)}
    names = defined_in(list(needs)) - defined_in(list(system))
    with tempfile.NamedTemporaryFile("w") as renames, ThreadPoolExecutor(os.cpu_count()) as pool:
        renames.writelines(
            f"{name} lapidary.{name}\n"
            for name in sorted(names)
            if not ENTRY_POINTS.fullmatch(name)
        )
        renames.flush()
        list(
            pool.map(lambda file: make_private(file, needs[file], Path(renames.name), strip), needs)
        )
    if "LAPIDARY_FOR_OTHER_HOSTS" in os.environ:
        for file in needs:
            require_old_enough(nm, file)


if __name__ == "__main__":
    main()

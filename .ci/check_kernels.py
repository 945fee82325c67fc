#!/usr/bin/env python3
"""check_kernels.py BUILD_FOLDER: holds the compiled GPU kernels to what their sources intend.

No kernel may spill registers or use a stack, on any architecture, and the hot ones must keep within
kernel-bounds.txt. It reads what cmake/record-resources kept, and the objects through cuobjdump.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ARCHITECTURES = ["sm_75", "sm_80", "sm_89", "sm_90", "sm_120", "hip"]
COUNTED = {"mma": r"[HQ]MMA", "LDSM": r"LDSM", "LDGSTS": r"LDGSTS"}
LONG_ROW_LOSS = "CrossEntropy<512,24,false>"
HELD_LOADS = 24


@dataclass
class Bound:
    file: str
    kernel: str
    architectures: list[str]
    most_instructions: int
    counts: list[int]  # Exactly, of each in COUNTED.


def read_bounds() -> Iterator[Bound]:
    for line in (ROOT / ".ci/kernel-bounds.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            file, kernel, numbers, most, *counts = line.split()
            architectures = [f"sm_{number}" for number in numbers.split(",")]
            yield Bound(file, kernel, architectures, int(most), list(map(int, counts)))


def demangled(text: str) -> str:
    """With each kernel named as its struct is, without namespaces or spaces."""
    text = subprocess.run(
        ["c++filt"], input=text, capture_output=True, text=True, check=True
    ).stdout
    text = re.sub(r"lapidary::cuda::|\(anonymous namespace\)::", "", text)
    return re.sub(r"void Entry<(.*?)>\(\w[^'\n]*\)", lambda m: m[1].replace(" ", ""), text)


def stack_bytes(build: Path) -> Iterator[tuple[str, str, int]]:
    """Of each kernel on each architecture. Spilled registers lie in the stack."""
    for source in sorted((ROOT / "ops/cuda").glob("*.cu")):
        report = f"{source.name}.o.resources"
        text = demangled((objects_of(build) / report).read_text())
        pattern = r"entry function '(.*)' for '(.*)'\n.*\n *(\d+) bytes stack frame"
        for kernel, architecture, size in re.findall(pattern, text):
            yield kernel, architecture, int(size)
        text = demangled((build / "ops/cuda/hip" / report).read_text())
        for kernel, size in re.findall(r"(?s)Function Name: (\S+).*?ScratchSize \S+ (\d+)", text):
            yield kernel, "hip", int(size)


def objects_of(build: Path) -> Path:
    return build / "ops/cuda/CMakeFiles/lapidary_cuda.dir"


def check_stacks(build: Path) -> Iterator[str]:
    stacks = list(stack_bytes(build))
    for kernel, architecture, size in stacks:
        if size > 0:
            yield f"{kernel} spills or uses {size} bytes of stack on {architecture}"
    for missing in set(ARCHITECTURES) - {architecture for _, architecture, _ in stacks}:
        yield f"no kernel was compiled for {missing}"


def disassemble(path: Path) -> dict[tuple[str, str], list[str]]:
    """The opcodes of each kernel on each architecture."""
    listing = subprocess.run(
        ["cuobjdump", "-sass", path], capture_output=True, text=True, check=True
    )
    kernels = {}
    for architecture, code in re.findall(
        r"(?s)code for (sm_\d+)(.*?)(?=code for|\Z)", listing.stdout
    ):
        _, *parts = re.split(r"Function : (.*)", code)
        names = demangled("\n".join(parts[::2])).splitlines()
        for name, body in zip(names, parts[1::2], strict=True):
            kernels[name, architecture] = re.findall(r"/\*[0-9a-f]+\*/ +(?:@\S+ +)?(\w+)", body)
    return kernels


def check_opcodes(bound: Bound, opcodes: list[str]) -> Iterator[str]:
    if len(opcodes) > bound.most_instructions:
        yield f"has {len(opcodes)} instructions, above {bound.most_instructions}"
    for (name, pattern), expected in zip(COUNTED.items(), bound.counts, strict=True):
        count = sum(re.fullmatch(pattern, opcode) is not None for opcode in opcodes)
        if count != expected:
            yield f"has {count} {name}, not {expected}"
    if bound.kernel == LONG_ROW_LOSS and "MUFU" in opcodes:
        early = opcodes[: opcodes.index("MUFU")]
        if "LDGSTS" not in early or early.count("LDG") < HELD_LOADS:
            yield "starts its arithmetic before all of its loads"


def check_instructions(build: Path) -> Iterator[str]:
    bounds = list(read_bounds())
    kernels: dict[tuple[str, str], list[str]] = {}
    with ThreadPoolExecutor() as pool:
        for found in pool.map(disassemble, {objects_of(build) / f"{b.file}.cu.o" for b in bounds}):
            kernels |= found
    for bound in bounds:
        for architecture in bound.architectures:
            opcodes = kernels.get((bound.kernel, architecture))
            for fault in check_opcodes(bound, opcodes) if opcodes else ["is missing"]:
                yield f"{bound.kernel} on {architecture} {fault}"


def main() -> None:
    build = Path(sys.argv[1])
    faults = [*check_stacks(build), *check_instructions(build)]
    print("\n".join(faults) or "the GPU kernels keep within their bounds")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()

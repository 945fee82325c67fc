"""What the comparisons with PyTorch share: their options, the peer's settings, and the table."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TUNED = "PyTorch, tuned"
UNTUNED = "PyTorch as installed"
KEEP_FREED_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
ONLY_AVX2 = {
    "LAPIDARY_CPU_TARGET": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


@dataclass
class Process:
    stdout: str
    seconds: float
    cpu_seconds: float
    peak_memory_bytes: int  # At least that of this script, from which the process starts.


@dataclass
class Result:
    tokens_per_second: float
    peak_memory_bytes: float
    dtype: str
    seconds: float | None = None  # Of a whole job.


def run(
    command: Sequence[object], settings: Mapping[str, str] | None = None, stdin: str = ""
) -> Process:
    """Runs a command with more variables in its environment, and exits if it fails."""
    line = [str(word) for word in command]
    with (
        tempfile.TemporaryFile("w+") as given,
        tempfile.TemporaryFile("w+", errors="replace") as out,
        tempfile.TemporaryFile("w+", errors="replace") as log,
    ):
        given.write(stdin)
        given.seek(0)
        start = time.perf_counter()
        child = subprocess.Popen(
            line, env={**os.environ, **(settings or {})}, stdin=given, stdout=out, stderr=log
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        log.seek(0)
        if child.returncode != 0:
            sys.exit(f"{' '.join(line)} failed:\n{log.read()}")
        return Process(out.read(), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def fastest_peer_dtype() -> str:
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return "bf16" if flags & {"avx512_bf16", "amx_bf16", "bf16"} else "fp32"


def parse_args(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds the shared options, and reads the command line."""
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument(
        "--dtype",
        action="append",
        default=[],
        help="also run lapidary with this --dtype, beside its default; may be repeated",
    )
    parser.add_argument(
        "--peer-dtype",
        choices=["fp32", "bf16"],
        help="by default bf16 where the CPU multiplies it natively: elsewhere fp32 is far faster",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--lapidary", type=Path, default=ROOT / "build/lapidary")
    args = parser.parse_args()
    if args.avx2:
        os.environ.update(ONLY_AVX2)
    args.peer_dtype = args.peer_dtype or ("fp32" if args.avx2 else fastest_peer_dtype())
    return args


@dataclass
class Finetune:
    process: Process
    dtype: str
    step_speeds: list[float]  # In tokens a second.


def finetune(args: argparse.Namespace, dtype: str, *options: object) -> Finetune:
    """Trains on all of the data, as the peer does, in a folder that is then removed."""
    with tempfile.TemporaryDirectory() as name:
        out = Path(name)
        command = [args.lapidary, "finetune", "--out", out, "--device", "cpu", "--dtype", dtype]
        process = run([*command, "--val-fraction", 0, *options])
        history = (out / "history.jsonl").read_text().splitlines()
        return Finetune(
            process,
            json.loads((out / "lapidary_run.json").read_text())["dtype"],
            [json.loads(line)["tokens_per_second"] for line in history],
        )


def print_heading() -> None:
    print(
        "| Workload | Trainer | dtype | Tokens/s | Range | Peak MB "
        "| Speed, over tuned PyTorch's | Memory, over untuned PyTorch's |"
    )
    print("|---|---|---|---|---|---|---|---|")


def compare(
    args: argparse.Namespace,
    workload: str,
    time_lapidary: Callable[[str], Result],
    time_peer: Callable[[Mapping[str, str]], Result],
    with_untuned: bool,
) -> None:
    """Prints a row of medians for each contestant.

    They take turns, so that a change in the machine's load reaches them all. `time_lapidary` gets a
    value of --dtype, and `time_peer` the allocator's settings.
    """
    runs: dict[str, list[Result]] = {}
    for _ in range(args.rounds):
        for dtype in dict.fromkeys(["auto", *args.dtype]):
            name = "lapidary" if dtype == "auto" else f"lapidary --dtype {dtype}"
            runs.setdefault(name, []).append(time_lapidary(dtype))
        runs.setdefault(TUNED, []).append(time_peer(KEEP_FREED_PAGES))
        if with_untuned:
            runs.setdefault(UNTUNED, []).append(time_peer({}))

    speed = {name: statistics.median(r.tokens_per_second for r in runs[name]) for name in runs}
    memory = {name: statistics.median(r.peak_memory_bytes for r in runs[name]) for name in runs}
    for name, results in runs.items():
        speeds = [result.tokens_per_second for result in results]
        seconds = [result.seconds for result in results if result.seconds]
        duration = f" ({statistics.median(seconds):.1f} s)" if seconds else ""
        memory_ratio = f"{memory[name] / memory[UNTUNED]:.2f}x" if with_untuned else ""
        print(
            f"| {workload} | {name} | {results[0].dtype} | {speed[name]:,.0f}{duration} "
            f"| {min(speeds):,.0f} to {max(speeds):,.0f} | {memory[name] / 1e6:,.0f} "
            f"| {speed[name] / speed[TUNED]:.2f}x | {memory_ratio} |",
            flush=True,
        )

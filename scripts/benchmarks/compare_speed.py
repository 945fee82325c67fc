#!/usr/bin/env python3
"""Times a training step on the CPU in lapidary and in PyTorch, side by side.

The contestants take turns for several rounds, so that a change in the machine's load reaches them
all, and the medians are printed. PyTorch runs twice: as installed, and with glibc told to keep
freed pages, which is faster. Needs torch and transformers in the Python that runs this.

    scripts/benchmarks/compare_speed.py [WORKLOAD...]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
ALLOCATOR_SETTINGS = {
    "as installed": {},
    "keeping freed pages": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)},
}
PEER_WARMUP_STEPS = 4  # Its heap grows until then.
PEER_ON_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


@dataclass
class Workload:
    arch: str  # In examples/workloads.
    batch_size: int
    seq_len: int
    steps: int  # Timed in each run, after warming up.
    lora_rank: int = 0

    @property
    def folder(self) -> Path:
        return ROOT / "examples/workloads" / self.arch

    def __str__(self) -> str:
        lora = f", LoRA {self.lora_rank}" if self.lora_rank else ""
        return f"{self.arch}, {self.batch_size} x {self.seq_len:,}{lora}"


WORKLOADS = {
    "small": Workload("gemma-7m", 8, 256, steps=7),
    "long": Workload("gemma-7m", 1, 8192, steps=2),
    "full": Workload("gemma-3-270m", 2, 512, steps=2),
    "lora": Workload("gemma-3-270m", 2, 512, steps=2, lora_rank=16),
}


@dataclass
class Result:
    tokens_per_second: float
    peak_memory_bytes: float
    dtype: str


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2, in fp32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--peer-dtype",
        choices=["fp32", "bf16"],
        help="by default the one that lapidary picks, which is bf16 only where the CPU multiplies "
        "it natively: elsewhere PyTorch is far slower in bf16",
    )
    parser.add_argument("--lapidary", type=Path, default=ROOT / "build/lapidary")
    return parser.parse_args()


def output_of(command: list[object], settings: dict[str, str]) -> bytes:
    line = [str(word) for word in command]
    done = subprocess.run(line, env=os.environ | settings, capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(line)} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def time_lapidary(args: argparse.Namespace, work: Workload) -> Result:
    command = [args.lapidary, "bench", "--arch", work.folder, "--device", "cpu", "--json"]
    command += ["--batch-size", work.batch_size, "--seq-len", work.seq_len, "--steps", work.steps]
    command += ["--lora-rank", work.lora_rank, *(["--cpu-target", "AVX2"] if args.avx2 else [])]
    report = json.loads(output_of(command, {}))
    return Result(report["tokens_per_second"], report["peak_memory_bytes"], report["dtype"])


def time_peer(work: Workload, dtype: str, settings: dict[str, str]) -> Result:
    command = [sys.executable, HERE / "torch_step.py", work.folder, "--dtype", dtype]
    command += ["--batch", work.batch_size, "--seq", work.seq_len, "--lora", work.lora_rank]
    command += ["--warmup", PEER_WARMUP_STEPS, "--steps", work.steps]
    report = json.loads(output_of(command, settings))
    return Result(report["tokens_per_second"], report["peak_memory_bytes"], dtype)


def median(results: list[Result]) -> Result:
    return Result(
        statistics.median(result.tokens_per_second for result in results),
        statistics.median(result.peak_memory_bytes for result in results),
        results[0].dtype,
    )


def print_rows(work: Workload, runs: dict[str, list[Result]]) -> None:
    ours = median(runs["lapidary"])
    for name, results in runs.items():
        middle = median(results)
        speeds = [result.tokens_per_second for result in results]
        print(
            f"| {work} | {name} | {middle.dtype} | {middle.tokens_per_second:,.0f} "
            f"| {min(speeds):,.0f} to {max(speeds):,.0f} | {middle.peak_memory_bytes / 1e6:,.0f} "
            f"| {ours.tokens_per_second / middle.tokens_per_second:.2f}x "
            f"| {ours.peak_memory_bytes / middle.peak_memory_bytes:.2f}x |",
            flush=True,
        )


def main() -> None:
    args = parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        sys.exit(f"no workload {unknown.pop()}: choose from {', '.join(WORKLOADS)}")
    print("| Workload | Trainer | dtype | Tokens/s | Range | Peak MB | Our speed | Our memory |")
    print("|---|---|---|---|---|---|---|---|")
    for work in (WORKLOADS[name] for name in args.workloads or WORKLOADS):
        runs: dict[str, list[Result]] = defaultdict(list)
        for _ in range(args.rounds):
            ours = time_lapidary(args, work)
            runs["lapidary"].append(ours)
            for name, allocator in ALLOCATOR_SETTINGS.items():
                settings = allocator | (PEER_ON_AVX2 if args.avx2 else {})
                runs[f"PyTorch {name}"].append(
                    time_peer(work, args.peer_dtype or ours.dtype, settings)
                )
        print_rows(work, runs)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Times a training step on the CPU in lapidary and in PyTorch, side by side.

The contestants take turns for several rounds, and the medians are printed. PyTorch runs twice:
tuned, with glibc told to keep freed pages, which is faster, and as installed, which takes less
memory. Needs torch, transformers and peft in the Python that runs this.

    scripts/benchmarks/compare_speed.py [WORKLOAD...]
    scripts/benchmarks/compare_speed.py text --model google/gemma-3-270m --text book.txt
"""

import argparse
import json
import statistics
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import contest
from contest import Result

PEER_WARMUP_STEPS = 4  # Its heap grows until then.


@dataclass
class Workload:
    arch: str | None  # In examples/workloads, with random weights and tokens. None is for --model.
    batch_size: int
    seq_len: int
    steps: int  # Timed in each run, after warming up.
    lora_rank: int = 0

    def model(self, args: argparse.Namespace) -> Path:
        return contest.ROOT / "examples/workloads" / self.arch if self.arch else args.model

    def describe(self, args: argparse.Namespace) -> str:
        name = self.arch or f"{args.model.name} on {args.text.name}"
        lora = f", LoRA {self.lora_rank}" if self.lora_rank else ""
        return f"{name}, {self.batch_size} x {self.seq_len:,}{lora}"


WORKLOADS = {
    "small": Workload("gemma-7m", 8, 256, steps=7),
    "long": Workload("gemma-7m", 1, 8192, steps=2),
    "full": Workload("gemma-3-270m", 2, 512, steps=2),
    "lora": Workload("gemma-3-270m", 2, 512, steps=2, lora_rank=16),
    "text": Workload(None, 2, 512, steps=3, lora_rank=16),
}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--model", type=Path, help="trained weights, for the workload `text`")
    parser.add_argument("--text", type=Path, help="running text, for that workload")
    parser.add_argument(
        "--skip-untuned", action="store_true", help="saves time, but leaves memory uncompared"
    )
    args = contest.parse_args(parser)
    has_inputs = args.model and args.text
    args.workloads = args.workloads or [name for name in WORKLOADS if name != "text" or has_inputs]
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload {unknown.pop()}: choose from {', '.join(WORKLOADS)}")
    if "text" in args.workloads and not has_inputs:
        parser.error("the workload `text` needs --model and --text")
    return args


def time_lapidary(args: argparse.Namespace, work: Workload, dtype: str) -> Result:
    shape = ["--batch-size", work.batch_size, "--seq-len", work.seq_len]
    shape += ["--lora-rank", work.lora_rank]
    if work.arch is None:
        inputs = ["--model", args.model, "--data", args.text]
        job = contest.finetune(args, dtype, *inputs, *shape, "--steps", 1 + work.steps)
        speed = statistics.median(job.step_speeds[1:])  # As in `bench`, the first step warms up.
        return Result(speed, job.process.peak_memory_bytes, job.dtype)
    command = [args.lapidary, "bench", "--arch", work.model(args), "--device", "cpu", "--json"]
    command += [*shape, "--steps", work.steps, "--dtype", dtype]
    report = json.loads(contest.run(command).stdout)
    return Result(report["tokens_per_second"], report["peak_memory_bytes"], report["dtype"])


def time_peer(args: argparse.Namespace, work: Workload, settings: Mapping[str, str]) -> Result:
    """On random weights and tokens, since its arithmetic does not depend on their values."""
    command = [sys.executable, contest.HERE / "torch_step.py", work.model(args)]
    command += ["--batch", work.batch_size, "--seq", work.seq_len, "--lora", work.lora_rank]
    command += ["--dtype", args.peer_dtype, "--warmup", PEER_WARMUP_STEPS, "--steps", work.steps]
    report = json.loads(contest.run(command, settings).stdout)
    return Result(report["tokens_per_second"], report["peak_memory_bytes"], args.peer_dtype)


def main() -> None:
    args = parse_args()
    contest.print_heading()
    for work in (WORKLOADS[name] for name in args.workloads):
        ours, peer = partial(time_lapidary, args, work), partial(time_peer, args, work)
        contest.compare(args, work.describe(args), ours, peer, with_untuned=not args.skip_untuned)


if __name__ == "__main__":
    main()

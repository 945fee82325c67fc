#!/usr/bin/env python3
"""Times one epoch of LoRA on real weights and records, in lapidary and in PyTorch, in turns.

lapidary's whole process counts, from its start to the saved adapter. Of tuned PyTorch with PEFT,
only the training loop does. Both train on every record. Needs torch, transformers and peft.

    head -n 192 gsm8k-train.jsonl > rows.jsonl
    scripts/benchmarks/compare_finetuning.py HuggingFaceTB/SmolLM2-135M-Instruct rows.jsonl
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import contest
from contest import Result

LORA_RANK = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("records", type=Path)
    parser.add_argument("--batch-size", type=int, default=8)
    args = contest.parse_args(parser)
    inputs = ["--model", args.model, "--data", args.records]
    examples = contest.run([args.lapidary, "inspect", *inputs, "--json"]).stdout
    # Both are credited with the same tokens, however many of them each computes.
    tokens = sum(len(json.loads(line)["input_ids"]) - 1 for line in examples.splitlines())

    def time_lapidary(dtype: str) -> Result:
        recipe = ["--lora-rank", LORA_RANK, "--epochs", 1, "--batch-size", args.batch_size]
        job = contest.finetune(args, dtype, *inputs, *recipe)
        seconds = job.process.seconds
        return Result(tokens / seconds, job.process.peak_memory_bytes, job.dtype, seconds)

    def time_peer(settings: Mapping[str, str]) -> Result:
        with tempfile.NamedTemporaryFile("w") as file:
            print(examples, end="", file=file, flush=True)
            command = [sys.executable, contest.HERE / "torch_finetune.py", args.model, file.name]
            command += ["--batch", args.batch_size, "--lora", LORA_RANK, "--dtype", args.peer_dtype]
            report = json.loads(contest.run(command, settings).stdout)
        seconds = report["seconds"]
        return Result(tokens / seconds, report["peak_memory_bytes"], args.peer_dtype, seconds)

    workload = f"{Path(args.model).name} on {args.records.name}, batches of {args.batch_size}"
    contest.print_heading()
    contest.compare(args, workload, time_lapidary, time_peer, with_untuned=False)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Times DPO, distillation and GRPO with LoRA, in lapidary and in TRL, in turns.

lapidary's whole process counts, from its start to the saved adapter. Of TRL, only training does,
with DPO's reference pass. Needs torch, transformers, peft, datasets and trl.

    dpo       one epoch of --pairs, with instruction, input, chosen and rejected
    distill   two epochs of --instructions, with instruction, input and output, by forward KL alone
    grpo      --steps steps of --questions, with prompt and answer

For dpo and distill, both sides are credited with every token of every chat. In grpo they sample
different replies, so each is credited with the tokens of its own. A group of equal rewards has no
gradient and may be skipped, so choose questions that the model sometimes gets right.

    scripts/benchmarks/compare_objectives.py HuggingFaceTB/SmolLM2-135M-Instruct --records 128 \\
        --pairs preference.json --instructions alpaca.json --questions sums.jsonl --pattern '\\d+'
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import contest
from contest import Result

LORA_RANK = 16
LEARNING_RATE = 1e-5

Record = dict[str, Any]


@dataclass
class Workload:
    records: list[Record]
    batch_size: int
    epochs: int = 1
    chats: list[Record] = field(default_factory=list)  # Whose tokens both sides are credited with.
    shared_options: list[object] = field(default_factory=list)
    lapidary_options: list[object] = field(default_factory=list)


def read_records(path: Path) -> list[Record]:
    with path.open(encoding="utf-8") as file:
        records: list[Record] = (
            json.load(file) if path.suffix == ".json" else [json.loads(line) for line in file]
        )
    return records


def write_records(path: Path, records: list[Record]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def prompt_of(record: Record) -> str:
    return "\n\n".join(filter(None, [record["instruction"], record.get("input")]))


def chat(prompt: str, reply: str) -> Record:
    return {
        "messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
    }


def dpo(args: argparse.Namespace) -> Workload:
    pairs = [
        {"prompt": prompt_of(record), "chosen": record["chosen"], "rejected": record["rejected"]}
        for record in read_records(args.pairs)
        if record["chosen"] != record["rejected"]
    ][: args.records]
    chats = [chat(pair["prompt"], pair[side]) for pair in pairs for side in ("chosen", "rejected")]
    return Workload(pairs, args.batch_size, chats=chats, lapidary_options=["--objective", "dpo"])


def distill(args: argparse.Namespace) -> Workload:
    records = read_records(args.instructions)[: args.records]
    chats = [chat(prompt_of(record), record["output"]) for record in records]
    return Workload(
        chats,
        args.batch_size,
        epochs=2,
        chats=chats,
        shared_options=["--teacher", args.teacher],
        lapidary_options=["--teacher-weight", 1],
    )


def grpo(args: argparse.Namespace) -> Workload:
    count = args.steps * args.prompts
    records = read_records(args.questions)[:count]
    if len(records) < count:
        sys.exit(f"{args.questions} has {len(records)} questions, but the steps need {count}")
    sampling = ["--replies", args.replies, "--reply-tokens", args.reply_tokens]
    return Workload(
        [{"prompt": record["prompt"], "answer": str(record["answer"])} for record in records],
        args.prompts,
        shared_options=sampling + ([f"--pattern={args.pattern}"] if args.pattern else []),
        lapidary_options=["--objective", "grpo", "--reward", "match", "--temperature", 1],
    )


# Each job's workload, and the option that names its file.
JOBS = {"dpo": (dpo, "pairs"), "distill": (distill, "instructions"), "grpo": (grpo, "questions")}


def count_tokens(args: argparse.Namespace, chats: Path) -> int:
    command = [args.lapidary, "inspect", "--model", args.model, "--data", chats, "--json"]
    examples = contest.run(command).stdout.splitlines()
    return sum(len(json.loads(line)["input_ids"]) - 1 for line in examples)


def compare_job(args: argparse.Namespace, job: str, work: Workload, folder: Path) -> None:
    data = write_records(folder / "records.jsonl", work.records)
    shared = ["--epochs", work.epochs, "--lr", LEARNING_RATE, *work.shared_options]
    tokens = 0
    if work.chats:
        tokens = work.epochs * count_tokens(args, write_records(folder / "chats.jsonl", work.chats))

    def time_lapidary(dtype: str) -> Result:
        out = Path(tempfile.mkdtemp(dir=folder))
        command = [args.lapidary, "finetune", "--model", args.model, "--data", data, "--out", out]
        command += ["--batch-size", work.batch_size, "--lora-rank", LORA_RANK, "--val-fraction", 0]
        command += ["--device", "cpu", "--dtype", dtype, *shared, *work.lapidary_options]
        done = contest.run(command)
        credit = tokens or work.batch_size * args.replies * sum(
            step["reply_tokens"] for step in read_records(out / "metrics.jsonl")
        )
        used = json.loads((out / "lapidary_run.json").read_text())["dtype"]
        return Result(credit / done.seconds, done.peak_memory_bytes, used, done.seconds)

    def time_peer(settings: Mapping[str, str]) -> Result:
        command = [sys.executable, contest.HERE / "torch_objectives.py", job, args.model, data]
        command += ["--batch", work.batch_size, "--lora", LORA_RANK, "--dtype", args.peer_dtype]
        report = json.loads(contest.run([*command, *shared], settings).stdout)
        credit, seconds = tokens or report["reply_tokens"], report["seconds"]
        return Result(credit / seconds, report["peak_memory_bytes"], args.peer_dtype, seconds)

    name = f"{job} on {len(work.records)} records, batches of {work.batch_size}"
    contest.compare(args, name, time_lapidary, time_peer, with_untuned=not args.tuned_only)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, help="by default, all that have a file")
    for job, (_, option) in JOBS.items():
        parser.add_argument(f"--{option}", type=Path, help=f"JSON or JSONL, for {job}")
    parser.add_argument("--records", type=int, help="dpo and distill take only the first so many")
    parser.add_argument("--batch-size", type=int, default=8, help="for dpo and distill")
    parser.add_argument("--teacher", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--steps", type=int, default=4, help="for grpo")
    parser.add_argument("--prompts", type=int, default=4, help="in a step of grpo")
    parser.add_argument("--replies", type=int, default=8, help="to each prompt")
    parser.add_argument("--reply-tokens", type=int, default=64, help="the most in a reply")
    parser.add_argument("--pattern", help="its last match in a reply must equal the answer")
    parser.add_argument(
        "--tuned-only", action="store_true", help="skip untuned TRL, and so the ratio of memory"
    )
    args = contest.parse_args(parser)
    given = [job for job, (_, option) in JOBS.items() if getattr(args, option)]
    jobs = args.jobs or given or list(JOBS)
    if missing := [f"{job} needs --{JOBS[job][1]}" for job in jobs if job not in given]:
        parser.error(", ".join(missing))
    workloads = {job: JOBS[job][0](args) for job in jobs}
    contest.print_heading()
    for job, work in workloads.items():
        with tempfile.TemporaryDirectory() as folder:
            compare_job(args, job, work, Path(folder))


if __name__ == "__main__":
    main()

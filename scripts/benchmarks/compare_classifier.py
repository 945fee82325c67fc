#!/usr/bin/env python3
"""Trains a LoRA classifier and labels held-out rows, in lapidary and in PyTorch, in turns.

Prints lapidary's accuracy and mean confidence, and the speeds. lapidary's whole process counts,
with its validations. Of tuned PyTorch, only the loop over the rows does. The table has a header,
then a text and its label in each row. Needs torch, transformers and peft.

    scripts/benchmarks/compare_classifier.py HuggingFaceTB/SmolLM2-135M-Instruct banking77-train.csv
"""

import argparse
import csv
import json
import random
import shutil
import statistics
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import contest
from contest import Result
from transformers import AutoTokenizer

PIPELINE_BATCH = 32


def write_table(path: Path, rows: list[list[str]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def compare_jobs(args: argparse.Namespace, folder: Path) -> None:
    with args.table.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    random.Random(0).shuffle(rows)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tables, tokens = {}, {}
    for job, part in [("train", rows[args.held_out :]), ("predict", rows[: args.held_out])]:
        tables[job] = write_table(folder / f"{job}.csv", [header, *part])
        tokens[job] = sum(map(len, tokenizer([row[0] for row in part])["input_ids"]))
    run, merged, labelled = folder / "run", folder / "merged", folder / "labelled.jsonl"

    def time_lapidary(job: str, dtype: str) -> Result:
        if job == "train":
            shutil.rmtree(run, ignore_errors=True)
            command = ["finetune", "--model", args.model, "--out", run, "--lora-rank", 16]
            command += ["--prompt-column", header[0], "--label-column", header[1]]
        else:
            labelled.unlink(missing_ok=True)
            command = ["predict", "--model", merged, "--out", labelled]
        done = contest.run([args.lapidary, *command, "--data", tables[job], "--dtype", dtype])
        return Result(tokens[job] / done.seconds, done.peak_memory_bytes, dtype, done.seconds)

    def time_peer(job: str, settings: Mapping[str, str]) -> Result:
        recipe = json.loads((run / "lapidary_run.json").read_text())["recipe"]
        if job == "train":
            # The peer's time is scaled to as many rows as lapidary trains on.
            timed = rows[args.held_out :][: args.peer_rows]
            share = recipe["steps"] * recipe["batch_size"] / len(timed)
            table = write_table(folder / "peer.csv", [header, *timed])
            given = [args.model, table, "--batch", recipe["batch_size"]]
        else:
            share, given = 1, [merged, tables[job], "--batch", PIPELINE_BATCH]
        command = [sys.executable, contest.HERE / "torch_classify.py", job, *given]
        report = json.loads(contest.run([*command, "--dtype", args.peer_dtype], settings).stdout)
        seconds = share * report["seconds"]
        return Result(tokens[job] / seconds, report["peak_memory_bytes"], args.peer_dtype, seconds)

    contest.print_heading()
    for job in tables:
        if job == "predict":
            contest.run([args.lapidary, "export", "--model", run, "--out", merged])
        contest.compare(args, job, partial(time_lapidary, job), partial(time_peer, job), False)
    results = [json.loads(line) for line in labelled.read_text().splitlines()]
    accuracy = statistics.fmean(row["prediction"] == row[header[1]] for row in results)
    confidence = statistics.fmean(row["confidence"] for row in results)
    print(f"\naccuracy {accuracy:.1%} and mean confidence {confidence:.1%}, on {len(results)} rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("table", type=Path)
    parser.add_argument("--held-out", type=int, default=1000)
    parser.add_argument("--peer-rows", type=int, help="time PyTorch's training on only so many")
    args = contest.parse_args(parser)
    with tempfile.TemporaryDirectory() as folder:
        compare_jobs(args, Path(folder))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Times what the Python package adds to a job, in turns with the other way, and prints medians.

Run it in a Python that has lapidary, pandas and pyarrow. With --peer, it also times short replies
of a loaded model beside transformers.

    scripts/benchmarks/time_python.py HuggingFaceTB/SmolLM2-135M-Instruct gsm8k-train.jsonl
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import contest
import pandas

import lapidary

IMPORT = "import time; t = time.perf_counter(); import lapidary; print(time.perf_counter() - t)"
TRAIN = """
import json, sys, lapidary
losses = []
lapidary.train(**json.loads(sys.argv[1]), on_step=lambda step: losses.append(step["loss"]))
"""
REPLY_TOKENS = 16


def in_turns(rounds: int, unit: str, ways: dict[str, Callable[[], float]]) -> None:
    figures: dict[str, list[float]] = {name: [] for name in ways}
    for turn in range(rounds):
        for name in list(ways)[:: -1 if turn % 2 else 1]:
            figures[name].append(ways[name]())
    for name, each in figures.items():
        spread = f"{min(each):.4g} to {max(each):.4g}"
        print(f"{name:<36}{statistics.median(each):>9.4g} {unit} ({spread})", flush=True)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_steps(args: argparse.Namespace, out: Path) -> None:
    """The steps are as short as any, so that a callback weighs as much as it can."""
    options = {"data": str(args.sample), "arch": "pico", "steps": 150, "out": str(out)}

    def speed_of(*command: object) -> float:
        contest.run(command)
        history = [json.loads(line) for line in (out / "history.jsonl").read_text().splitlines()]
        shutil.rmtree(out)
        return float(statistics.median(line["tokens_per_second"] for line in history))

    flags = [f"--{key}={value}" for key, value in options.items()]
    ways: dict[str, Callable[[], float]] = {
        "steps, from the command line": partial(speed_of, args.lapidary, "train", *flags),
        "steps, with on_step": partial(speed_of, sys.executable, "-c", TRAIN, json.dumps(options)),
    }
    in_turns(5 * args.rounds, "tokens/s", ways)


def time_preparing(args: argparse.Namespace, parquet: Path) -> None:
    sample = pandas.read_json(args.sample, lines=True)
    frame = sample.iloc[pandas.RangeIndex(args.rows) % len(sample)].reset_index(drop=True)
    frame = frame.apply(lambda column: frame.index.astype(str) + ". " + column)  # All unlike.
    frame.to_parquet(parquet)

    def prepare(data: object) -> float:
        return seconds_of(
            lambda: lapidary.inspect(model=args.model, data=data, limit=0, quiet=True)
        )

    ways: dict[str, Callable[[], float]] = {
        f"{args.rows} rows, from Parquet": partial(prepare, parquet),
        f"{args.rows} rows, from a frame": partial(prepare, frame),
    }
    in_turns(args.rounds, "s", ways)


def time_replies(args: argparse.Namespace, file: Path) -> None:
    lines = args.sample.read_text().splitlines()[:8]
    rows = [{"prompt": json.loads(line)["question"]} for line in lines]
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def one_by_one(predict: Callable[..., object]) -> float:
        ask = partial(predict, max_tokens=REPLY_TOKENS, quiet=True)
        return seconds_of(lambda: [ask(data=[row]) for row in rows]) / len(rows)

    def in_transformers() -> float:
        command = [sys.executable, contest.HERE / "torch_reply.py", args.model, file, "--batch", 1]
        command += ["--max-tokens", REPLY_TOKENS, "--dtype", contest.fastest_peer_dtype()]
        printed = contest.run(command, contest.KEEP_FREED_PAGES).stdout
        return float(json.loads(printed)["seconds"]) / len(rows)

    ways: dict[str, Callable[[], float]] = {
        "a reply, loading each time": partial(
            one_by_one, partial(lapidary.predict, model=args.model)
        ),
        "a reply, from a loaded model": partial(one_by_one, lapidary.load(args.model).predict),
    }
    if args.peer:
        ways["a reply, in transformers"] = in_transformers
    in_turns(args.rounds, "s", ways)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("sample", type=Path, help="JSON lines with a question and an answer")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", action="store_true", help="also time replies in transformers")
    parser.add_argument("--lapidary", type=Path, default=contest.ROOT / "build/lapidary")
    args = parser.parse_args()
    importing = [sys.executable, "-c", IMPORT]
    in_turns(5 * args.rounds, "s", {"import": lambda: float(contest.run(importing).stdout)})
    with tempfile.TemporaryDirectory() as folder:
        time_replies(args, Path(folder, "prompts.jsonl"))
        time_steps(args, Path(folder, "run"))
        time_preparing(args, Path(folder, "rows.parquet"))


if __name__ == "__main__":
    main()

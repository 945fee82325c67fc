#!/usr/bin/env python3
"""Times the preparation of the same records from each file format, in turns, and prints medians.

The job is `lapidary inspect`: reading, checking, rendering and tokenizing every record. The peer is
`datasets` with transformers' chat template, on all cores. Needs those two packages.

    scripts/benchmarks/compare_formats.py HuggingFaceTB/SmolLM2-135M-Instruct gsm8k-train.jsonl \
        --peer
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

FORMATS = ["jsonl", "jsonl.gz", "parquet"]
PEER = """
import os, sys, datasets, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
def encode(batch):
    chats = [[{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
             for question, answer in zip(batch["question"], batch["answer"])]
    return {"input_ids": tokenizer.apply_chat_template(chats, return_dict=False)}
data = datasets.Dataset.from_parquet(sys.argv[2], cache_dir=sys.argv[3])
data.map(encode, batched=True, remove_columns=data.column_names, num_proc=os.cpu_count())
"""


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("sample", type=Path, help="JSON lines with a question and an answer")
    parser.add_argument("--records", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", action="store_true", help="also time it, on the first size")
    parser.add_argument(
        "--lapidary", type=Path, default=Path(__file__).resolve().parents[2] / "build/lapidary"
    )
    return parser.parse_args()


def write_files(sample: Path, count: int, stem: Path) -> None:
    """The sample over and over, numbered so that no two records are the same."""
    import datasets

    records = [json.loads(line) for line in sample.read_text().splitlines()]
    with Path(f"{stem}.jsonl").open("w") as file:
        for index in range(count):
            record = records[index % len(records)]
            print(json.dumps({key: f"{index}. {record[key]}" for key in record}), file=file)
    with Path(f"{stem}.jsonl").open("rb") as plain, gzip.open(f"{stem}.jsonl.gz", "wb", 6) as out:
        shutil.copyfileobj(plain, out)
    datasets.Dataset.from_json(f"{stem}.jsonl", cache_dir=stem.parent).to_parquet(f"{stem}.parquet")


def measure(*words: object) -> tuple[float, float]:
    """Seconds and peak MB. GNU time is small, whereas a child of ours would start at our size."""
    command = ["/usr/bin/time", "-f", "%e %M", *map(str, words)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    seconds, kibibytes = log.split()[-2:]
    return float(seconds), int(kibibytes) * 1024 / 1e6


def main() -> None:
    args = parse_args()
    os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
    for count in args.records:
        with tempfile.TemporaryDirectory() as folder:
            stem = Path(folder) / "records"
            write_files(args.sample, count, stem)
            results: dict[str, list[tuple[float, float]]] = {}
            for turn in range(args.rounds):
                for name in FORMATS:
                    words = ["inspect", "--model", args.model, "--data", f"{stem}.{name}"]
                    results.setdefault(name, []).append(measure(args.lapidary, *words))
                if args.peer and count == args.records[0]:
                    words = [args.model, f"{stem}.parquet", f"{folder}/cache{turn}"]
                    peer = measure(sys.executable, "-c", PEER, *words)
                    results.setdefault("datasets", []).append(peer)
            for name, rounds in results.items():
                seconds, megabytes = map(statistics.median, zip(*rounds, strict=True))
                print(f"{count:>9} {name:<9} {seconds:7.2f} s {megabytes:6.0f} MB", flush=True)


if __name__ == "__main__":
    main()

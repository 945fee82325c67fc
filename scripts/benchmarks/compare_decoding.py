#!/usr/bin/env python3
"""Times single-stream decoding beside llama.cpp's, in turns, and prints the medians.

llama-bench runs lapidary's own export, with and without flash attention, and the faster counts. It
neither samples nor prints, while lapidary does both. Needs no Python package.

    scripts/benchmarks/compare_decoding.py HuggingFaceTB/SmolLM2-135M-Instruct --llama-cpp FOLDER
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

OPTIONS = {"bf16": ["--dtype", "bf16"], "q8_0": ["--base-dtype", "q8_0"]}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--prompt", default="1, 2, 3,", help="one that the model does not end")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--llama-cpp", type=Path, default=Path(), help="default: on PATH")
    parser.add_argument(
        "--lapidary", type=Path, default=Path(__file__).resolve().parents[2] / "build/lapidary"
    )
    return parser.parse_args()


def run(*words: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in words], capture_output=True, text=True, check=True)


def time_lapidary(args: argparse.Namespace, dtype: str) -> float:
    words = ["--model", args.model, "--prompt", args.prompt, "--max-tokens", args.tokens]
    words += ["--temperature", 0, "--device", "cpu", "--threads", args.threads, *OPTIONS[dtype]]
    log = run(args.lapidary, "generate", "--raw", *words).stderr
    found = re.search(rf"^{args.tokens} tokens, ([\d.]+) a second", log, re.MULTILINE)
    if not found:
        sys.exit(f"the model stopped early; choose another --prompt:\n{log}")
    return float(found[1])


def time_llama_cpp(args: argparse.Namespace, file: Path) -> float:
    words = ["-m", file, "-p", 0, "-n", args.tokens, "-t", args.threads, "-r", 1, "-fa", "0,1"]
    results = json.loads(run(args.llama_cpp / "llama-bench", *words, "-o", "json").stdout)
    return max(float(result["avg_ts"]) for result in results)


def main() -> None:
    args = parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for dtype in OPTIONS:
            file = Path(folder) / f"{dtype}.gguf"
            run(args.lapidary, "export", "--model", args.model, "--dtype", dtype, "--out", file)
            rounds = [
                (time_lapidary(args, dtype), time_llama_cpp(args, file)) for _ in range(args.rounds)
            ]
            ours, theirs = (statistics.median(side) for side in zip(*rounds, strict=True))
            print(f"{dtype}: {ours:.1f} tokens/s, llama.cpp {theirs:.1f}, {ours / theirs:.2f}x")


if __name__ == "__main__":
    main()

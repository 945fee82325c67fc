#!/usr/bin/env python3
"""Compares `eval --task choice` on PIQA with lm-evaluation-harness: results and time, in fp32.

Needs lm-eval. The harness's time leaves out loading the model, and lapidary's does not. Exits with
1 if a log-likelihood differs by more than 1e-3 from the harness's with its softmax in fp64. In
fp32, PyTorch's log_softmax is itself off by about 1e-5 a token, always the same way.

    scripts/checks/check_choices.py HuggingFaceTB/SmolLM2-135M-Instruct valid.jsonl
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from transformers import PreTrainedTokenizerFast

TOLERANCE = 1e-3


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("piqa", type=Path, help="NAME.jsonl, with NAME-labels.lst beside it")
    parser.add_argument("--limit", type=int, default=1 << 30)
    parser.add_argument("--batch-size", type=int, default=16, help="the harness's")
    parser.add_argument(
        "--lapidary", type=Path, default=Path(__file__).resolve().parents[2] / "build/lapidary"
    )
    return parser.parse_args()


def run_lapidary(args: argparse.Namespace) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "predictions.jsonl"
        words = [args.lapidary, "eval", "--model", args.model, "--data", args.piqa]
        words += ["--task", "choice", "--limit", args.limit, "--predictions", saved]
        subprocess.run([*map(str, words), "--dtype", "fp32", "--device", "cpu"], check=True)
        lines = saved.read_text().splitlines()
    return [json.loads(line) for line in lines]


def main() -> int:
    args = parse_args()
    start = time.perf_counter()
    predictions = run_lapidary(args)
    our_seconds = time.perf_counter() - start
    print(f"lapidary: {our_seconds:.1f} s")

    ours = [value for prediction in predictions for value in prediction["log_likelihoods"]]
    lines = args.piqa.read_bytes().splitlines()
    records = [json.loads(lines[prediction["index"]]) for prediction in predictions]
    requests = [
        Instance(
            "loglikelihood", {}, (f"Question: {record['goal']}\nAnswer:", f" {record[key]}"), 0
        )
        for record in records
        for key in ("sol1", "sol2")
    ]

    # transformers 5's GPT2Tokenizer leaves out the Digits step of SmolLM2's tokenizer.json.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(args.model)
    harness = HFLM(
        args.model, tokenizer=tokenizer, dtype="float32", device="cpu", batch_size=args.batch_size
    )
    for softmax_dtype in (torch.float32, torch.float64):
        harness.softmax_dtype = softmax_dtype
        start = time.perf_counter()
        theirs = [value for value, _ in harness.loglikelihood(requests, disable_tqdm=True)]
        seconds = time.perf_counter() - start
        worst = max(abs(one - other) for one, other in zip(ours, theirs, strict=True))
        print(f"harness, softmax in {softmax_dtype}: {seconds:.1f} s, {seconds / our_seconds:.2f}x")
        print(f"the largest difference in {len(ours)} log-likelihoods: {worst:.1e}", flush=True)
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Checks that transformers loads a trained folder as it stands, and agrees with lapidary on it.

Compares the token ids and the loss on a text file, and a greedy continuation of a prompt. Prints
one line for each comparison, and exits with 1 if any fails. Needs torch and transformers.

    scripts/checks/check_transformers.py runs/shakespeare held_out.txt
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

LOSS_TOLERANCE = 1e-5  # Relative. Both sides compute in fp32, but sum in different orders.


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+", help="--out folders of training runs")
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--seq-len", type=int, default=64)
    parser.add_argument("--prompt", default="The first")
    parser.add_argument("--max-tokens", type=int, default=24)
    parser.add_argument(
        "--lapidary", type=Path, default=Path(__file__).resolve().parents[2] / "build/lapidary"
    )
    return parser.parse_args()


def run_lapidary(args: argparse.Namespace, command: str, *options: object) -> Any:  # noqa: ANN401
    line = [args.lapidary, command, "--model", args.model, "--dtype", "fp32", "--json", *options]
    done = subprocess.run([str(word) for word in line], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def evaluate(args: argparse.Namespace, data: Path) -> tuple[float, int]:
    result = run_lapidary(args, "eval", "--data", data, "--seq-len", args.seq_len)
    return result["loss"], result["tokens"]


def evaluate_ids(args: argparse.Namespace, windows: list[list[int]]) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        records = Path(folder) / "windows.jsonl"
        records.write_text("".join(json.dumps({"input_ids": ids}) + "\n" for ids in windows))
        return evaluate(args, records)


def summed_loss(model: PreTrainedModel, window: list[int]) -> float:
    ids = torch.tensor(window)
    logits = model(input_ids=ids[None, :-1]).logits[0]
    return float(torch.nn.functional.cross_entropy(logits.double(), ids[1:], reduction="sum"))


def greedy_ids(model: PreTrainedModel, prompt: list[int], count: int) -> list[int]:
    ids = torch.tensor([prompt])
    output = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False
    )
    return list(output[0, len(prompt) :].tolist())


def compare(name: str, ours: object, theirs: object, agree: bool) -> bool:
    print(f"{'ok' if agree else 'DIFFERS':8}{name}: lapidary {ours}, transformers {theirs}")
    return agree


def check(args: argparse.Namespace) -> bool:
    print(args.model)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model, loading = AutoModelForCausalLM.from_pretrained(
        args.model, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if any(loading.values()):
        sys.exit(f"transformers did not load {args.model} cleanly: {loading}")

    # In lapidary a user's text never becomes a control token.
    text = args.text.read_bytes().decode("utf-8-sig")
    ids = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
    windows = [
        [tokenizer.bos_token_id, *ids[start : start + args.seq_len]]
        for start in range(0, len(ids), args.seq_len)
    ]
    their_loss = sum(summed_loss(model, window) for window in windows) / len(ids)
    prompt = tokenizer.encode(args.prompt, split_special_tokens=True)
    their_ids = greedy_ids(model, prompt, args.max_tokens)

    loss, tokens = evaluate(args, args.text)
    # The same loss to the last bit, from text and from the other tokenizer's ids, means equal ids.
    from_ids = evaluate_ids(args, windows)
    sampling = ["--temperature", 0, "--max-tokens", args.max_tokens]
    our_ids = run_lapidary(args, "generate", "--raw", "--prompt", args.prompt, *sampling)[
        "token_ids"
    ]

    results = [
        compare("tokens", tokens, len(ids), tokens == len(ids)),
        compare("our loss on each side's ids", loss, from_ids[0], from_ids == (loss, tokens)),
        compare("loss", loss, their_loss, math.isclose(loss, their_loss, rel_tol=LOSS_TOLERANCE)),
        compare("greedy ids", our_ids, their_ids, our_ids == their_ids),
    ]
    return all(results)


def main() -> int:
    args = parse_args()
    torch.set_grad_enabled(False)
    results = [check(argparse.Namespace(model=model, **vars(args))) for model in args.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

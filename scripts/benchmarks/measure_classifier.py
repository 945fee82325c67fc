#!/usr/bin/env python3
"""Fine-tunes a model with LoRA on a CSV of text and labels, and scores it on held-out rows.

Prints the exact match of greedy replies before and after, the training time, and how many of the
replies transformers with PEFT repeats. Other options go to `lapidary finetune`. Needs torch,
transformers and peft.

    scripts/benchmarks/measure_classifier.py HuggingFaceTB/SmolLM2-135M-Instruct \
        banking77-train.csv runs/bank
"""

import argparse
import csv
import json
import random
import subprocess
import time
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer, PreTrainedModel

MAX_TOKENS = 24


def ask_lapidary(program: Path, model: object, questions: list[str]) -> list[str]:
    options = f"--temperature 0 --max-tokens {MAX_TOKENS} --json".split()
    done = subprocess.run(
        [program, "chat", "--model", str(model), *options],
        input="".join(f"{question}\n/new\n" for question in questions),
        capture_output=True,
        text=True,
        check=True,
    )
    return [json.loads(line)["text"] for line in done.stdout.split("\n") if line]


def ask_transformers(model: PreTrainedModel, adapter: Path, questions: list[str]) -> list[str]:
    batch_size = 50
    tokenizer = AutoTokenizer.from_pretrained(adapter, padding_side="left")
    replies = []
    for first in range(0, len(questions), batch_size):
        chats = [
            [{"role": "user", "content": text}] for text in questions[first : first + batch_size]
        ]
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
        )
        output = model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        replies += tokenizer.batch_decode(
            output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )
    return replies


def agreement(first: list[str], second: list[str]) -> str:
    equal = sum(one == other for one, other in zip(first, second, strict=True))
    return f"{equal} of {len(first)} ({equal / len(first):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a folder or a hub id")
    parser.add_argument("table", type=Path, help="a header, then rows of a text and its label")
    parser.add_argument("out", type=Path)
    parser.add_argument("--held-out", type=int, default=500)
    parser.add_argument(
        "--lapidary", type=Path, default=Path(__file__).resolve().parents[2] / "build/lapidary"
    )
    args, options = parser.parse_known_args()

    with args.table.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    held_out = random.Random(0).sample(rows, args.held_out)
    questions = [" ".join(text.split()) for text, _ in held_out]  # `chat` reads a line at a time.
    labels = [label for _, label in held_out]
    args.out.mkdir(parents=True, exist_ok=True)
    training, adapter = args.out / "train.csv", args.out / "adapter"
    with training.open("w", newline="", encoding="utf-8") as file:
        unseen = set(questions)
        csv.writer(file).writerows(
            [header, *(row for row in rows if " ".join(row[0].split()) not in unseen)]
        )

    start = time.monotonic()
    columns = ["--prompt-column", header[0], "--response-column", header[1]]
    command = ["finetune", "--model", args.model, "--data", training, *columns, "--out", adapter]
    subprocess.run([args.lapidary, *command, "--lora-rank", "16", *options], check=True)
    print(f"fine-tuning took {time.monotonic() - start:.0f} s", flush=True)

    replies = ask_lapidary(args.lapidary, adapter, questions)
    print("exact match after:", agreement(replies, labels), flush=True)
    model = AutoPeftModelForCausalLM.from_pretrained(adapter, dtype=torch.float32)
    repeated = ask_transformers(model, adapter, questions)
    print("PEFT gives the same reply:", agreement(repeated, replies), flush=True)
    before = ask_transformers(model.unload(), adapter, questions)
    print("exact match before, in transformers:", agreement(before, labels))


if __name__ == "__main__":
    main()

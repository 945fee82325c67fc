#!/usr/bin/env python3
"""Times a classifier in PyTorch, as a careful user would run it, and prints one JSON object.

`train` is one epoch of LoRA with PEFT, in shuffled batches that are padded to their longest text.
`predict` is a transformers pipeline, in batches. The table has a header, then a text and its label
in each row. Needs torch, transformers and peft.

    scripts/benchmarks/torch_classify.py train MODEL rows.csv --batch 16
"""

import argparse
import csv
import json
import random
import resource
import time
from collections.abc import Callable
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

Rows = list[list[str]]


def prepare_training(args: argparse.Namespace, rows: Rows) -> Callable[[], object]:
    numbers = {label: number for number, label in enumerate(sorted({row[1] for row in rows}))}
    tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    base = AutoModelForSequenceClassification.from_pretrained(
        args.model, dtype=args.dtype, num_labels=len(numbers), pad_token_id=tokenizer.pad_token_id
    )
    adapter = LoraConfig(task_type="SEQ_CLS", r=16, lora_alpha=32, target_modules="all-linear")
    model = get_peft_model(base, adapter).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=5e-4, fused=True)
    random.Random(0).shuffle(rows)

    def train() -> None:
        for first in range(0, len(rows), args.batch):
            texts, labels = zip(*rows[first : first + args.batch], strict=True)
            # Padding follows each text, so the causal mask alone keeps it from the last token.
            ids = tokenizer(list(texts), padding=True, return_tensors="pt")["input_ids"]
            with torch.autocast("cpu", torch.bfloat16, args.dtype == torch.bfloat16):
                answers = torch.tensor([numbers[label] for label in labels])
                loss = model(input_ids=ids, labels=answers, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()

    return train


def prepare_prediction(args: argparse.Namespace, rows: Rows) -> Callable[[], object]:
    classify = pipeline("text-classification", args.model, dtype=args.dtype, device="cpu")
    return lambda: classify([row[0] for row in rows], batch_size=args.batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["train", "predict"])
    parser.add_argument("model")
    parser.add_argument("table", type=Path)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--dtype", choices=["fp32", "bf16"], default="bf16")
    args = parser.parse_args()
    args.dtype = torch.bfloat16 if args.dtype == "bf16" else torch.float32
    with args.table.open(newline="", encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    work = (prepare_training if args.job == "train" else prepare_prediction)(args, rows)
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"seconds": seconds, "peak_memory_bytes": memory}))


if __name__ == "__main__":
    main()

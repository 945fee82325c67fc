#!/usr/bin/env python3
"""Compares lapidary with transformers and PEFT on a pretrained model and a few records.

Checks the fp32 loss, the bf16 error against PyTorch's own, and the losses of full and of LoRA
training, in which every step takes all the records. Prints a line for each comparison, and exits
with 1 if any fails. Needs torch, transformers and peft.

    scripts/checks/check_finetuning.py HuggingFaceTB/SmolLM2-135M-Instruct \
        examples/finetune/chats.jsonl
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
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, PreTrainedModel

LOSS_TOLERANCE = 1e-4
TRAINING_TOLERANCE = 1e-3
BF16_ERROR_RATIO = 2
WEIGHT_DECAY = 0.1

Record = dict[str, list[int]]


class Lapidary:
    def __init__(self, program: Path, scratch: Path) -> None:
        self.program = program
        self.scratch = scratch

    def run(self, *words: object) -> list[Any]:
        line = [str(word) for word in (self.program, *words, "--json")]
        done = subprocess.run(line, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return [json.loads(line) for line in done.stdout.split("\n") if line]

    def data(self, records: list[Record]) -> Path:
        path = self.scratch / "records.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    def loss(self, model: object, records: list[Record], dtype: str) -> float:
        options = ["--model", model, "--data", self.data(records), "--dtype", dtype]
        return float(self.run("eval", *options)[0]["loss"])

    def train(
        self, model: object, records: list[Record], steps: int, lr: float, out: Path
    ) -> list[float]:
        recipe = f"""--dtype fp32 --val-fraction 0 --batch-size {len(records)} --steps {steps}
            --lr {lr} --schedule constant --warmup-steps 0 --weight-decay {WEIGHT_DECAY}"""
        self.run(
            "finetune",
            "--model",
            model,
            "--data",
            self.data(records),
            "--out",
            out,
            *recipe.split(),
        )
        return [
            json.loads(line)["loss"] for line in (out / "metrics.jsonl").read_text().splitlines()
        ]


def load(model: object, dtype: torch.dtype = torch.float32) -> PreTrainedModel:
    is_adapter = (Path(str(model)) / "adapter_config.json").exists()
    loaded = (AutoPeftModelForCausalLM if is_adapter else AutoModelForCausalLM).from_pretrained(
        str(model), dtype=dtype, attn_implementation="eager"
    )
    loaded.get_input_embeddings().padding_idx = None  # Or that row loses part of its gradient.
    return loaded


def mean_loss(model: PreTrainedModel, records: list[Record]) -> torch.Tensor:
    def padded(key: str, padding: int) -> torch.Tensor:
        rows = [torch.tensor(record[key]) for record in records]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding)

    return model(input_ids=padded("input_ids", 0), labels=padded("labels", -100)).loss


def loss_of(model: PreTrainedModel, records: list[Record]) -> float:
    with torch.no_grad():
        return float(mean_loss(model, records))


def train(model: PreTrainedModel, records: list[Record], steps: int, lr: float) -> list[float]:
    trainable = [tensor for tensor in model.parameters() if tensor.requires_grad]
    groups = [
        {
            "params": [tensor for tensor in trainable if tensor.ndim > 1],
            "weight_decay": WEIGHT_DECAY,
        },
        {"params": [tensor for tensor in trainable if tensor.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=lr, betas=(0.9, 0.95), fused=True)
    losses = []
    for _ in range(steps):
        loss = mean_loss(model, records)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trainable, 1)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def report(name: str, difference: float, limit: float, detail: str) -> bool:
    passed = difference <= limit
    print(
        f"{name}: {difference:.2g}, limit {limit:.2g} ({detail}): {'ok' if passed else 'FAILED'}",
        flush=True,
    )
    return passed


def check_losses(ours: Lapidary, name: str, records: list[Record]) -> list[bool]:
    exact, narrow = load(name), load(name, torch.bfloat16)
    expected = loss_of(exact, records)
    difference = abs(ours.loss(name, records, "fp32") - expected)
    fp32 = report("fp32 loss", difference, LOSS_TOLERANCE, f"transformers has {expected:.6f}")

    # Record by record, since errors would cancel in the mean.
    each = [loss_of(exact, [record]) for record in records]
    theirs = math.dist(each, [loss_of(narrow, [record]) for record in records])
    own = math.dist(each, [ours.loss(name, [record], "bf16") for record in records])
    scale = math.sqrt(len(records))
    detail = f"RMS of {own / scale:.2g} against {theirs / scale:.2g}"
    return [fp32, report("bf16 error over PyTorch's", own / theirs, BF16_ERROR_RATIO, detail)]


def check_training(
    ours: Lapidary, name: str, records: list[Record], steps: int, *, lora: bool
) -> list[bool]:
    kind, lr = ("LoRA", 3e-4) if lora else ("full", 2e-5)
    model, start, out = load(name), name, ours.scratch / kind
    if lora:  # Both sides start from the adapter that PEFT draws.
        torch.manual_seed(0)
        config = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
        model, start = get_peft_model(model, config), str(ours.scratch / "start")
        model.save_pretrained(start)
    expected = train(model, records, steps, lr)
    actual = ours.train(start, records, steps, lr, out)
    worst = max(abs(first - second) for first, second in zip(actual, expected, strict=True))
    detail = f"loss from {expected[0]:.4f} to {expected[-1]:.4f}"
    results = [report(f"{steps} steps of {kind} training", worst, TRAINING_TOLERANCE, detail)]

    final = ours.loss(out, records, "fp32")
    merged = ours.scratch / f"{kind} export"
    ours.run("export", "--model", out, "--out", merged)
    for what, folder in (("result", out), ("export", merged)):
        difference = abs(loss_of(load(folder), records) - final)
        results.append(
            report(
                f"{kind} {what} in transformers", difference, LOSS_TOLERANCE, f"loss {final:.4f}"
            )
        )
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a folder or a hub id")
    parser.add_argument("data", type=Path)
    parser.add_argument("--records", type=int, default=12)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument(
        "--lapidary", type=Path, default=Path(__file__).resolve().parents[2] / "build/lapidary"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        ours = Lapidary(args.lapidary, Path(scratch))
        shown = ours.run(
            "inspect", "--model", args.model, "--data", args.data, "--limit", args.records
        )
        records = [{key: line[key] for key in ("input_ids", "labels")} for line in shown]
        results = check_losses(ours, args.model, records)
        for lora in (False, True):
            results += check_training(ours, args.model, records, args.steps, lora=lora)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

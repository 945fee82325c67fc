#!/usr/bin/env python3
"""Checks that transformers gives a classifier's predictions, in fp32.

The model is a folder that `finetune --label-column` or `export` wrote. The texts, one on each line,
go in one batch that is padded on the right, and in one that is padded on the left. Needs torch,
transformers and peft.

    scripts/checks/check_classifier.py runs/tickets texts.txt
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from peft import AutoPeftModelForSequenceClassification
from transformers import AutoModelForSequenceClassification, AutoTokenizer

TOLERANCE = 1e-5


def predict(args: argparse.Namespace, labels: list[str]) -> torch.Tensor:
    """Each text's probabilities, or its number."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "rows.jsonl"
        command = ["predict", "--model", args.model, "--data", args.texts, "--out", out]
        subprocess.run([args.lapidary, *command, "--probabilities", "--dtype", "fp32"], check=True)
        rows = [json.loads(line) for line in out.read_text().splitlines()]
    if "probabilities" not in rows[0]:
        return torch.tensor([[row["prediction"]] for row in rows], dtype=torch.float64)
    table = [[row["probabilities"][label] for label in labels] for row in rows]
    return torch.tensor(table, dtype=torch.float64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("texts", type=Path)
    parser.add_argument(
        "--lapidary", type=Path, default=Path(__file__).resolve().parents[2] / "build/lapidary"
    )
    args = parser.parse_args()
    labels_file = args.model / "classifier_config.json"
    if labels_file.exists():
        model = AutoPeftModelForSequenceClassification.from_pretrained(
            args.model, dtype=torch.float32, **json.loads(labels_file.read_text())
        )
    else:
        model = AutoModelForSequenceClassification.from_pretrained(args.model, dtype=torch.float32)
    names = {int(number): name for number, name in model.config.id2label.items()}
    ours = predict(args, [names[number] for number in range(len(names))])
    kind = model.config.problem_type
    if kind != "regression":
        ours = ours.log() if kind == "single_label_classification" else ours.logit()

    worst = 0.0
    for side in ["right", "left"]:
        tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side=side)
        tokenizer.pad_token_id = model.config.pad_token_id
        batch = tokenizer(args.texts.read_text().splitlines(), padding=True, return_tensors="pt")
        with torch.no_grad():
            logits = model(batch["input_ids"], batch["attention_mask"]).logits.double()
        if kind == "single_label_classification":
            logits = logits.log_softmax(-1)
        error = ((ours - logits).norm() / logits.norm()).item()
        print(f"padded on the {side}, the logits have a relative error of {error:.1e}")
        worst = max(error, worst)
    sys.exit(0 if worst <= TOLERANCE else "transformers gives other logits")


if __name__ == "__main__":
    main()

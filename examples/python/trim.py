"""Cuts a model's vocabulary down to one job's data, so that it trains faster."""

from pathlib import Path

import lapidary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).parents[1]

orders = EXAMPLES / "extract/train.jsonl"
trimmed = lapidary.trim(model=MODEL, data=orders, out="runs/trimmed")
print("parameters:", trimmed["parameters_before"], "->", trimmed["parameters"])

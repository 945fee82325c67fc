"""Trains with DPO on pairs of a better and a worse reply, and scores other pairs."""

from pathlib import Path

import lapidary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).parents[1]

pairs = EXAMPLES / "preferences"
run = lapidary.finetune(model=MODEL, data=pairs / "train.jsonl", lora_rank=16, out="runs/dpo")
scores = lapidary.evaluate(model=run["out"], data=pairs / "test.jsonl")
print("pairs ranked rightly:", scores["reward_accuracy"])

"""Teaches a model to call tools, and measures its calls."""

from pathlib import Path

import lapidary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).parents[1]

calls = EXAMPLES / "tools"
run = lapidary.finetune(
    model=MODEL, data=calls / "train.jsonl", chat_template="default", lora_rank=16, out="runs/calls"
)
print("accuracy:", lapidary.evaluate(model=run["out"], data=calls / "test.jsonl")["accuracy"])

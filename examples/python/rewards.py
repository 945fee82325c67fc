"""Trains with GRPO, and a reward that is a Python function."""

from pathlib import Path
from typing import Any

import lapidary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).parents[1]


def names_the_city(record: dict[str, Any], replies: list[str]) -> list[float]:
    """A reply earns 1 for the right city, less a little for its length."""
    return [(record["answer"]["city"] in reply) - len(reply) / 500 for reply in replies]


run = lapidary.finetune(
    model=MODEL,
    data=EXAMPLES / "rewards/train.jsonl",
    objective="grpo",
    reward=["json", names_the_city],
    reply_tokens=32,
    lora_rank=16,
    out="runs/grpo",
)
print("reward:", run["val_reward_before"], "->", run["val_reward"])

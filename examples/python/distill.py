"""Fine-tunes a small model on the probabilities that a larger one gives."""

from pathlib import Path

import lapidary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).parents[1]

run = lapidary.finetune(
    model=MODEL,
    teacher="HuggingFaceTB/SmolLM2-360M-Instruct",
    data=EXAMPLES / "finetune/chats.jsonl",
    lora_rank=16,
    out="runs/distilled",
    on_step=lambda step: print(f"step {step['step']}: {step['kl']:.3f} nats from the teacher"),
    quiet=True,
)
print(run)

"""Teaches a model to turn a message into JSON, and holds its replies to a schema."""

from pathlib import Path

import lapidary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).parents[1]

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "gem": {"type": "string"},
        "item": {"type": "string"},
        "count": {"type": "integer"},
        "city": {"type": ["string", "null"]},
        "urgent": {"type": "boolean"},
    },
    "required": ["name", "gem", "item", "count", "city", "urgent"],
}

orders = EXAMPLES / "extract"
run = lapidary.finetune(model=MODEL, data=orders / "train.jsonl", lora_rank=16, out="runs/extract")
print("accuracy:", lapidary.evaluate(model=run["out"], data=orders / "test.jsonl")["accuracy"])

messages = [{"prompt": "Three amber necklaces for Imani in Lagos, please."}]
print(lapidary.predict(model=run["out"], data=messages, schema=SCHEMA)["records"][0]["prediction"])

"""Trains a classifier on a spreadsheet, and labels new texts with it."""

from pathlib import Path

import lapidary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).parents[1]

run = lapidary.finetune(
    model=MODEL,
    data=EXAMPLES / "finetune/tickets.csv",
    prompt_column="ticket",
    label_column="team",
    lora_rank=16,
    out="runs/teams",
)

classifier = lapidary.load(run["out"])
tickets = [{"ticket": "The clasp broke on the first day"}, {"ticket": "Where is my invoice?"}]
for row in classifier.predict(data=tickets)["records"]:
    print(row["ticket"], "->", row["prediction"], row["confidence"])

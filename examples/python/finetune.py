"""Fine-tunes a model on chats, talks to it, and exports it for Ollama."""

from pathlib import Path

import lapidary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).parents[1]

chats = EXAMPLES / "finetune/chats.jsonl"
run = lapidary.finetune(model=MODEL, data=chats, lora_rank=16, out="runs/chats")

if lapidary.is_main_process():  # Under mpirun, all the processes train, and one does the rest.
    chat = lapidary.chat(model=run["out"], max_tokens=80)
    print(chat.reply("What is a geode?")["text"])
    print(chat.reply("Where can I find one?")["text"])
    lapidary.export(model=run["out"], dtype="q8_0", out="runs/chats.gguf")

#!/usr/bin/env python3
"""Times one epoch of fine-tuning on real records in PyTorch, as a careful user would run it.

Reads the examples that `lapidary inspect --json` prints. Batches are padded, and logits are made
for scored tokens only. Prints one JSON object. Needs torch, transformers and, for --lora, peft.

    lapidary inspect --model M --data rows.jsonl --json > examples.jsonl
    scripts/benchmarks/torch_finetune.py M examples.jsonl --batch 8 --lora 16
"""

import argparse
import json
import random
import resource
import time
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM

USUAL_TARGETS = r"(?!.*_tower).*\.((q|k|v|o|gate|up|down|in|out)_proj|in_proj_(qkv|z)|w[123])"


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("examples", type=Path)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--dtype", choices=["fp32", "bf16"], default="bf16")
    parser.add_argument("--lora", type=int, metavar="RANK", help="adapt the usual layers")
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    with args.examples.open() as lines:
        rows = [json.loads(line) for line in lines]
    random.Random(0).shuffle(rows)
    frozen_in_bf16 = args.lora and args.dtype == "bf16"
    config = AutoConfig.from_pretrained(args.model).get_text_config()
    # Later versions of transformers can keep prompts out of these layers, if attention has a mask.
    has_shared_layers = getattr(config, "num_kv_shared_layers", 0) > 0
    model = AutoModelForCausalLM.from_pretrained(
        args.model,
        dtype=torch.bfloat16 if frozen_in_bf16 else torch.float32,
        attn_implementation="eager" if has_shared_layers else None,
    )
    trunk, head = model.model, model.lm_head
    if args.lora:
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(
            model, LoraConfig(r=args.lora, lora_alpha=32, target_modules=USUAL_TARGETS)
        )
    model.train()
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=5e-4 if args.lora else 5e-5, fused=True)

    start = time.perf_counter()
    for first in range(0, len(rows), args.batch):
        batch = rows[first : first + args.batch]
        # Padding follows each example, so the causal mask alone keeps it out of the scored tokens.
        ids = pad_sequence([torch.tensor(row["input_ids"][:-1]) for row in batch], batch_first=True)
        labels = pad_sequence(
            [torch.tensor(row["labels"][1:]) for row in batch], batch_first=True, padding_value=-100
        )
        scored = labels != -100
        wanted = ids.shape[1] - int(scored.any(dim=0).int().argmax())
        hint = {"logits_to_keep": wanted} if has_shared_layers else {}
        with torch.autocast("cpu", torch.bfloat16, args.dtype == "bf16"):
            hidden = trunk(input_ids=ids, use_cache=False, **hint).last_hidden_state
            logits = head(hidden[:, -wanted:][scored[:, -wanted:]])
            loss = torch.nn.functional.cross_entropy(logits.float(), labels[scored])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
    result = {
        "seconds": round(time.perf_counter() - start, 2),
        "tokens": sum(len(row["input_ids"]) - 1 for row in rows),
        "last_loss": round(loss.item(), 4),
        "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()

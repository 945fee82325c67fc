#!/usr/bin/env python3
"""Times DPO, distillation or GRPO with LoRA in TRL, set up to be as fast as it can on a CPU.

Reads the JSONL that compare_objectives.py writes, and prints one JSON object. The time is that of
the training loop and of DPO's reference pass. Unlike TRL's defaults, nothing is recomputed, batches
hold records of like lengths and are not padded to a multiple of 128, and in bf16 the adapters are
bf16 too, which spares every cast. In DPO and GRPO the head computes only the scored tokens, as TRL
does on a GPU. Needs torch, transformers, peft, datasets and trl 1.21.

    scripts/benchmarks/torch_objectives.py dpo M pairs.jsonl --batch 8 --lora 16 --lr 1e-5
"""

import argparse
import contextlib
import json
import re
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import trl.trainer.utils
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    Trainer,
    TrainingArguments,
)
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer
from trl.experimental.gkd import GKDConfig, GKDTrainer

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
BY_LENGTH = {"train_sampling_strategy": "group_by_length", "max_length": None}

Record = dict[str, Any]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["dpo", "distill", "grpo"])
    parser.add_argument("model")
    parser.add_argument("records", type=Path)
    parser.add_argument("--batch", type=int, required=True, help="pairs, chats or prompts")
    parser.add_argument("--lora", type=int, metavar="RANK", required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    parser.add_argument(
        "--attention",
        choices=["eager", "sdpa"],
        default="eager",
        help="eager is the faster on short chats",
    )
    parser.add_argument("--teacher")
    parser.add_argument("--replies", type=int, default=8)
    parser.add_argument("--reply-tokens", type=int, default=64)
    parser.add_argument("--pattern", type=re.compile)
    return parser.parse_args()


def turn(role: str, text: str) -> list[Record]:
    return [{"role": role, "content": text}]


class Job:
    """Makes a trainer, and keeps what only its hooks can see."""

    def __init__(self, args: argparse.Namespace, folder: str) -> None:
        self.args = args
        self.reference_seconds = 0.0
        self.reply_lengths: list[int] = []
        self.rewards: list[float] = []
        self.tokenizer = AutoTokenizer.from_pretrained(args.model)
        lora = LoraConfig(
            r=args.lora, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"
        )
        self.model = get_peft_model(self.load(args.model), lora, autocast_adapter_dtype=False)
        self.settings = {
            "output_dir": folder,
            "per_device_train_batch_size": args.batch,
            "num_train_epochs": args.epochs,
            "learning_rate": args.lr,
            "optim": "adamw_torch_fused",
            "use_cpu": True,
            "bf16": False,  # That is, no autocast: the weights already have their type.
            "gradient_checkpointing": False,
            "pad_to_multiple_of": None,
            "remove_unused_columns": False,
            "logging_strategy": "no",
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }

    def load(self, name: str) -> PreTrainedModel:
        return AutoModelForCausalLM.from_pretrained(
            name, dtype=DTYPES[self.args.dtype], attn_implementation=self.args.attention
        )

    def length(self, messages: list[Record]) -> int:
        return len(self.tokenizer.apply_chat_template(messages)["input_ids"])

    def trainer(
        self,
        trainer_type: type[Trainer],
        config: TrainingArguments,
        records: list[Record],
        **more: object,
    ) -> Trainer:
        return trainer_type(
            model=self.model,
            args=config,
            train_dataset=Dataset.from_list(records),
            processing_class=self.tokenizer,
            **more,
        )

    def dpo(self, records: list[Record]) -> Trainer:
        pairs: list[Record] = []
        for record in records:
            prompt = turn("user", record["prompt"])
            replies = {side: turn("assistant", record[side]) for side in ("chosen", "rejected")}
            length = max(self.length(prompt + reply) for reply in replies.values())
            pairs.append({"prompt": prompt, **replies, "length": length})
        # The reference pass takes the records in order, so this leaves it the least padding.
        pairs.sort(key=lambda pair: pair["length"])

        # TRL makes that pass in the trainer's constructor, among work that is not timed.
        def timed_pass(*given: object) -> Dataset:
            start = time.perf_counter()
            scored = DPOTrainer._precompute_ref_logps(*given)
            self.reference_seconds += time.perf_counter() - start
            return scored

        timed = type("TimedDPOTrainer", (DPOTrainer,), {"_precompute_ref_logps": timed_pass})
        config = DPOConfig(**self.settings, **BY_LENGTH, precompute_ref_log_probs=True)
        return self.trainer(timed, config, pairs)

    def distill(self, records: list[Record]) -> Trainer:
        """GKD without samples (lmbda 0) and with beta 0 is forward KL on the records' replies."""
        teacher = self.load(self.args.teacher)
        teacher.config.use_cache = False
        chats = [record | {"length": self.length(record["messages"])} for record in records]
        config = GKDConfig(**self.settings, **BY_LENGTH, lmbda=0.0, beta=0.0, temperature=1.0)
        return self.trainer(GKDTrainer, config, chats, teacher_model=teacher)

    def grpo(self, records: list[Record]) -> Trainer:
        prompts = [record | {"prompt": turn("user", record["prompt"])} for record in records]
        config = GRPOConfig(
            **self.settings | {"per_device_train_batch_size": self.args.batch * self.args.replies},
            num_generations=self.args.replies,
            max_completion_length=self.args.reply_tokens,
        )
        return self.trainer(GRPOTrainer, config, prompts, reward_funcs=self.match)

    def match(
        self,
        completions: list[list[Record]],
        completion_ids: list[list[int]],
        answer: list[str],
        **_: object,
    ) -> list[float]:
        rewards = []
        for (message,), expected in zip(completions, answer, strict=True):
            given = message["content"].strip()
            if self.args.pattern:
                given = (self.args.pattern.findall(given) or [None])[-1]
            rewards.append(float(given == expected))
        self.reply_lengths += map(len, completion_ids)
        self.rewards += rewards
        return rewards


def main() -> None:
    args = parse_args()
    with args.records.open(encoding="utf-8") as lines:
        records = [json.loads(line) for line in lines]
    # TRL's head skips prompts and padding only where this is true. Its kernels ask for themselves.
    trl.trainer.utils._use_triton = lambda _: True
    # The trainer prints its summary, and stdout is for the report alone.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        job = Job(args, folder)
        trainer = getattr(job, args.job)(records)
        start = time.perf_counter()
        outcome = trainer.train()
        seconds = time.perf_counter() - start + job.reference_seconds
    result = {
        "seconds": round(seconds, 2),
        "steps": outcome.global_step,
        "mean_loss": round(outcome.training_loss, 4),
        "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }
    if job.rewards:
        result["reply_tokens"] = sum(job.reply_lengths)
        result["mean_reward"] = sum(job.rewards) / len(job.rewards)
    print(json.dumps(result))


if __name__ == "__main__":
    main()

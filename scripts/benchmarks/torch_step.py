#!/usr/bin/env python3
"""Times a training step of a Hugging Face model in PyTorch, the peer for speed and memory.

Random weights and tokens; forward, backward, gradient clipping and fused AdamW; fp32 master
weights. Prints one JSON object. Needs torch, transformers and, for --lora, peft.

    scripts/benchmarks/torch_step.py examples/workloads/gemma-3-270m --batch 2 --seq 512 \
        --dtype bf16 --compile
"""

import argparse
import gc
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import torch
import torch._functorch.config
from transformers import AutoConfig, AutoModelForCausalLM


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="folder with a config.json")
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--seq", type=int, required=True)
    parser.add_argument("--dtype", choices=["fp32", "bf16"], default="bf16")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--lora", type=int, metavar="RANK", help="adapt every linear layer")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument(
        "--pause",
        action="store_true",
        help="compile in little GPU memory, say 'paused' on stderr, and go on when stdin ends",
    )
    parser.add_argument("--warmup", type=int, default=2)
    parser.add_argument("--steps", type=int, default=5)
    return parser.parse_args()


def build_model(args: argparse.Namespace) -> torch.nn.Module:
    config = AutoConfig.from_pretrained(args.model, use_cache=False)
    frozen_in_bf16 = args.lora and args.dtype == "bf16"
    with torch.device(args.device):
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16 if frozen_in_bf16 else torch.float32
        )
    if args.lora:
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(model, LoraConfig(r=args.lora, target_modules="all-linear"))
    return model.to(args.device).train()


def compile_and_pause(step: Callable[[], float], on_gpu: bool) -> None:
    """Leaves the GPU to other programs: the step compiles, then soon runs out of memory."""
    torch._functorch.config.force_non_lazy_backward_lowering = True
    if on_gpu:
        allowed = torch.cuda.memory_reserved() + (2 << 30)
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    with suppress(RuntimeError):  # The compiler may wrap the error. Any other will come again.
        step()
    if on_gpu:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(1.0)
    print("paused", file=sys.stderr)
    sys.stdin.read()


def main() -> None:
    args = parse_args()
    torch.manual_seed(0)
    on_gpu = args.device.startswith("cuda")
    model = build_model(args)
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    forward = torch.compile(model) if args.compile else model

    def step() -> float:
        tokens = torch.randint(
            3, model.config.vocab_size, (args.batch, args.seq), device=args.device
        )
        start = time.perf_counter()
        with torch.autocast("cuda" if on_gpu else "cpu", torch.bfloat16, args.dtype == "bf16"):
            loss = forward(input_ids=tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    if args.pause:
        compile_and_pause(step, on_gpu)
    seconds = [step() for _ in range(args.warmup + args.steps)]

    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak_bytes = torch.cuda.max_memory_allocated() if on_gpu else host_bytes
    result = {
        "tokens_per_second": round(
            args.batch * args.seq / statistics.median(seconds[args.warmup :]), 1
        ),
        "peak_memory_bytes": peak_bytes,
        "first_step_seconds": round(seconds[0], 2),
        "torch": torch.__version__,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()

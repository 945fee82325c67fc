#!/usr/bin/env python3
"""Writes tests/fixtures/muon.safetensors: three steps of Muon on a wide and on a tall matrix.

For each SHAPE it holds SHAPE.start, SHAPE.gradient.N, and the weights afterwards: SHAPE.torch from
torch.optim.Muon, which iterates in bf16, and SHAPE.exact from a singular value decomposition in
fp64. The second gradient is long enough to be clipped. Needs torch 2.9.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file

LR, WEIGHT_DECAY, MOMENTUM, MAX_NORM = 0.02, 0.3, 0.95, 30


def with_torch(start: torch.Tensor, gradients: list[torch.Tensor]) -> torch.Tensor:
    weight = torch.nn.Parameter(start.clone())
    optimizer = torch.optim.Muon(
        [weight],
        lr=LR,
        weight_decay=WEIGHT_DECAY,
        momentum=MOMENTUM,
        adjust_lr_fn="match_rms_adamw",
    )
    for gradient in gradients:
        weight.grad = gradient.clone()
        torch.nn.utils.clip_grad_norm_([weight], MAX_NORM)
        optimizer.step()
    return weight.detach()


def exactly(start: torch.Tensor, gradients: list[torch.Tensor]) -> torch.Tensor:
    weight, momentum = start.double(), torch.zeros_like(start, dtype=torch.float64)
    for gradient in gradients:
        clipped = gradient.double() * min(1, MAX_NORM / (float(gradient.double().norm()) + 1e-6))
        momentum = momentum.lerp(clipped, 1 - MOMENTUM)
        left, values, right = torch.linalg.svd(
            clipped.lerp(momentum, MOMENTUM), full_matrices=False
        )
        values /= values.norm()
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        step = 0.2 * max(start.shape) ** 0.5 * (left * values) @ right
        weight = weight * (1 - LR * WEIGHT_DECAY) - LR * step
    return weight.contiguous()


def main() -> None:
    torch.manual_seed(0)
    tensors = {}
    for name, shape in (("wide", (13, 35)), ("tall", (38, 11))):
        start = 0.1 * torch.randn(shape)
        gradients = [size * torch.randn(shape) for size in (1, 5, 0.5)]
        tensors[f"{name}.start"] = start
        tensors |= {f"{name}.gradient.{step}": value for step, value in enumerate(gradients)}
        tensors[f"{name}.torch"] = with_torch(start, gradients)
        tensors[f"{name}.exact"] = exactly(start, gradients)
    save_file(tensors, Path(__file__).resolve().parent.parent / "tests/fixtures/muon.safetensors")


if __name__ == "__main__":
    main()

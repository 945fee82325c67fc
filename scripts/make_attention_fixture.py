#!/usr/bin/env python3
"""Writes tests/fixtures/attention.safetensors: torch.nn.MultiheadAttention in fp64, both ways.

Each CASE has two sequences. It holds CASE.NAME for the inputs and parameters, which are exact in
bf16, CASE.d_NAME for their gradients given CASE.d_output, and CASE.output and CASE.weights. The
last has the extra key first, as lapidary does.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file

WIDTH, HEADS, QUERIES = 12, 3, 5


def draw(*shape: int, size: float = 1) -> torch.Tensor:
    return (size * torch.randn(shape)).bfloat16().double()


def run(
    keys: int, extra: bool, mask: torch.Tensor, padding: torch.Tensor | None
) -> dict[str, torch.Tensor]:
    layer = torch.nn.MultiheadAttention(
        WIDTH, HEADS, bias=extra, add_bias_kv=extra, kdim=6, vdim=10, batch_first=True
    ).double()
    for parameter in layer.parameters():
        parameter.data = draw(*parameter.shape, size=0.4)
    inputs = [draw(2, QUERIES, WIDTH), draw(2, keys, 6), draw(2, keys, 10)]
    named = dict(zip(("query_input", "key_input", "value_input"), inputs, strict=True))
    for tensor in inputs:
        tensor.requires_grad_()
    output, weights = layer(
        *inputs, attn_mask=mask, key_padding_mask=padding, average_attn_weights=False
    )
    d_output = draw(*output.shape)
    output.backward(d_output)

    named |= {"query": layer.q_proj_weight, "key": layer.k_proj_weight}
    named |= {"value": layer.v_proj_weight, "projection": layer.out_proj.weight}
    if extra:
        named |= {"extra_keys": layer.bias_k, "extra_values": layer.bias_v}
        named |= {"biases": layer.in_proj_bias, "projection_bias": layer.out_proj.bias}
    gradients = {f"d_{name}": tensor.grad for name, tensor in named.items()}
    weights = weights.roll(int(extra), -1).transpose(1, 2).flatten(2)
    return named | gradients | {"output": output, "d_output": d_output, "weights": weights}


def main() -> None:
    torch.manual_seed(0)
    additive = draw(2 * HEADS, QUERIES, 7)
    additive[additive < -1] = -torch.inf
    padding = torch.zeros(2, 7, dtype=torch.float64)
    padding[1, 4:] = -torch.inf
    future = torch.ones(QUERIES, QUERIES, dtype=torch.bool).triu(1)
    cases = {
        "cross": run(7, extra=True, mask=additive, padding=padding) | {"mask": additive},
        "causal": run(QUERIES, extra=False, mask=future, padding=None),
        "causal_extra": run(QUERIES, extra=True, mask=future, padding=None),
    }
    save_file(
        {
            f"{case}.{name}": tensor.detach().contiguous()
            for case, tensors in cases.items()
            for name, tensor in tensors.items()
        },
        Path(__file__).resolve().parent.parent / "tests/fixtures/attention.safetensors",
    )


if __name__ == "__main__":
    main()

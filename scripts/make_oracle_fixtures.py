#!/usr/bin/env python3
"""Writes tests/fixtures: small models with the loss and gradients of transformers and PEFT.

Each folder holds a model as transformers saves it, or an adapter as PEFT saves it, and
expected.safetensors with

    input_ids.N, labels.N   row N's tokens and its unshifted labels, -100 where unscored
    loss                    the sum over all rows' scored tokens, divided by their count
    gradient.NAME           that loss's gradient for the tensor NAME

The values are awkward on purpose, since round and equal ones hide wiring faults. Needs torch,
transformers 5 and peft.
"""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
UNSCORED = -100
ROW_LENGTHS = (19, 2, 11, 6)
LOCAL, GLOBAL = "sliding_attention", "full_attention"

SHARED: dict[str, Any] = {
    "vocab_size": 37,
    "hidden_size": 18,
    "intermediate_size": 23,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 6,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-2,
}
# Small RoPE bases, so that every pair of a head turns visibly within a short row.
MODELS: dict[str, dict[str, Any]] = {
    "gemma1": {
        "model_type": "gemma",
        "hidden_act": "gelu_pytorch_tanh",
        "rope_parameters": {"rope_type": "default", "rope_theta": 70.0},
    },
    "gemma2": {
        "model_type": "gemma2",
        "tie_word_embeddings": False,
        "sliding_window": 5,
        "query_pre_attn_scalar": 7,
        "attn_logit_softcapping": 0.9,
        "final_logit_softcapping": 1.3,
        "rope_parameters": {"rope_type": "linear", "factor": 1.5, "rope_theta": 90.0},
    },
    "gemma3": {
        "model_type": "gemma3_text",
        "layer_types": [LOCAL, GLOBAL, LOCAL],
        "sliding_window": 5,
        "query_pre_attn_scalar": 11,
        "attn_logit_softcapping": 0.9,  # Which transformers ignores in Gemma 3.
        "final_logit_softcapping": 1.3,
        "rope_parameters": {
            LOCAL: {"rope_type": "default", "rope_theta": 30.0},
            GLOBAL: {"rope_type": "linear", "factor": 2.5, "rope_theta": 400.0},
        },
    },
    "llama": {
        "model_type": "llama",
        "num_hidden_layers": 2,
        "attention_bias": True,
        "mlp_bias": True,
        # A head's three pairs fall above, on and below the ramp.
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 70.0,
            "factor": 3.0,
            "low_freq_factor": 0.5,
            "high_freq_factor": 2.0,
            "original_max_position_embeddings": 20,
        },
    },
    "qwen2": {
        "model_type": "qwen2",
        "num_hidden_layers": 2,
        "tie_word_embeddings": True,
        "use_sliding_window": True,
        "sliding_window": 5,
        "max_window_layers": 1,
        "rope_parameters": {"rope_type": "default", "rope_theta": 50.0},
    },
    "qwen3": {
        "model_type": "qwen3",
        "num_hidden_layers": 2,
        "sliding_window": 5,  # Which is off without use_sliding_window.
        "rope_parameters": {"rope_type": "default", "rope_theta": 110.0},
    },
}
# Each adapter's base, its trainable rows, and the size that the base's tables are given first.
ADAPTERS: dict[str, tuple[str, Any, int | None]] = {
    "qwen2-lora": ("qwen2", None, None),
    "gemma3-rows": ("gemma3", [36, *range(8, 20), 0], 38),
    "gemma2-rows": ("gemma2", {"embed_tokens": [37, 36, 0, 1], "lm_head": [*range(25, 38)]}, 39),
}
# Every linear layer of one block, and in the other only the ends of the fused matrices.
ADAPTER_TARGETS = r".*\.0\..*_proj|.*\.(v_proj|up_proj)"


def randomize(weight: torch.Tensor, mean: float = 0.0) -> None:
    torch.nn.init.normal_(weight, mean, std=0.3 if weight.dim() == 1 else weight.shape[1] ** -0.5)


def make_model(settings: dict[str, Any]) -> PreTrainedModel:
    """Scores and logits get a deviation near 1, so the largest reach three times the caps."""
    config = AutoConfig.for_model(**(SHARED | settings))
    model = AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", dtype=torch.float32
    )
    for name, weight in model.named_parameters():
        is_gain = "norm" in name and not config.model_type.startswith("gemma")
        randomize(weight, mean=1.0 if is_gain else 0.0)
    # Otherwise the pad row's look-ups get no gradient.
    model.get_input_embeddings().padding_idx = None
    return model


def make_row(length: int, pad_id: int) -> tuple[torch.Tensor, torch.Tensor]:
    ids = torch.randint(SHARED["vocab_size"], (length,))
    ids[1::7] = pad_id
    ids[3::5] = SHARED["vocab_size"] - 1
    labels = ids.clone()
    labels[2::3] = UNSCORED
    return ids, labels


def expected_tensors(model: PreTrainedModel) -> dict[str, torch.Tensor]:
    tensors = {}
    losses = []
    for row, length in enumerate(ROW_LENGTHS):
        ids, labels = make_row(length, model.config.pad_token_id or 0)
        tensors[f"input_ids.{row}"] = ids.int()
        tensors[f"labels.{row}"] = labels.int()
        logits = model(input_ids=ids[None], use_cache=False).logits[0, :-1]
        targets = labels[1:]
        token_losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        losses.append(token_losses[targets != UNSCORED])
    loss = torch.cat(losses).mean()
    loss.backward()
    tensors["loss"] = loss.detach()
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            tensors[f"gradient.{name.replace('.default', '')}"] = weight.grad
    return tensors


def save_expected(expected: dict[str, torch.Tensor], folder: Path) -> None:
    save_file(expected, folder / "expected.safetensors")
    print(f"{folder}: loss {expected['loss']:.6f}")


def write_adapter(name: str) -> None:
    base_name, rows, vocab_size = ADAPTERS[name]
    base = AutoModelForCausalLM.from_pretrained(FIXTURES / base_name, attn_implementation="eager")
    base.get_input_embeddings().padding_idx = None
    if vocab_size:
        base.resize_token_embeddings(vocab_size, mean_resizing=False)
    lora = LoraConfig(
        r=3,
        lora_alpha=2,
        target_modules=ADAPTER_TARGETS,
        trainable_token_indices=rows,
        task_type="CAUSAL_LM",
    )
    model = get_peft_model(base, lora)
    for weight in model.parameters():
        if weight.requires_grad:
            randomize(weight)
    model.peft_config["default"].base_model_name_or_path = f"tests/fixtures/{base_name}"
    folder = FIXTURES / name
    model.save_pretrained(folder, save_embedding_layers=vocab_size is not None)
    (folder / "README.md").unlink()
    save_expected(expected_tensors(model.get_base_model()), folder)


def main() -> None:
    for seed, (name, settings) in enumerate(MODELS.items()):
        torch.manual_seed(seed)
        model = make_model(settings)
        expected = expected_tensors(model)
        if name == "gemma1":
            model.config.hidden_act = "gelu"  # What the published files say for the tanh form.
        folder = FIXTURES / name
        model.save_pretrained(folder)
        (folder / "generation_config.json").unlink()
        save_expected(expected, folder)
    for name in ADAPTERS:
        write_adapter(name)


if __name__ == "__main__":
    main()

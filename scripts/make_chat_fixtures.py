#!/usr/bin/env python3
"""Writes the tokenizer and the expected output in tests/fixtures/chat. Needs transformers.

snippets.txt holds a template on each line, with U+23CE for a newline and U+240D for a carriage
return. expected.json records what transformers renders, or null where it raises.
"""

import json
from pathlib import Path
from typing import Any

from check_chat_templates import default_template, render
from transformers import PreTrainedTokenizerFast

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/chat"
CONTROLS = ["<bos>", "<eos>", "<|start|>", "<|end|>", "<|call|>", "<|user|>", "<|model|>"]
FUNCTION = {"name": "météo", "arguments": {"city": "Łódź 😀", "days": 2, "id": 2**63, "z": 0.5}}
CHAT: dict[str, Any] = {
    "messages": [
        {"role": "user", "content": ' Is it "warm"?\n'},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": FUNCTION}]},
        {"role": "tool", "content": "21 °C"},
        {"role": "assistant", "content": "<think>21 > 18</think> Yes. "},
    ],
    "tools": [{"name": "météo", "parameters": {"strict": True, "default": None, "enum": []}}],
}


def write_tokenizer() -> None:
    """A token for each byte, and one merge that can cross the start of a reply."""
    tokens = [*CONTROLS, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "\n", "\n\n"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    single = [{"SpecialToken": {"id": "<bos>", "type_id": 0}}]
    single += [{"Sequence": {"id": "A", "type_id": 0}}]
    spaces = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": token, "special": True, **flags}
            for i, token in enumerate(CONTROLS)
        ],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": single,
            "special_tokens": {"<bos>": {"id": "<bos>", "ids": [0], "tokens": ["<bos>"]}},
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}],
        },
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "vocab": {token: i for i, token in enumerate(tokens)},
            "merges": [["\n", "\n"]],
        },
    }
    config = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<eos>"}
    for name, value in ("tokenizer.json", tokenizer), ("tokenizer_config.json", config):
        (FOLDER / name).write_text(json.dumps(value) + "\n")


def main() -> None:
    write_tokenizer()
    tokenizer = PreTrainedTokenizerFast.from_pretrained(FOLDER)
    lines = (FOLDER / "snippets.txt").read_text().removesuffix("\n").split("\n")
    snippets = [line.replace("⏎", "\n").replace("␍", "\r") for line in lines]
    files = {path.name: path.read_text() for path in sorted(FOLDER.glob("*.jinja"))}
    files["default"] = default_template(adds_bos=True)
    expected = {
        "chat": CHAT,
        "snippets": {text: render(tokenizer, text, CHAT) for text in snippets},
        "files": {name: render(tokenizer, text, CHAT, prompt=True) for name, text in files.items()},
    }
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()

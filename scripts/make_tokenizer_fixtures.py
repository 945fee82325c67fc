#!/usr/bin/env python3
"""Writes tests/fixtures/tokenizers: two tiny vocabularies, and the ids that `tokenizers` gives.

Each variant is a JSON merge patch that turns one of the two into another model's pipeline.
check_tokenizers.py applies the same patches to real vocabularies.
"""

import json
import random
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

Json = dict[str, Any]

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/tokenizers"
PROSE = """The cutter turns the stone, and the stone turns the light.  She'll say it's done;
they've said so before. I'M SURE HE'S RIGHT: 57 facets, 1024 hours, 3.50 a carat!!

\tif (stone == rough) {\r\n        grind(stone);  // and then polish...\n    }\n
Café, naïve, Ångström, Straße. Камень и свет. 石と光。돌과 빛 🙂🙂"""
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_PATTERN = QWEN_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_PATTERN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
LLAMA2_NORMALIZER = {
    "type": "Sequence",
    "normalizers": [{"type": "Prepend", "prepend": "▁"}, MARK_SPACES],
}
# What pipelines disagree on: kinds of space, digits, contractions, marks, and added tokens.
SNIPPETS = [
    *" \t\n\r\v\f\x85\xa0\u1680\u180e\u2000\u2003\u200b\u200d\u2028\u3000\ufeff\x00\x04\x1d▁_",
    *[" ", " ", "  ", "     ", "\n\n", "\r\n", " \n ", "7", "1024", "²", "٣", "Ⅷ", "\U00011de0"],
    *["'s", "'S", "'\u017f", "'LL", "'re", "'", "!!", "...", "=", "\u0338", "e", "A", "ß", "🙂"],
    *["\u0301", "\u0323", "\u030a", "\u0344", "\u0958", "\u212b", "\u1dfa", "\u1e69", "\u0b47"],
    *["\u0b3e", "\u1100", "\u1161", "\u11a8", "\uac00", "\U00011935\U00011930", "\u24b6"],
    *["<s>", "</s>", "<s", "<l>", "<r>", "<n>", "stone", "cafe\u0301", "caf\xe9", "a b", "<0x41>"],
    *PROSE.split(),
]


def added_token(content: str, *flags: str) -> Json:
    names = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return {"id": 0, "content": content} | {name: name in flags for name in names}


FLAGGED_TOKENS = [
    added_token("<s>", "special"),
    added_token("</s>", "special", "normalized"),
    added_token("<l>", "special", "lstrip"),
    added_token("<r>", "rstrip"),
    added_token("<n>", "normalized", "lstrip", "rstrip"),
    added_token("stone", "single_word"),
    added_token("cafe\u0301", "normalized", "single_word"),
    added_token("a b", "normalized"),
    added_token("\n\n"),
]


def byte_level(*, prefix: bool = False, regex: bool = True) -> Json:
    return {
        "type": "ByteLevel",
        "add_prefix_space": prefix,
        "trim_offsets": True,
        "use_regex": regex,
    }


def in_order(*steps: Json) -> Json:
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def split_by(pattern: str, *, invert: bool = False) -> Json:
    behavior = "Removed" if invert else "Isolated"
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}
    return in_order(split, byte_level(regex=False))


def metaspace(scheme: str, *, split: bool) -> Json:
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}
    return {"normalizer": None} | in_order(step)


def bos_processor(token: str, token_id: int) -> Json:
    pieces = [
        {"SpecialToken": {"id": token, "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    return {
        "type": "TemplateProcessing",
        "single": pieces,
        "pair": [*pieces, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {token: {"id": token, "ids": [token_id], "tokens": [token]}},
    }


QWEN = {"normalizer": {"type": "NFC"}} | split_by(QWEN_PATTERN)
FLAGGED = {"added_tokens": FLAGGED_TOKENS}
VARIANTS: dict[str, dict[str, Json]] = {
    "byte_level": {
        "gpt2": in_order(byte_level()),
        "gpt2_prefix": in_order(byte_level(prefix=True)) | FLAGGED,
        "smollm2": in_order({"type": "Digits", "individual_digits": True}, byte_level()),
        "digit_runs": in_order({"type": "Digits", "individual_digits": False}, byte_level()),
        "qwen": QWEN,
        "qwen_flags": QWEN | FLAGGED,
        "inverted": split_by(LLAMA3_PATTERN, invert=True),
        "tekken": split_by(TEKKEN_PATTERN) | {"model": {"ignore_merges": True}},
        "llama3": split_by(LLAMA3_PATTERN)
        | {
            "model": {"ignore_merges": True},
            "post_processor": {
                "type": "Sequence",
                "processors": [byte_level(), bos_processor("<s>", 0)],
            },
        },
    },
    "byte_fallback": {
        "gemma": {"normalizer": MARK_SPACES, "pre_tokenizer": None},
        "llama2": {"normalizer": LLAMA2_NORMALIZER, "pre_tokenizer": None},
        "llama2_flags": {"normalizer": LLAMA2_NORMALIZER, "pre_tokenizer": None} | FLAGGED,
        "mistral": metaspace("first", split=False),
        "first_split_flags": metaspace("first", split=True) | FLAGGED,
        "always_split": metaspace("always", split=True),
        "always_nfc_flags": metaspace("always", split=False)
        | {"normalizer": {"type": "NFC"}}
        | FLAGGED,
        "never": metaspace("never", split=False),
    },
}


def patched(base: Json, patch: Json) -> Json:
    return base | patch | {"model": base["model"] | patch.get("model", {})}


def oracle_ids(definition: Json, texts: list[str], *, parse_special: bool) -> list[list[int]]:
    tokenizer = Tokenizer.from_str(json.dumps(definition))
    tokenizer.encode_special_tokens = not parse_special
    return [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]


def train(tokenizer: Tokenizer, size: int, alphabet: list[str]) -> Json:
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator([PROSE, "a      b\n\n\n'S 1024 e\u0301"], trainer)
    definition: Json = json.loads(tokenizer.to_str())
    return definition


def train_byte_level() -> Json:
    """Trained without a pattern, so that a word that ends in the wrong place changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = sorted(set(pre_tokenizers.ByteLevel.alphabet()) - {"\u0104"})  # No byte 4.
    definition = train(tokenizer, 370, alphabet)
    model = definition["model"]
    # The first is out of the reach of merges. The others show where contractions and spaces end.
    model["vocab"]["Ġpolish"] = len(model["vocab"])
    for pair in (["Ġ", "á"], ["¿", "e"], ["S", "e"], ["Ġ", "7"], ["2", "4"], ["!", "Ċ"]):
        if "".join(pair) not in model["vocab"]:
            model["vocab"]["".join(pair)] = len(model["vocab"])
            model["merges"].append(pair)
    return definition


def train_byte_fallback() -> Json:
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    definition = train(tokenizer, 150, [])
    vocab = definition["model"]["vocab"]
    vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    return definition | {"post_processor": bos_processor("<s>", 0)}


def write(name: str, value: object) -> None:
    text = json.dumps(value, separators=(",", ":"))
    (FOLDER / f"{name}.json").write_text(text + "\n", encoding="utf-8")


def main() -> None:
    draws = random.Random(1)
    texts = [
        "",
        PROSE,
        "<s>the <s> the</s>▁the </s> \n<l> \n<r> \n\n the <n>\t<n>stone stones _stone a b",
        "x \u180e'\u017fe'Se 7  1024!\n th\x04e cafe\u0301 a\u0301\u0323\u1dfa\u0323 \u1100\u1161",
        *("".join(draws.choices(SNIPPETS, k=12)) for _ in range(8)),
    ]
    FOLDER.mkdir(parents=True, exist_ok=True)
    cases = {}
    for kind, base in (
        ("byte_level", train_byte_level()),
        ("byte_fallback", train_byte_fallback()),
    ):
        write(kind, base)
        for name, patch in VARIANTS[kind].items():
            definition = patched(base, patch)
            plain = oracle_ids(definition, texts, parse_special=False)
            parsed = oracle_ids(definition, texts, parse_special=True)
            cases[name] = {
                "base": kind,
                "patch": patch,
                "ids": plain,
                "parsed_ids": [
                    None if ids == same else ids for ids, same in zip(parsed, plain, strict=True)
                ],
            }
    write("expected", {"snippets": SNIPPETS, "texts": texts, "variants": cases})


if __name__ == "__main__":
    main()

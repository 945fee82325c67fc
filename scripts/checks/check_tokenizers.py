#!/usr/bin/env python3
"""Checks that lapidary gives the ids of the `tokenizers` library, with and without --parse-special.

Each folder holds a tokenizer.json or a tokenizer.json.xz. The texts come from the --data
files and from seeded random Unicode. Prints one line for each pipeline, and exits with 1 if
any text differs. Needs tokenizers.

    scripts/checks/check_tokenizers.py models/gemma-3 models/smollm2 --data corpus --variants
"""

import argparse
import json
import lzma
import random
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from tokenizers import Tokenizer

sys.path.append(str(Path(__file__).resolve().parents[1] / "fixtures"))
from make_tokenizer_fixtures import SNIPPETS, VARIANTS, Json, patched

# Given to every tokenizer, so that each record ends in a token that no text holds.
END = "<|end of the checked text|>"


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, nargs="*", default=[], help="UTF-8 files or folders")
    parser.add_argument("--random", type=int, default=5000, help="how many random texts")
    parser.add_argument("--every-character", action="store_true", help="adds every code point")
    parser.add_argument(
        "--variants", nargs="*", help="other pipelines over each vocabulary; no name means all"
    )
    parser.add_argument(
        "--lapidary", type=Path, default=Path(__file__).resolve().parents[2] / "build/lapidary"
    )
    return parser.parse_args()


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings_in(part)


def file_texts(path: Path) -> list[str]:
    """Every string of a JSON file, or else runs of 200 lines."""
    text = path.read_text(encoding="utf-8")
    lines = [line + "\n" for line in text.split("\n")]
    if path.suffix == ".json":
        return list(strings_in(json.loads(text)))
    if path.suffix == ".jsonl":
        return list(strings_in([json.loads(line) for line in lines if line.strip()]))
    return ["".join(lines[start : start + 200]) for start in range(0, len(lines), 200)]


def characters() -> list[str]:
    return [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]


def random_texts(count: int, added: list[str]) -> list[str]:
    draws = random.Random(1)
    everything = characters()
    marks = [each for each in everything if unicodedata.category(each).startswith("M")]
    composed = [each for each in everything if unicodedata.decomposition(each)]
    decomposed = [unicodedata.normalize("NFD", each) for each in composed]
    pools = [SNIPPETS, everything, everything[:0x20000], marks, composed, decomposed, added]
    return [
        "".join(
            draws.choice(pool) * draws.choice([1, 1, 1, 2, 5])
            for pool in draws.choices(pools, [12, 1, 2, 2, 1, 1, 1], k=draws.randint(1, 40))
        )
        for _ in range(count)
    ]


def every_character() -> list[str]:
    """Each between neighbours that show whether it is a letter, a number, a space or a mark."""
    contexts = [f"  {each}'s\u0345{each}\u0334" for each in characters()]
    return ["".join(contexts[start : start + 200]) for start in range(0, len(contexts), 200)]


def lapidary_ids(
    program: Path, definition: Json, texts: list[str], options: list[str]
) -> list[list[int]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tokenizer.json").write_text(json.dumps(definition))
        (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
        data = folder / "texts.jsonl"
        data.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        line = [program, "inspect", "--model", folder, "--data", data, "--json", *options]
        done = subprocess.run(
            [*map(str, line), "--seq-len", str(1 << 20)], capture_output=True, check=False
        )
    if done.returncode != 0:
        sys.exit(done.stderr.decode())
    return [json.loads(line)["input_ids"] for line in done.stdout.splitlines()]


def check(program: Path, name: str, definition: Json, texts: list[str]) -> bool:
    end = definition["added_tokens"][0] | {"content": END, "special": True, "normalized": False}
    definition = definition | {"added_tokens": [*definition["added_tokens"], end]}
    oracle = Tokenizer.from_str(json.dumps(definition))
    start = oracle.encode("").ids
    bos = oracle.id_to_token(start[0]) if start else ""
    # A record starts with one BOS however many it has, which is not the tokenizer's doing.
    texts = [text for text in texts if not (bos and text.startswith(2 * bos))]
    compared = tokens = differing = 0
    for options in ([], ["--parse-special"]):
        oracle.encode_special_tokens = not options
        # A record loses one leading BOS string, and is left out if it has no token.
        encodings = oracle.encode_batch_fast([text.removeprefix(bos) for text in texts])
        cases = [
            (text, [*ids, oracle.token_to_id(END)])
            for text, ids in zip(texts, (encoding.ids for encoding in encodings), strict=True)
            if len(ids) > len(start) and text.strip()
        ]
        actual = lapidary_ids(program, definition, [text for text, _ in cases], options)
        for (text, expected), ids in zip(cases, actual, strict=True):
            compared += 1
            tokens += len(expected)
            differing += ids != expected
            if ids != expected and differing <= 3:
                print(f"  {options} {text[:300]!a}\n    {ids[:60]}\n    {expected[:60]}")
    print(f"{name}: {differing} of {compared} texts differ ({tokens} tokens)", flush=True)
    return differing == 0


def read_definition(folder: Path) -> Json:
    plain = folder / "tokenizer.json"
    packed = folder / "tokenizer.json.xz"
    definition: Json = json.loads(
        plain.read_bytes() if plain.exists() else lzma.decompress(packed.read_bytes())
    )
    return definition


def main() -> int:
    args = parse_args()
    files = [
        file for path in args.data for file in sorted([path, *path.rglob("*")]) if file.is_file()
    ]
    texts = list(dict.fromkeys(text for file in files for text in file_texts(file)))
    if args.every_character:
        texts += every_character()
    agreed = True
    for folder in args.folders:
        base = read_definition(folder)
        added = [token["content"] for token in base["added_tokens"][:250]]
        inputs = texts + random_texts(args.random, added)
        agreed &= check(args.lapidary, str(folder), base, inputs)
        kind = "byte_fallback" if base["model"].get("byte_fallback") else "byte_level"
        for name, patch in VARIANTS[kind].items():
            if args.variants is not None and name in (args.variants or VARIANTS[kind]):
                agreed &= check(args.lapidary, f"{folder} as {name}", patched(base, patch), inputs)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())

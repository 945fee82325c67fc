#!/usr/bin/env python3
"""Exports a model as GGUF, and checks that llama.cpp runs it as lapidary does.

Compares the token ids of a text and of seeded random Unicode, the perplexity on that text, a greedy
continuation and, with --chat, a chat's prompt and reply. Prints a line for each comparison, and
exits with 1 if any fails. A model that is a GGUF file already is run as it is by both, and only its
ids and perplexity are compared. Needs llama.cpp's programs, and no Python package.

    scripts/checks/check_gguf.py runs/shakespeare held_out.txt --llama-cpp ~/llama.cpp/build/bin
"""

import argparse
import array
import json
import math
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

PERPLEXITY_TOLERANCE = 0.005
WINDOW = 128
MOST_TRIES = 200
PIECES = [
    *"abcdeXYZ0123456789.,'-_/<>{}\t\n",
    *[" ", " ", "  ", " " * 7, " " * 40, "\n\n", "\t\t", "'s", "'LL", " the", "ing", "2024"],
    *["<b>", "</div>", "é", "ß", "Ж", "日本語", "한", "🙂", "👩\u200d🔬", "\u00a0", "٣", "½"],
]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a model or an adapter, as lapidary's --model")
    parser.add_argument("text", type=Path, help=f"UTF-8 text of at least {2 * WINDOW} tokens")
    parser.add_argument("--prompt", default="The first")
    parser.add_argument("--max-tokens", type=int, default=32)
    parser.add_argument("--windows", type=int, default=4, help="the most for the perplexity")
    parser.add_argument("--chat", help="a question, at whose answer's end the model must stop")
    parser.add_argument("--rounded", nargs="*", default=[], help="dtypes that need only run")
    parser.add_argument(
        "--randomize", action="store_true", help="give a copy of an fp32 model random weights"
    )
    parser.add_argument("--llama-cpp", type=Path, default=Path(), help="default: on PATH")
    parser.add_argument(
        "--lapidary", type=Path, default=Path(__file__).resolve().parents[2] / "build/lapidary"
    )
    return parser.parse_args()


def run(*words: object, stdin: str = "") -> tuple[str, str]:
    line = [str(word) for word in words]
    environment = {**os.environ, "LLAMA_OFFLINE": "1"}
    done = subprocess.run(
        line, input=stdin.encode(), capture_output=True, check=False, env=environment
    )
    out, err = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
    if done.returncode != 0:
        sys.exit(f"{' '.join(line)} failed:\n{err[-3000:]}")
    return out, err


def randomize(model: Path, copy: Path) -> None:
    """Training leaves norms and biases near their first values, which would hide a mix-up."""
    shutil.copytree(model, copy, ignore=shutil.ignore_patterns("generation_*", "checkpoints"))
    model_type = json.loads((copy / "config.json").read_text())["model_type"]
    offset = 1 if model_type in ("gemma", "gemma2", "gemma3_text") else 0
    weights = copy / "model.safetensors"
    data = bytearray(weights.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    for name, tensor in json.loads(data[8:start]).items():
        if name == "__metadata__":
            continue
        shape = tensor["shape"]
        mean, deviation = 0.0, 0.25 if len(shape) == 1 else shape[1] ** -0.5
        if "norm" in name or "layer_scalar" in name:
            mean = 1 - offset
        # With a large tied embedding, the model would repeat one token. The last norm makes up.
        if "embed_tokens" in name or "lm_head" in name:
            deviation *= 0.15
        if name == "model.norm.weight":
            mean, deviation = 12, 3
        draw = random.Random(name)
        values = array.array("f", (draw.gauss(mean, deviation) for _ in range(math.prod(shape))))
        first, end = tensor["data_offsets"]
        data[start + first : start + end] = values.tobytes()
    weights.write_bytes(data)


class Lapidary:
    def __init__(self, program: Path, model: object, scratch: Path) -> None:
        self.program = program
        self.model = model
        self.scratch = scratch

    def run(self, command: str, *options: object, stdin: str = "") -> Any:  # noqa: ANN401
        out, _ = run(self.program, command, "--model", self.model, "--json", *options, stdin=stdin)
        return json.loads(out)

    def data(self, name: str, content: str) -> Path:
        (self.scratch / name).write_bytes(content.encode())
        return self.scratch / name

    def export(self, dtype: str) -> Path:
        out = self.scratch / f"{dtype}.gguf"
        self.run("export", "--format", "gguf", "--dtype", dtype, "--out", out)
        return out

    def ids(self, text: str) -> list[int]:
        data = self.data("ids.txt", text)
        return list(self.run("inspect", "--data", data, "--seq-len", 1 << 20)["input_ids"])

    def chat_prompt(self, question: str) -> list[int]:
        record = json.dumps({"prompt": question, "completion": "Yes."})
        example = self.run("inspect", "--data", self.data("chat.jsonl", record))
        reply = next(place for place, label in enumerate(example["labels"]) if label >= 0)
        return list(example["input_ids"][:reply])

    def perplexity(self, ids: list[int], windows: int, bos: list[int]) -> float:
        """As llama.cpp has it: BOS replaces a window's first token, and its second half counts."""
        lines = []
        for start in range(0, windows * WINDOW, WINDOW):
            window = bos + ids[start + len(bos) : start + WINDOW]
            labels = [-100] * (WINDOW // 2 + 1) + window[WINDOW // 2 + 1 :]
            lines.append(json.dumps({"input_ids": window, "labels": labels}) + "\n")
        data = self.data("windows.jsonl", "".join(lines))
        return float(self.run("eval", "--data", data, "--dtype", "fp32")["perplexity"])


class LlamaCpp:
    def __init__(self, folder: Path, model: Path) -> None:
        self.folder = folder
        self.model = model

    def run(self, program: str, *options: object) -> tuple[str, str]:
        exact = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-t", 1]
        words = ["-m", self.model, "--offline", "--no-escape", "--no-warmup", *exact, *options]
        return run(self.folder / program, *words)

    def run_until(self, last_words: str, program: str, *options: object) -> tuple[str, str]:
        """Repeats a run until its log is whole.

        llama.cpp prints both streams in order from one thread, which it does not await at exit.
        On a busy machine, most runs of a tiny model are cut short.
        """
        for _ in range(MOST_TRIES):
            out, log = self.run(program, *options)
            if last_words in out + log:
                return out, log
        sys.exit(f"{program} never printed {last_words!r}:\n{log[-3000:]}")

    def ids(self, text: str) -> list[int]:
        options = ["--stdin", "--ids", "--no-escape", "--no-parse-special", "--log-disable"]
        out, _ = run(self.folder / "llama-tokenize", "-m", self.model, *options, stdin=text)
        return list(json.loads(out))

    def perplexity(self, text: Path, windows: int) -> float:
        options = ["-f", text, "-c", WINDOW, "-b", WINDOW, "--chunks", windows]
        label = "Final estimate: PPL = "
        log = "".join(self.run_until(label, "llama-perplexity", *options))
        return float(log.partition(label)[2].split()[0])

    def greedy(self, prompt: str, count: int) -> list[int]:
        """The prompt's ids and the new ones, from the session file, which lacks the last."""
        session = self.model.with_suffix(".session")
        options = ["-p", prompt, "-n", count + 1, "--temp", 0, "-c", 256, "-no-cnv"]
        self.run("llama-completion", *options, "--prompt-cache", session, "--prompt-cache-all")
        with session.open("rb") as file:
            _, _, length = array.array("i", file.read(12))
            return list(array.array("i", file.read(4 * length)))

    def chat(self, question: str, count: int) -> tuple[list[int], str]:
        options = ["-p", question, "-n", count, "--temp", 0, "-c", 256, "--jinja", "-cnv", "-st"]
        options += ["--verbose-prompt", "--no-display-prompt"]
        out, log = self.run_until("total time", "llama-completion", *options)
        return [int(token) for token in re.findall(r"(\d+) -> '", log)], out


def report(agree: bool, name: str, detail: object) -> bool:
    print(f"{'ok' if agree else 'DIFFERS':8}{name}: {detail}", flush=True)
    return agree


def compare_ids(name: str, ours: list[int], theirs: list[int]) -> bool:
    if ours == theirs:
        return report(True, name, f"{len(ours)} ids, {len(set(ours))} distinct")
    pairs = enumerate(zip([*ours, -1], [*theirs, -2], strict=False))
    at = next(place for place, (left, right) in pairs if left != right)
    shown = slice(max(at - 2, 0), at + 6)
    return report(False, name, f"near {at}, lapidary {ours[shown]}, llama.cpp {theirs[shown]}")


def compare_chat(args: argparse.Namespace, ours: Lapidary, theirs: LlamaCpp) -> list[bool]:
    prompt, printed = theirs.chat(args.chat, args.max_tokens)
    sampling = ["--temperature", 0, "--max-tokens", args.max_tokens, "--dtype", "fp32"]
    reply = ours.run("chat", *sampling, stdin=args.chat)["text"]
    text, stopped, _ = printed.partition("[end of text]")
    return [
        compare_ids("chat prompt", ours.chat_prompt(args.chat), prompt),
        report(text.strip() == reply.strip(), "chat reply", f"{reply!r}, {text.strip()!r}"),
        report(bool(stopped), "end of turn", "llama.cpp stopped" if stopped else "it went on"),
    ]


def compare(args: argparse.Namespace, ours: Lapidary) -> list[bool]:
    is_gguf = args.model.endswith(".gguf")
    theirs = LlamaCpp(args.llama_cpp, Path(args.model) if is_gguf else ours.export("f32"))
    text = args.text.read_text(encoding="utf-8-sig").strip()
    noise = "x" + "".join(random.Random(0).choices(PIECES, k=20000)) + "x"
    ids = ours.ids(text)
    results = [
        compare_ids("text", ids, theirs.ids(text)),
        compare_ids("random text", ours.ids(noise), theirs.ids(noise)),
    ]

    windows = min(args.windows, len(ids) // WINDOW)
    file = ours.data("text.txt", text)
    expected = ours.perplexity(ids, windows, bos=theirs.ids(""))
    for dtype in ["f32", *args.rounded]:
        exported = theirs if dtype == "f32" else LlamaCpp(args.llama_cpp, ours.export(dtype))
        found = exported.perplexity(file, windows)
        change = found / expected - 1
        agree = abs(change) <= PERPLEXITY_TOLERANCE if dtype == "f32" else math.isfinite(change)
        detail = f"lapidary {expected:.4f}, llama.cpp {found:.4f} ({change:+.4%})"
        results.append(report(agree, "perplexity" if is_gguf else f"{dtype} perplexity", detail))
    if is_gguf:
        return results  # llama.cpp also quantizes activations, so its likeliest token may differ.

    sampling = ["--temperature", 0, "--max-tokens", args.max_tokens, "--dtype", "fp32"]
    new_ids = ours.run("generate", "--raw", "--prompt", args.prompt, *sampling)["token_ids"]
    their_ids = theirs.greedy(args.prompt, args.max_tokens)[len(theirs.ids(args.prompt)) :]
    if len(new_ids) < args.max_tokens:
        new_ids.pop()  # The stop token.
    results.append(compare_ids("greedy", new_ids, their_ids))
    return results + (compare_chat(args, ours, theirs) if args.chat else [])


def main() -> int:
    args = parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        model = scratch / "random" if args.randomize else args.model
        if args.randomize:
            randomize(Path(args.model), model)
        return 0 if all(compare(args, Lapidary(args.lapidary, model, scratch))) else 1


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Times every command on a small and a large input, each beside a floor or a peer.

A floor is work that the command cannot avoid: starting a process, reading and writing its bytes
with `cat` and `dd`, and its arithmetic at the CPU's measured peak. A peer is another program that
does the same job. The two sides take turns, and the medians are printed. To time a new feature, add
its row to `make_cases`. Needs tokenizers, torch and transformers, and llama.cpp's programs.

    scripts/benchmarks/time_commands.py --small SMOLLM2_FOLDER --large GEMMA_FOLDER \
        --text wikitext2-valid.txt --records gsm8k-train.jsonl [CASE...]
"""

import argparse
import fnmatch
import json
import math
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import contest

SIZES = ["small", "large"]
CORES = len(os.sched_getaffinity(0))
QUESTION = "Why is the sky blue?"
SAMPLE_TOKENS = 64
REPLY_TOKENS = 32
TOKENIZE = """
import json, sys, tokenizers
lines = open(sys.argv[2]).readlines()
if sys.argv[2].endswith(".jsonl"):
    lines = [" ".join(json.loads(line).values()) for line in lines]
tokenizers.Tokenizer.from_file(sys.argv[1] + "/tokenizer.json").encode_batch_fast(lines)
"""
COUNT_TOKENS = """
import json, sys, tokenizers
texts = [json.loads(line)["prompt"] for line in open(sys.argv[2])]
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1] + "/tokenizer.json")
print(sum(map(len, tokenizer.encode_batch_fast(texts))))
"""
READ_MEMORY = """
import time, timeit, numpy
values = numpy.ones(1 << 29, numpy.uint8)
print(values.size / min(timeit.repeat(values.max, timer=time.thread_time, number=1, repeat=10)))
"""
# As in `gradcheck`: 16 forward passes in fp64 for each tensor of a miniature. Only they are timed.
DIFFERENCES = """
import sys, time, torch, transformers
config = transformers.Gemma3TextConfig(
    vocab_size=131, hidden_size=44, intermediate_size=76, num_hidden_layers=2,
    num_attention_heads=4, num_key_value_heads=1, head_dim=int(sys.argv[1]))
model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float64)
ids = torch.randint(131, (1, 16))
clock = getattr(time, sys.argv[2])
start = clock()
with torch.no_grad():
    for _ in range(16 * len(list(model.parameters()))):
        model(input_ids=ids, labels=ids, use_cache=False)
print(clock() - start)
"""


@dataclass
class Case:
    name: str
    command: list[object]  # After `lapidary`.
    yardstick: str
    time_yardstick: Callable[[str], float]  # Runs after the command, and gets its stdout.
    stdin: str = ""
    prepare: Callable[[], object] = lambda: None  # Runs before it, and is not timed.


class Bench:
    """Runs and times programs, in a scratch folder."""

    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args = args
        self.folder = folder
        self.out = folder / "out"  # Whatever is here is removed after each turn.
        self.peak_flops = cache(self.measure_peak)
        self.bandwidth = cache(self.measure_bandwidth)

    def seconds(self, process: contest.Process) -> float:
        return process.cpu_seconds if self.args.cpu_time else process.seconds

    def time(self, *command: object) -> float:
        return self.seconds(contest.run(command))

    def lapidary(self, *words: object, stdin: str = "") -> contest.Process:
        return contest.run([self.args.lapidary, *words], stdin=stdin)

    def repeat(self, name: str, source: Path, lines: int) -> Path:
        """A file of so many lines of `source`. A number sets each repetition apart."""
        given = [line for line in source.read_text().splitlines() if line.strip()]
        with (self.folder / name).open("w") as file:
            for index in range(lines):
                line, turn = given[index % len(given)], index // len(given)
                opening = '": "' if source.suffix == ".jsonl" else " "
                print(line.replace(opening, f"{opening}{turn} ", 1) if turn else line, file=file)
        return self.folder / name

    def prompts(self, name: str, lines: int) -> Path:
        """The first text of so many records, each with a label that means nothing."""
        path = self.repeat(name, self.args.records, lines)
        texts = [next(iter(json.loads(line).values())) for line in path.read_text().splitlines()]
        rows = [{"prompt": text, "kind": "ab"[index % 2]} for index, text in enumerate(texts)]
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return path

    def measure_peak(self) -> float:
        report = self.lapidary("bench", "--arch", "nano", "--steps", 1, "--device", "cpu", "--json")
        return float(json.loads(report.stdout)["peak_flops"])

    def measure_bandwidth(self) -> float:
        """In bytes a second, if every core reads memory as fast as one does alone."""
        return CORES * float(contest.run([sys.executable, "-c", READ_MEMORY]).stdout)

    def read(self, files: Iterable[Path]) -> float:
        return self.time("sh", "-c", 'cat "$@" > /dev/null', "sh", *files)

    def load(self, model: Path) -> float:
        return self.read([*model.glob("*.safetensors"), model / "tokenizer.json"])

    def load_and_compute(self, model: Path, tokens: int, passes: int = 1) -> float:
        """A pass is a multiplication and an addition for each weight and token."""
        return self.load(model) + 2 * count_weights(model) * tokens * passes / self.peak_flops()

    def write_as_much(self) -> float:
        """As the command has left in `out`, and as durably."""
        size = sum(file.stat().st_size for file in self.out.rglob("*") if file.is_file())
        words = [f"of={self.out / 'zeros'}", "bs=1M", f"count={size >> 20}", "conv=fsync"]
        return self.time("dd", "if=/dev/zero", *words)


def count_weights(model: Path) -> int:
    count = 0
    for path in model.glob("*.safetensors"):
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        count += sum(math.prod(tensor["shape"]) for tensor in header.values())
    return count


def make_cases(bench: Bench, size: str) -> list[Case]:
    args, out = bench.args, bench.out
    is_small = size == "small"
    model: Path = args.small if is_small else args.large
    records = bench.repeat(f"{size}.jsonl", args.records, 200 if is_small else 20_000)
    book = bench.repeat(f"{size}-book.txt", args.text, 200 if is_small else 20_000)
    page = bench.repeat(f"{size}-page.txt", args.text, 5 if is_small else 40)
    few_records = bench.repeat("few.jsonl", args.records, 2)
    on_cpu: list[object] = ["--model", model, "--device", "cpu"]
    one_token = [*on_cpu, "--max-tokens", 1]
    export = ["export", *on_cpu, "--out"]
    gguf = bench.folder / f"{size}.gguf"
    one_step: list[object] = ["--steps", 1, "--val-fraction", 0, "--out", out / "run"]
    tune = ["finetune", *on_cpu, *one_step, "--data", few_records, "--lora-rank", 16]
    # Token ids give no samples, which leaves little but saving. Small is an adapter, and large the
    # same model in full.
    ids = bench.folder / "ids.jsonl"
    ids.write_text(json.dumps({"input_ids": list(range(100, 116))}))
    save = ["finetune", "--model", args.small, "--device", "cpu", *one_step, "--data", ids]
    save += ["--lora-rank", 16] if is_small else []
    to_classify = bench.prompts(f"{size}-texts.jsonl", 16 if is_small else 400)
    to_answer = bench.prompts(f"{size}-prompts.jsonl", 4 if is_small else 64)
    classifier = bench.folder / f"{size}-classifier"
    predict = ["predict", "--device", "cpu", "--out", out / "rows.jsonl", "--model"]
    arch, head_size = ("nano", 64) if is_small else ("gemma-3-270m", 256)

    def make_gguf() -> None:
        if not gguf.exists():
            bench.lapidary(*export, gguf, "--dtype", "bf16")

    def make_classifier() -> None:
        if not classifier.exists():
            data = ["--data", to_classify, "--label-column", "kind", "--val-fraction", 0]
            steps = ["--steps", 1, "--batch-size", 2]
            bench.lapidary("finetune", *on_cpu, *data, *steps, "--out", classifier)

    def complete(_: str) -> float:
        words = ["-m", gguf, "-p", QUESTION, "-n", 1, "-c", 512, "-t", CORES, "--no-warmup"]
        return bench.time(args.llama_cpp / "llama-completion", *words, "-no-cnv")

    def quantize(_: str) -> float:
        words = [gguf, out / "peer.gguf", "q8_0", CORES]
        return bench.time(args.llama_cpp / "llama-quantize", *words)

    def tokenize(data: Path, _: str) -> float:
        return bench.time(sys.executable, "-c", TOKENIZE, model, data)

    def differences(_: str) -> float:
        clock = "process_time" if args.cpu_time else "perf_counter"
        return float(contest.run([sys.executable, "-c", DIFFERENCES, head_size, clock]).stdout)

    def score(report: str) -> float:
        return bench.load_and_compute(model, json.loads(report)["tokens"])

    def classify(_: str) -> float:
        tokens = int(contest.run([sys.executable, "-c", COUNT_TOKENS, model, to_classify]).stdout)
        # A classifier only looks rows up in the table of tokens, and has no head of that size.
        config = json.loads((classifier / "config.json").read_text())
        weights = count_weights(classifier) - config["vocab_size"] * config["hidden_size"]
        return bench.load(classifier) + 2 * int(weights) * tokens / bench.peak_flops()

    def reply(_: str) -> float:
        words = [model, to_answer, "--batch", 16, "--max-tokens", REPLY_TOKENS]
        words += ["--dtype", contest.fastest_peer_dtype()]
        peer = [sys.executable, contest.HERE / "torch_reply.py", *words]
        times = json.loads(contest.run(peer, contest.KEEP_FREED_PAGES).stdout)
        return bench.load(model) + float(times["cpu_seconds" if args.cpu_time else "seconds"])

    def tokenize_and_copy(report: str) -> float:
        return tokenize(records, report) + copy(model, report)

    def copy(source: Path, _: str) -> float:
        return bench.load(source) + bench.write_as_much()

    def step_and_sample(_: str) -> float:
        tokens = json.loads((out / "run/metrics.jsonl").read_text())["tokens"]
        # Each token of a sample, before and after, reads all the weights in bf16.
        samples = 2 * SAMPLE_TOKENS * 2 * count_weights(model) / bench.bandwidth()
        return bench.load_and_compute(model, tokens, passes=2) + samples + bench.write_as_much()

    def reload(_: str) -> float:
        return bench.load(args.small) + bench.read(out.glob("run/checkpoints/step-*"))

    start: list[object] = ["--help"] if is_small else ["finetune", "--help"]
    return [
        Case("start", start, "starting `true`", lambda _: bench.time("true")),
        Case("generate", ["generate", *one_token, "--raw", "--prompt", QUESTION],
             "llama.cpp's first token", complete, prepare=make_gguf),
        Case("chat", ["chat", *one_token], "reading the model", lambda _: bench.load(model),
             stdin=f"{QUESTION}\n"),
        Case("inspect-records", ["inspect", *on_cpu, "--data", records],
             "`tokenizers`, with no template", partial(tokenize, records)),
        Case("inspect-text", ["inspect", *on_cpu, "--data", book],
             "`tokenizers`", partial(tokenize, book)),
        Case("eval", ["eval", *on_cpu, "--data", page, "--seq-len", 512, "--json"],
             "reading and arithmetic", score),
        Case("predict-labels", [*predict, classifier, "--data", to_classify],
             "reading and arithmetic", classify, prepare=make_classifier),
        Case("predict-replies",
             [*predict, model, "--data", to_answer, "--max-tokens", REPLY_TOKENS],
             "reading, and transformers in batches of 16", reply),
        Case("trim", ["trim", *on_cpu, "--data", records, "--out", out / "model"],
             "`tokenizers`, reading and writing", tokenize_and_copy),
        Case("export-hf", [*export, out / "model"], "reading and writing", partial(copy, model)),
        Case("export-gguf", [*export, out / "model.gguf", "--dtype", "q8_0"],
             "`llama-quantize`, with no check", quantize, prepare=make_gguf),
        Case("gradcheck", ["gradcheck", "--arch", arch, "--device", "cpu"],
             "PyTorch's finite differences", differences),
        Case("finetune", tune, "one LoRA step, two samples and the files", step_and_sample),
        Case("save", save, "reading and writing", partial(copy, args.small)),
        Case("resume", save, "reading the model and checkpoint", reload,
             prepare=lambda: bench.lapidary(*save)),
    ]  # fmt: skip


def time_once(bench: Bench, case: Case) -> tuple[float, float]:
    bench.out.mkdir()
    case.prepare()
    process = bench.lapidary(*case.command, stdin=case.stdin)
    yardstick = case.time_yardstick(process.stdout)
    shutil.rmtree(bench.out)
    return bench.seconds(process), yardstick


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help="patterns such as 'export*' or '*/large'")
    parser.add_argument("--small", type=Path, required=True, help="a chat model's folder")
    parser.add_argument("--large", type=Path, required=True, help="one with a large vocabulary")
    parser.add_argument("--text", type=Path, required=True, help="running text")
    parser.add_argument("--records", type=Path, required=True, help="JSON lines, of strings")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--seconds", type=float, default=6, help="a case that has taken so long gets no more rounds"
    )
    parser.add_argument("--cpu-time", action="store_true", help="for one core of a busy machine")
    parser.add_argument("--llama-cpp", type=Path, default=Path(), help="default: on PATH")
    parser.add_argument("--lapidary", type=Path, default=contest.ROOT / "build/lapidary")
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        cases = {
            f"{case.name}/{size}": case
            for pair in zip(*(make_cases(bench, size) for size in SIZES), strict=True)
            for size, case in zip(SIZES, pair, strict=True)
        }
        names = []
        for pattern in args.cases or ["*"]:
            found = fnmatch.filter(cases, pattern if "/" in pattern else f"{pattern}/*")
            names += found or sys.exit(f"no case matches {pattern}: there are {', '.join(cases)}")
        print("| Case | lapidary, s | Floor or peer | Its time, s | Ratio |\n|---|---|---|---|---|")
        for name in names:
            end = time.monotonic() + args.seconds
            rounds = [time_once(bench, cases[name])]
            while len(rounds) < args.rounds and time.monotonic() < end:
                rounds.append(time_once(bench, cases[name]))
            ours, theirs = (statistics.median(side) for side in zip(*rounds, strict=True))
            row = [name, f"{ours:.3g}", cases[name].yardstick, f"{theirs:.3g}"]
            print(f"| {' | '.join(row)} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Checks what `train --minutes` buys on a text, against another build's default run.

Half of that run's time must give its bits per byte, and four times its time 0.08 less. Each run
must also end within a tenth of its time, or early. The runs take turns, so keep the machine quiet.
Other options, such as --threads 1, go to all three. Exits with 1 if a target is missed.

    scripts/benchmarks/compare_learning.py book.txt ../released/build/lapidary
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# A multiple of the other build's time, and the bits per byte that it must save.
TARGETS = [(0.5, 0.0), (4.0, 0.08)]


def train(program: Path, text: Path, options: list[str]) -> tuple[float, float]:
    """Returns the seconds that the command took, and its model's bits per byte."""
    with tempfile.TemporaryDirectory() as out:
        start = time.monotonic()
        done = subprocess.run(
            [program, "train", "--data", text, "--out", out, "--json", *options],
            stdout=subprocess.PIPE,
            check=True,
        )
        return time.monotonic() - start, json.loads(done.stdout)["val_bits_per_byte"]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path)
    parser.add_argument("other", type=Path, help="the program to compare with")
    parser.add_argument(
        "--lapidary", type=Path, default=Path(__file__).resolve().parents[2] / "build/lapidary"
    )
    arguments, options = parser.parse_known_args()

    other_seconds, other_bits = train(arguments.other, arguments.text, options)
    print(f"the other build: {other_bits:.3f} bits per byte in {other_seconds:.1f} s")
    all_met = True
    for multiple, saving in TARGETS:
        allowed = multiple * other_seconds
        minutes = ["--minutes", f"{allowed / 60:.4f}"]
        seconds, bits = train(arguments.lapidary, arguments.text, options + minutes)
        is_met = bits <= other_bits - saving and seconds <= 1.1 * allowed
        all_met &= is_met
        print(
            f"{multiple:g} times its time: {bits:.3f} bits per byte in {seconds:.1f} s, against "
            f"{other_bits - saving:.3f} in {allowed:.1f} s: {'met' if is_met else 'missed'}"
        )
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())

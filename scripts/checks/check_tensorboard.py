#!/usr/bin/env python3
"""Checks that TensorBoard reads from a run's events what metrics.jsonl holds. Needs tensorboard.

scripts/checks/check_tensorboard.py runs/book
"""

import json
import math
import sys
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def main() -> int:
    run = Path(sys.argv[1])
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(run / "tensorboard"), size_guidance={"scalars": 0, "tensors": 0})
    events.Reload()
    agree = True
    for tag in sorted({key for line in lines for key in line} - {"step", "skipped"}):
        expected = [(line["step"], line[tag]) for line in lines if line.get(tag) is not None]
        found = [event for event in events.Scalars(tag) if math.isfinite(event.value)]
        same = len(found) == len(expected) and all(
            event.step == step and math.isclose(event.value, value, rel_tol=1e-6)
            for event, (step, value) in zip(found, expected, strict=True)
        )
        print(f"{'ok' if same else 'DIFFERS':8}{tag}: {len(found)} of {len(expected)} values")
        agree &= same
    if "sample" in events.Tags()["tensors"]:
        last = events.Tensors("sample")[-1]
        print(f"sample at step {last.step}: {last.tensor_proto.string_val[0].decode()!r}")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())

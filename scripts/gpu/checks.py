"""The sections that ask whether the GPU computes the right thing."""

import filecmp
import importlib.metadata
import json
import os
import platform
import re
import statistics
import sys
from collections import defaultdict

from host import ROOT, Command, Finding, Host, Job, library_folders, table

TEXT = ROOT / "build/sources.txt"
TEST_LIBRARIES = ["ops", "backprop", "evals", "train"]
ON_A_GPU = "/Cuda_"  # In the name of a test whose device is the GPU.
TWO_RANKS = "CudaTwoRanksTest.*"
LOSS_MUST_FALL_TO = 0.9


def describe_machine(host: Host) -> Finding:
    columns = "name,compute_cap,memory.total,driver_version,power.limit,clocks.max.sm"
    gpus = host.run(["nvidia-smi", f"--query-gpu={columns}", "--format=csv,noheader"])
    summary = "; ".join(gpus.out.splitlines()) if gpus.passed else gpus.cause()
    packages = [
        f"{package.name} {package.version}"
        for name in ["torch", "triton", "transformers", "nvidia-cublas", "nvidia-nccl-cu13"]
        for package in importlib.metadata.distributions(name=name)
    ]
    facts = [
        ("Built from", (ROOT / "build/origin.txt").read_text().strip()),
        (f"GPUs ({columns})", summary),
        ("System", f"{platform.platform()}, {os.cpu_count()} CPUs"),
        ("Python", ", ".join([f"{sys.executable} {platform.python_version()}", *packages])),
        ("Added to the library path", ", ".join(map(str, library_folders())) or "nothing"),
    ]
    return Finding(gpus.passed, summary, table(["Fact", "Value"], facts))


def check_gradients(host: Host) -> Finding:
    cases = [["--dtype", "fp32"], ["--dtype", "bf16"]]
    if not host.tiny:
        cases.append(["--dtype", "bf16", "--arch", "gemma-3-270m"])
    jobs = host.run_together([host.program("gradcheck", "--json", *case) for case in cases], 3)
    rows = []
    for job in jobs:
        if not job.out:
            return job.failure()
        for check in json.loads(job.out)["checks"]:
            # JSON has no NaN: an error that is not finite arrives as null.
            errors = {name: float("inf") if e is None else e for name, e in check["errors"].items()}
            worst = max(errors, key=errors.__getitem__)
            figures = [f"{errors[worst]:.1e}", f"{check['tolerance']:g}"]
            rows.append([check["arch"], check["check"], worst, *figures])
    passed = all(job.passed for job in jobs)
    details = table(["Model", "Check", "Worst tensor", "Error", "Tolerance"], rows)
    return Finding(passed, "all gradients agree" if passed else "some are wrong", details)


def check_training(host: Host) -> Finding:
    size = ["--arch", "gemma-3-270m", "--batch-size", 8, "--seq-len", 1024, "--steps", 100]
    if host.tiny:
        size = ["--arch", "nano", "--batch-size", 4, "--seq-len", 32, "--steps", 60]
    folders = [host.scratch / "first", host.scratch / "second"]
    options = ["--data", TEXT, "--dtype", "bf16", "--json", *size]
    jobs = host.run_together([host.program("train", "--out", out, *options) for out in folders], 2)
    for job in jobs:
        if not job.passed:
            return job.failure()
    steps = map(json.loads, (folders[0] / "metrics.jsonl").read_text().splitlines())
    losses = [step["loss"] for step in steps if "loss" in step]
    first, last = losses[0], statistics.mean(losses[-5:])
    fell = last < LOSS_MUST_FALL_TO * first
    same = filecmp.cmp(folders[0] / "model.safetensors", folders[1] / "model.safetensors", False)
    summary = (
        f"the loss went from {first:.2f} to {last:.2f}{'' if fell else ', too little'}; "
        f"a rerun gave {'the same' if same else 'other'} bits"
    )
    return Finding(fell and same, summary, jobs[0].transcript())


def list_tests(listing: str) -> list[str]:
    names, suite = [], ""
    for line in listing.splitlines():
        if match := re.match(r"\S+\.(?= |$)", line):
            suite = match[0]
        elif line.startswith("  "):
            names.append(suite + line.split()[0])
    return names


def read_verdicts(jobs: list[Job]) -> dict[str, str]:
    pattern = re.compile(r"^\[ +(OK|FAILED|SKIPPED) +\] ([^\s,]+).* ms\)$", re.MULTILINE)
    return {name: verdict for job in jobs for verdict, name in pattern.findall(job.out)}


def run_tests(host: Host) -> Finding:
    # A bad access spoils a process's GPU context, so each suite and dtype gets its own process.
    shards: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    # The launcher test copies the program away from the bundle's libraries.
    left_out = f"{TWO_RANKS}:ProgramTest.UnderALauncher*"
    wanted = "*.GivesWorkedValues/Cuda*" if host.tiny else f"*Cuda*:ProgramTest.*-{left_out}"
    for program in map(host.test_program, TEST_LIBRARIES):
        listing = host.run([program, "--gtest_list_tests", f"--gtest_filter={wanted}"])
        if not listing.passed:
            return listing.failure()
        for name in list_tests(listing.out):
            suite, test = name.split(".", 1)
            shards[program, suite, test.rpartition("/")[2]].append(name)
    names = [name for shard in shards.values() for name in shard]
    if not any(ON_A_GPU in name for name in names):
        return Finding(False, "no test ran on a GPU: the test programs find no GPU or no driver")

    commands = [[key[0], f"--gtest_filter={':'.join(shard)}"] for key, shard in shards.items()]
    jobs = host.run_together(commands, min(8, os.cpu_count() or 1))
    verdicts = read_verdicts(jobs)
    others = [(name, verdicts.get(name, "UNFINISHED")) for name in names]
    others = [(name, verdict) for name, verdict in others if verdict != "OK"]
    on_gpu = sum(verdicts.get(name) == "OK" for name in names if ON_A_GPU in name)
    summary = f"{len(names) - len(others)} of {len(names)} passed, {on_gpu} of them on a GPU"
    details = table(["Test", "Result"], others) if others else ""
    details += "".join(f"\n{job.cause()}:\n{job.transcript()}" for job in jobs if not job.passed)
    return Finding(on_gpu > 0 and all(job.passed for job in jobs), summary, details)


def run_two_ranks(host: Host) -> Finding:
    """Each test starts a second process. One that skips, for want of a GPU or NCCL, has failed."""
    program = host.test_program("train")
    listing = host.run([program, "--gtest_list_tests", f"--gtest_filter={TWO_RANKS}"])
    names = list_tests(listing.out)
    if not names:
        return listing.failure()
    jobs = host.run_together([[program, f"--gtest_filter={name}"] for name in names], len(names))
    verdicts = read_verdicts(jobs)
    rows = [(name, verdicts.get(name, "UNFINISHED")) for name in names]
    failed = [job for job, row in zip(jobs, rows, strict=True) if not job.passed or row[1] != "OK"]
    places = sorted({place for job in jobs for place in re.findall(r"The ranks (.*)\.", job.out)})
    summary = "; the ranks ".join([f"{len(jobs) - len(failed)} of {len(jobs)} passed", *places])
    details = table(["Test", "Result"], rows) + "".join(job.transcript() for job in failed)
    return Finding(not failed, summary, details)


def sanitizer_verdict(job: Job) -> str:
    summary = re.findall(r"SUMMARY: (.*)", job.out)
    if job.passed and summary:
        return str(summary[-1])
    return "FAILED: " + ", ".join([*summary[-1:], job.cause()])


def run_sanitizers(host: Host) -> Finding:
    version = host.run(["compute-sanitizer", "--version"])
    if not version.passed:
        return version.failure()

    text = host.scratch / "short.txt"
    text.write_bytes(b"\n".join(TEXT.read_bytes().split(b"\n")[:1000]))

    def train(tool: str, dtype: str) -> Command:
        size = ["--arch", "nano", "--batch-size", 2, "--seq-len", 100, "--steps", 2]
        data = ["--data", text, "--val-fraction", 0, "--out", host.scratch / tool]
        return host.program("train", "--json", "--dtype", dtype, *data, *size)

    tests = "*.EveryHeadSize/Cuda_bf16:*.WindowsAcrossTiles/Cuda_bf16"
    attention = [host.test_program("ops"), f"--gtest_filter={tests}"]
    gradients = host.program("gradcheck", "--json", "--dtype", "bf16", "--arch", "gemma-3-270m")
    # The checks on threads leave out cuBLASLt's kernels, which are slow to check and not ours.
    ours = ["--kernel-name", "kns=lapidary"]
    cases: list[tuple[str, str, Command]] = []
    for tool, options in [("memcheck", []), ("racecheck", ours), ("synccheck", ours)]:
        cases.append((tool, "attention tests", [*options, *attention]))
        cases.append((tool, "gradcheck with heads of 256", [*options, *gradients]))
        cases.append((tool, "training", [*options, *train(tool, "bf16")]))
    # Tests fill memory with NaN first, so only training can read what nothing wrote. In fp32,
    # cuBLASLt writes with plain stores, which initcheck sees.
    in_kernels = ["--check-api-memory-access", "no"]
    cases.append(("initcheck", "training in fp32", [*in_kernels, *train("initcheck", "fp32")]))

    common = ["--error-exitcode", 9, "--report-api-errors", "no", "--print-limit", 5]
    commands = [["compute-sanitizer", "--tool", tool, *common, *rest] for tool, _, rest in cases]
    jobs = host.run_together(commands, len(commands))
    verdicts = [sanitizer_verdict(job) for job in jobs]
    failed = [job for job, verdict in zip(jobs, verdicts, strict=True) if "FAILED" in verdict]
    rows = [(*case[:2], verdict) for case, verdict in zip(cases, verdicts, strict=True)]
    details = table(["Tool", "Case", "Result"], rows) + "".join(job.transcript() for job in failed)
    return Finding(not failed, f"{len(jobs) - len(failed)} of {len(jobs)} cases are clean", details)

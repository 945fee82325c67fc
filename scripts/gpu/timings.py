"""The sections that time a training step. Nothing else computes while they measure."""

import json
import re
import sys
import time

from host import POLL_SECONDS, ROOT, Command, Finding, Host, Job, table

H100_TARGETS = {"gemma-3-270m": 250_000, "gemma-3-1b": 80_000}  # Tokens a second.
TARGET_OVER_PYTORCH = 2
TILINGS = 4  # Of the attention kernels, for heads of 256.
COMPILED = "PyTorch compiled"


class Timings:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.batch_size, self.seq_len, self.steps = (1, 16, 1) if host.tiny else (8, 2048, 10)
        self.workloads = ["gemma-7m"] if host.tiny else list(H100_TARGETS)
        self.compilers: dict[str, Job] = {}

    def bench(self, workload: str, *options: str) -> Command:
        size = ["--batch-size", self.batch_size, "--seq-len", self.seq_len, "--steps", self.steps]
        arch = ROOT / "examples/workloads" / workload
        return self.host.program("bench", "--arch", arch, "--dtype", "bf16", *size, *options)

    def peer(self, workload: str, *options: str) -> Command:
        script = [sys.executable, ROOT / "scripts/benchmarks/torch_step.py"]
        size = ["--batch", self.batch_size, "--seq", self.seq_len, "--steps", self.steps]
        arch = ROOT / "examples/workloads" / workload
        return [*script, arch, "--dtype", "bf16", "--device", self.host.device, *size, *options]

    def start_compiling(self) -> None:
        """torch.compile takes minutes of CPU, which pass while the checks run."""
        for workload in self.workloads:
            self.compilers[workload] = self.host.start(self.peer(workload, "--compile", "--pause"))

    def finish_compiling(self, host: Host) -> Finding:
        def paused(job: Job) -> bool:
            return "paused\n" in job.err

        for job in self.compilers.values():
            while job.running and not paused(job) and host.seconds_left() > 0:
                time.sleep(POLL_SECONDS)
            if not paused(job):
                job.stop()
        for job in self.compilers.values():
            if not job.running:
                return job.failure()
        return Finding(True, "done before the timings")

    def compare(self, host: Host) -> Finding:
        runs: dict[str, dict[str, Job]] = {workload: {} for workload in self.workloads}

        def finish(workload: str, name: str, job: Job) -> None:
            # It leaves time for the rest.
            runs[workload][name] = job.wait(host.deadline - host.seconds_left() / 2)
            host.publish(self.speeds(runs))

        # The paused processes go first, so that the others have all of the GPU's memory.
        for workload, job in self.compilers.items():
            assert job.process.stdin
            job.process.stdin.close()
            finish(workload, COMPILED, job)
        for workload in self.workloads:
            finish(workload, "lapidary", host.start(self.bench(workload, "--json")))
        for workload in self.workloads:
            finish(workload, "PyTorch eager", host.start(self.peer(workload)))
        return self.speeds(runs)

    def speeds(self, runs: dict[str, dict[str, Job]]) -> Finding:
        failed = [job for jobs in runs.values() for job in jobs.values() if is_failure(job)]
        header = ["Model", "Trainer", "Tokens/s", "Peak GB", "Our speed", "Our memory"]
        rows = [speed_row(workload, name, jobs) for workload, jobs in runs.items() for name in jobs]
        details = f"bf16, {self.batch_size} x {self.seq_len} tokens.\n\n{table(header, rows)}"
        summary = "; ".join(judge(name, jobs) for name, jobs in runs.items() if "lapidary" in jobs)
        return Finding(not failed, summary, details + "".join(job.transcript() for job in failed))

    def sweep(self, host: Host) -> Finding:
        """Times attention with each of its candidate tilings, in the first workload."""
        header = ["LAPIDARY_TILING", "Tiles", "Forward, ms", "Backward, ms", "Tokens/s"]
        rows: list[list[object]] = []
        for tiling in range(TILINGS):
            command = self.bench(self.workloads[0], "--profile", "--json")
            job = host.run(command, LAPIDARY_TILING=str(tiling))
            if not job.passed:
                return Finding(False, job.cause(), table(header, rows) + job.transcript())
            result = json.loads(job.out)
            times = {False: 0.0, True: 0.0}
            for op in result["ops"]:
                if op["name"].startswith("Attention"):
                    times[op["name"].endswith("backward")] += 1000 * op["seconds"]
            tiles = "; ".join(re.findall(r"^tiles +(.*)", job.err, re.MULTILINE))
            speed = f"{result['tokens_per_second']:,.0f}"
            rows.append([tiling, tiles, *(f"{each:.2f}" for each in times.values()), speed])
            finding = Finding(True, f"{len(rows)} tilings are timed", table(header, rows))
            host.publish(finding)
        return finding

    def profile(self, host: Host) -> Finding:
        # The program's own table sets each op's time beside its floor.
        jobs: list[Job] = []
        first = self.workloads[0]
        cases = [[workload] for workload in self.workloads]
        for case in [*cases, [first, "--lora-rank", "16"], [first, "--optimizer", "muon"]]:
            jobs.append(host.run(self.bench(*case, "--profile")))
            causes = [job.cause() for job in jobs if not job.passed]
            details = "".join(job.transcript(whole=job.passed) for job in jobs)
            finding = Finding(not causes, causes[0] if causes else "see the tables", details)
            host.publish(finding)
        return finding


def out_of_memory(job: Job) -> bool:
    """Only of PyTorch, whose full logits may not fit. That is a result, not a failure."""
    return "OutOfMemoryError" in job.err


def is_failure(job: Job) -> bool:
    return not job.passed and not out_of_memory(job)


def measured(job: Job) -> tuple[float, float]:
    result = json.loads(job.out.splitlines()[-1])
    return result["tokens_per_second"], result["peak_memory_bytes"]


def ratios(ours: Job, other: Job) -> tuple[float, float]:
    (our_speed, our_memory), (speed, memory) = measured(ours), measured(other)
    return our_speed / speed, our_memory / memory


def speed_row(workload: str, name: str, jobs: dict[str, Job]) -> list[str]:
    job, ours = jobs[name], jobs.get("lapidary")
    if not job.passed:
        return [workload, name, "out of memory" if out_of_memory(job) else job.cause(), "", "", ""]
    speed, memory = measured(job)
    compared = (
        [f"{ratio:.2f}x" for ratio in ratios(ours, job)] if ours and ours.passed else ["", ""]
    )
    return [workload, name, f"{speed:,.0f}", f"{memory / 1e9:.1f}", *compared]


def judge(workload: str, jobs: dict[str, Job]) -> str:
    def verdict(met: bool) -> str:
        return "met" if met else "MISSED"

    ours = jobs["lapidary"]
    if not ours.passed:
        return f"{workload}: {ours.cause()}"
    speed, _ = measured(ours)
    text = f"{workload}: {speed:,.0f} tokens/s"
    if target := H100_TARGETS.get(workload):
        text += f" (H100 target {target:,}: {verdict(speed >= target)})"
    peers = [name for name, job in jobs.items() if job is not ours and job.passed]
    if not peers:
        return f"{text}, with no figure for PyTorch"
    fastest = max(peers, key=lambda name: measured(jobs[name]))
    faster, memory = ratios(ours, jobs[fastest])
    return (
        f"{text}, {faster:.2f}x the speed of {fastest} (target {TARGET_OVER_PYTORCH}: "
        f"{verdict(faster >= TARGET_OVER_PYTORCH)}) in {memory:.2f}x its memory "
        f"(target below 1: {verdict(memory < 1)})"
    )

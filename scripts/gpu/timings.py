"""The sections that time a training step. Nothing else computes while they measure."""

import json
import sys
import time

from host import POLL_SECONDS, ROOT, Command, Finding, Host, Job, table

H100_TARGETS = {"gemma-3-270m": 250_000, "gemma-3-1b": 80_000}  # Tokens a second.
TARGET_OVER_COMPILED = 1.3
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
        def finish(job: Job) -> Job:
            return job.wait(host.deadline - host.seconds_left() / 2)  # Leaves time for the rest.

        # The paused processes go first, so that the others have all of the GPU's memory.
        runs: dict[str, dict[str, Job]] = {}
        for workload, job in self.compilers.items():
            assert job.process.stdin
            job.process.stdin.close()
            runs[workload] = {COMPILED: finish(job)}
        for workload in self.workloads:
            runs[workload]["lapidary"] = finish(host.start(self.bench(workload, "--json")))
        for workload in self.workloads:
            runs[workload]["PyTorch eager"] = finish(host.start(self.peer(workload)))

        failed = [job for jobs in runs.values() for job in jobs.values() if is_failure(job)]
        header = ["Model", "Trainer", "Tokens/s", "Peak GB", "Our speed", "Our memory"]
        rows = [speed_row(workload, name, jobs) for workload, jobs in runs.items() for name in jobs]
        details = f"bf16, {self.batch_size} x {self.seq_len} tokens.\n\n{table(header, rows)}"
        summary = "; ".join(judge(workload, jobs) for workload, jobs in runs.items())
        return Finding(not failed, summary, details + "".join(job.transcript() for job in failed))

    def profile(self, host: Host) -> Finding:
        # The program's own table sets each op's time beside its floor.
        jobs = [host.run(self.bench(workload, "--profile")) for workload in self.workloads]
        causes = [job.cause() for job in jobs if not job.passed]
        details = "".join(job.transcript(whole=job.passed) for job in jobs)
        return Finding(not causes, causes[0] if causes else "see the tables", details)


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
    job, ours = jobs[name], jobs["lapidary"]
    if not job.passed:
        return [workload, name, "out of memory" if out_of_memory(job) else job.cause(), "", "", ""]
    speed, memory = measured(job)
    compared = [f"{ratio:.2f}x" for ratio in ratios(ours, job)] if ours.passed else ["", ""]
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
    if not jobs[COMPILED].passed:
        return f"{text}, with no figure for torch.compile"
    faster, memory = ratios(ours, jobs[COMPILED])
    return (
        f"{text}, {faster:.2f}x torch.compile's speed (target {TARGET_OVER_COMPILED}: "
        f"{verdict(faster >= TARGET_OVER_COMPILED)}) in {memory:.2f}x its memory "
        f"(target below 1: {verdict(memory < 1)})"
    )

"""What the sections of the report share: programs that end by a deadline, and Markdown."""

import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
POLL_SECONDS = 0.05
LINES_QUOTED = 60

Command = Sequence[object]


@dataclass
class Finding:
    passed: bool
    summary: str
    details: str = ""


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    lines = [[str(cell).replace("|", "/") for cell in row] for row in [header, *rows]]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def library_folders() -> list[Path]:
    """Where cuBLASLt and NCCL may lie unknown to the loader: in PyTorch's install, or a toolkit."""
    spec = importlib.util.find_spec("nvidia")
    packages = [Path(folder) for folder in spec.submodule_search_locations or []] if spec else []
    folders = [folder for package in packages for folder in sorted(package.glob("*/lib"))]
    return [
        folder
        for folder in [*folders, TOOLKIT / "lib64"]
        if any(folder.glob("libcublasLt.so.13")) or any(folder.glob("libnccl.so.2"))
    ]


class Job:
    """A program that runs in the background, in a process group of its own."""

    def __init__(self, command: Command, environment: dict[str, str], log: Path) -> None:
        self.line = shlex.join(str(word) for word in command)
        self.timed_out = False
        self._out = log.with_suffix(".out")
        self._err = log.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            # Through the shell, a program that is missing fails like any other.
            self.process = subprocess.Popen(
                f"exec {self.line}",
                shell=True,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def out(self) -> str:
        return self._out.read_text(errors="replace")

    @property
    def err(self) -> str:
        return self._err.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return not self.timed_out and self.process.poll() is None

    @property
    def passed(self) -> bool:
        return not self.timed_out and self.process.poll() == 0

    def stop(self) -> None:
        if self.running:
            self.timed_out = True
            os.killpg(self.process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # A hung GPU can keep a killed process.
                self.process.wait(timeout=0.5)

    def wait(self, deadline: float) -> "Job":
        while self.running and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        self.stop()
        return self

    def cause(self) -> str:
        if self.timed_out:
            return "ran out of time"
        if self.process.returncode < 0:
            return str(signal.strsignal(-self.process.returncode))
        lines = (self.out + self.err).strip().splitlines()
        return lines[-1][:300] if lines else f"exit status {self.process.returncode}"

    def transcript(self, whole: bool = False) -> str:
        lines = [line[:300] for line in (self.out + self.err).splitlines()]
        if len(lines) > LINES_QUOTED and not whole:  # The first error often causes the rest.
            lines[LINES_QUOTED * 2 // 3 : -LINES_QUOTED // 3] = ["..."]
        return "\n".join(["", "```", f"$ {self.line}", *lines, "```", ""])

    def failure(self) -> Finding:
        return Finding(False, self.cause(), self.transcript())


@dataclass
class Host:
    lapidary: Path
    test_prefix: str
    device: str
    tiny: bool
    scratch: Path
    deadline: float = 0  # Of the section in progress, by time.monotonic.
    jobs: list[Job] = field(default_factory=list)
    # Puts what a section has so far into the report, in case the machine is lost before its end.
    publish: Callable[[Finding], None] = lambda _: None

    def start(self, command: Command, **variables: str) -> Job:
        libraries = [os.environ.get("LD_LIBRARY_PATH", ""), *map(str, library_folders())]
        environment = os.environ | {
            "PATH": f"{os.environ.get('PATH', os.defpath)}:{TOOLKIT / 'bin'}",
            "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
            "LAPIDARY_SOURCE_DIR": str(ROOT),
            **variables,
        }
        if command[0] == sys.executable:  # PyTorch finds its own libraries, and no others will do.
            environment = dict(os.environ)
        self.jobs.append(Job(command, environment, self.scratch / str(len(self.jobs))))
        return self.jobs[-1]

    def run(self, command: Command, **variables: str) -> Job:
        return self.start(command, **variables).wait(self.deadline)

    def run_together(self, commands: Sequence[Command], at_once: int) -> list[Job]:
        """Commands whose turn comes after the deadline are stopped as they start."""
        jobs: list[Job] = []
        for command in commands:
            while sum(job.running for job in jobs) >= at_once and self.seconds_left() > 0:
                time.sleep(POLL_SECONDS)
            jobs.append(self.start(command))
            if self.seconds_left() <= 0:
                jobs[-1].stop()
        return [job.wait(self.deadline) for job in jobs]

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def program(self, *arguments: object) -> Command:
        return [self.lapidary, *arguments, "--device", self.device]

    def test_program(self, library: str) -> str:
        return f"{self.test_prefix}{library}_tests"

"""How a job shares its process with the script that runs it."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import lapidary

WEIGHTS = "adapter_model.safetensors"


@pytest.fixture
def script(base, chats):
    """The command of a Python that runs some code, in which tune() fine-tunes into "run"."""
    opening = f"""
import functools, os, lapidary
tune = functools.partial(lapidary.finetune, model={str(base)!r}, data={str(chats)!r},
                         lora_rank=2, batch_size=2, steps=4, threads=1, out="run")
"""
    return lambda code: [sys.executable, "-c", opening + code]


def test_on_step_gets_each_line_of_the_metrics_and_a_quiet_job_prints_nothing(tuning, chats, capfd):
    steps = []
    lapidary.finetune(**tuning, data=chats, out="run", on_step=steps.append)
    assert steps == list(map(json.loads, Path("run/metrics.jsonl").read_text().splitlines()))
    assert capfd.readouterr() == ("", "")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_other_threads_run_during_a_job(tuning, chats):
    ticks, seen = [], []
    options = {**tuning, "batch_size": 16, "data": chats, "out": "run"}
    job = threading.Thread(
        target=lambda: lapidary.finetune(**options, on_step=lambda _: seen.append(len(ticks)))
    )
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # A thread now gives up the GIL only by its own choice.
    try:
        job.start()
        while job.is_alive():
            ticks.append(time.sleep(1e-4))
    finally:
        sys.setswitchinterval(interval)
    assert len(seen) == 4
    assert seen[-1] > seen[0]


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)]
)
def test_a_signal_saves_the_run(script, tuning, chats, number, status):
    """No callback runs Python here, so only the job's own polling can hear the signal."""
    code = (
        "import signal; signal.signal(2, signal.default_int_handler); tune(steps=10**6, quiet=True)"
    )
    with subprocess.Popen(script(code), stderr=subprocess.PIPE, text=True) as process:
        metrics = Path("run/metrics.jsonl")
        while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
            time.sleep(0.01)
        process.send_signal(number)
        complaint = process.communicate(timeout=60)[1]
    assert process.returncode == status
    assert ("KeyboardInterrupt" in complaint) == (number == signal.SIGINT)
    last = json.loads(metrics.read_text().splitlines()[-1])["step"]
    assert Path(f"run/checkpoints/step-{last:08}.safetensors").exists()


def test_a_daemon_threads_run_saves_when_the_script_ends(script):
    code = """
import threading
begun = threading.Event()
job = lambda: tune(steps=10**6, on_step=lambda _: begun.set())
threading.Thread(target=job, daemon=True).start()
begun.wait()
"""
    done = subprocess.run(script(code), capture_output=True, text=True, timeout=60, check=True)
    assert "which is saved" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_terminal_has_one_line_of_progress_and_a_file_has_none(script):
    ours, theirs = pty.openpty()
    subprocess.run(script("tune(out='first')"), stderr=theirs, check=True)
    assert re.search(rb"\rstep 1/4", os.read(ours, 1 << 16))
    assert b"\r" not in subprocess.check_output(script("tune()"), stderr=subprocess.STDOUT)


def test_a_script_trains_across_the_processes_of_mpirun(script, base, chats, root):
    mpirun = os.environ.get("LAPIDARY_MPIRUN", Path(sys.executable).with_name("mpirun"))
    if not Path(mpirun).exists():
        pytest.skip("needs lapidary[mpi], or LAPIDARY_MPIRUN")
    launch = [
        root / "tests/support/mpirun.sh",
        mpirun,
        "-n",
        "2",
        "-x",
        f"LD_LIBRARY_PATH={Path(mpirun).parents[1]}/lib",
    ]
    code = f"""
import json
print(tune(data=map(json.loads, open({str(chats)!r})))["steps"], lapidary.is_main_process())
"""
    done = subprocess.run([*launch, *script(code)], capture_output=True, text=True, check=True)
    assert sorted(done.stdout.splitlines()) == ["4 False", "4 True"]
    assert re.search("^ranks +2", done.stderr, re.MULTILINE)

    flags = ["--model", base, "--data", chats, "--lora-rank=2", "--batch-size=2", "--steps=4"]
    subprocess.run(
        [*launch, sys.executable, "-m", "lapidary", "finetune", *flags, "--out=command"], check=True
    )
    assert Path("run", WEIGHTS).read_bytes() == Path("command", WEIGHTS).read_bytes()

    failing = script("tune(out='failing', on_step=lambda _: 1 / lapidary.is_main_process())")
    done = subprocess.run(
        [*launch, *failing], capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode != 0
    assert "ZeroDivisionError" in done.stderr
    assert Path("failing/checkpoints/step-00000001.safetensors").exists()


@pytest.mark.parametrize(
    "imports", ["torch, pyarrow.parquet, ssl, lapidary", "lapidary, torch, pyarrow.parquet, ssl"]
)
def test_it_works_beside_torch_and_pyarrow_in_either_order(imports, root):
    code = f"""
import {imports}
path = {str(root / "tests/fixtures/data/chats-zstd.parquet")!r}
for out in "ab":
    assert lapidary.train(data=path, arch="pico", steps=1, out=out)["steps"] == 1
    assert torch.ones(64, 64).matmul(torch.ones(64)).sum() == 4096
    assert pyarrow.parquet.read_table(path).num_rows == 7
    for fail in (lambda: torch.ones(2) + torch.ones(3), lambda: lapidary.load(out + "/absent")):
        try:
            fail()
        except (RuntimeError, lapidary.Error):
            print("raised")
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "raised\n" * 4


def test_importing_it_loads_only_its_own_libraries_and_no_large_package():
    code = """
import re, sys
libraries = lambda: set(re.findall(r"/\\S+\\.so\\S*", open("/proc/self/maps").read()))
before = libraries()
import lapidary
print(*(path for path in libraries() - before if "lib-dynload" not in path), sep="\\n")
assert not {"numpy", "pandas", "pyarrow", "torch", "tempfile"} & set(sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    package = Path(lapidary.__file__).resolve().parent
    ours = [path for path in map(Path, loaded) if package in path.parents]
    assert all("lapidary" in path.name or path.name.startswith("_core") for path in ours)
    assert any(path.name.startswith("libstdc++") for path in ours)
    others = {Path(path).name.split(".")[0] for path in loaded} - {
        path.name.split(".")[0] for path in ours
    }
    assert others <= {"libgcc_s", "libdl", "librt", "libpthread", "libresolv", "libutil", "libm"}


def test_each_bundled_library_has_its_licence():
    package = Path(lapidary.__file__).parent
    index = dict(map(str.split, (package / "licences/index.txt").read_text().splitlines()))
    for library in package.glob("lib/*-lapidary.so*"):
        stem = library.name.split("-lapidary")[0]
        [owner] = {owner for name, owner in index.items() if name.split(".so")[0] == stem}
        assert list((package / "licences" / owner).iterdir())
    assert (package / "licences/nanobind/LICENSE").exists()

"""These tests use the lapidary that is installed in the Python which runs them."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

import lapidary

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(scope="session")
def root() -> Path:
    return ROOT


@pytest.fixture(scope="session")
def chats() -> Path:
    return ROOT / "examples/extract/validation.jsonl"


@pytest.fixture(scope="session")
def records(chats: Path) -> list[dict]:
    return [json.loads(line) for line in chats.read_text().splitlines()]


@pytest.fixture(scope="session")
def base(tmp_path_factory: pytest.TempPathFactory) -> Path:
    out = tmp_path_factory.mktemp("base")
    data = ROOT / "examples/finetune/chats.jsonl"
    lapidary.train(
        data=data, arch="pico", vocab_size=400, seq_len=512, steps=20, out=out, quiet=True
    )
    return out


@pytest.fixture(scope="session")
def tuning(base: Path) -> dict:
    return {"model": base, "lora_rank": 2, "steps": 4, "batch_size": 2, "quiet": True}


@pytest.fixture(scope="session")
def program() -> Callable[..., list]:
    """Runs the program that CMake built, or else the package's, and returns each line of JSON."""
    path = os.environ.get("LAPIDARY_PROGRAM", Path(sys.executable).with_name("lapidary"))

    def run(command: str, **options: object) -> list:
        flags = [
            f"--{key.replace('_', '-')}={value}" for key, value in options.items() if key != "quiet"
        ]
        printed = subprocess.run(
            [path, command, "--json", *flags], check=True, stdout=subprocess.PIPE
        ).stdout
        return [json.loads(line) for line in printed.splitlines()]

    return run

"""The examples, and the Python in the manual, run in miniature."""

import functools
import re
import runpy
import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from jupyter_client import AsyncKernelManager

import lapidary

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def _in_miniature(base, monkeypatch, _in_scratch_folder):
    # A folder takes precedence over the hub id with the same name.
    for size in (135, 360):
        shutil.copytree(base, f"HuggingFaceTB/SmolLM2-{size}M-Instruct")
    for name in ("train", "finetune"):
        monkeypatch.setattr(lapidary, name, functools.partial(getattr(lapidary, name), steps=2))


@pytest.mark.parametrize(
    "example", sorted(ROOT.glob("examples/python/*.py")), ids=lambda path: path.name
)
def test_a_script_runs(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(example), str(ROOT / "docs/tutorials")])
    runpy.run_path(str(example))
    assert capsys.readouterr().out.strip()
    assert list(Path("runs").glob("*/*.safetensors"))


@pytest.mark.parametrize("page", ["README.md", "docs/tutorials/python.md"])
def test_a_pages_code_runs(page):
    Path("examples").symlink_to(ROOT / "examples")
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL
    )
    exec("".join(blocks), {})
    assert list(Path("runs").glob("*/adapter_model.safetensors"))


def test_the_notebook_runs_and_shows_the_curves():
    Path("finetune").symlink_to(ROOT / "examples/finetune")
    Path("python").mkdir()
    Path("HuggingFaceTB").rename("python/HuggingFaceTB")
    notebook = nbformat.read(ROOT / "examples/python/classify.ipynb", as_version=4)
    manager = AsyncKernelManager(transport="ipc", ip=str(Path("kernel").absolute()))
    nbclient.NotebookClient(notebook, manager, resources={"metadata": {"path": "python"}}).execute(
        cleanup_kc=True
    )
    training, labelling = (cell.outputs for cell in notebook.cells[3::2])
    assert {output.get("name") for output in training[:-1]} == {"stdout"}
    assert "\rstep 1/" in "".join(output.text for output in training[:-1])
    assert "&lt;polyline" in training[-1].data["text/html"]
    assert "confidence" in labelling[-1].data["text/plain"]

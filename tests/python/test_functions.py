"""Each function does what its command does."""

import inspect
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

import lapidary


def test_every_command_and_option_has_its_function_and_keyword():
    def help_on(*words):
        return subprocess.check_output(
            [sys.executable, "-m", "lapidary", *words, "--help"], text=True
        )

    commands = re.findall(r"^  (\w+) ", help_on(), re.MULTILINE)
    assert len(commands) >= 12
    stubs = Path(lapidary.__file__).with_suffix(".pyi").read_text()
    for command in commands:
        function = getattr(lapidary, "evaluate" if command == "eval" else command)
        stub = stubs.split(f"\ndef {function.__name__}(")[1].split(") ->")[0]
        flags = set(re.findall(r"^  --([\w-]+)", help_on(command), re.MULTILINE))
        for key in (flag.replace("-", "_") for flag in flags - {"json", "help", "config"}):
            assert key in inspect.signature(function).parameters
            assert f" {key}: " in function.__doc__
            assert f" {key}: " in stub


def test_a_whole_job_gives_the_programs_bytes_and_results(program, chats, root):
    def both(command, out, **options):
        ours = getattr(lapidary, command)(out=f"ours/{out}", **options)
        assert ours == json.loads(
            json.dumps(program(command, out=f"theirs/{out}", **options)[0]).replace(
                "theirs", "ours"
            )
        )

    Path("ours").mkdir()
    Path("theirs").mkdir()
    both("train", "base", data=root / "docs/tutorials", arch="pico", steps=3)
    both(
        "finetune",
        "tuned",
        model="ours/base",
        data=chats,
        lora_rank=2,
        steps=3,
        chat_template="default",
    )
    both("predict", "rows.csv", model="ours/tuned", data=chats, max_tokens=5)
    both("export", "tuned.gguf", model="ours/tuned", dtype="q8_0")
    both(
        "trim", "trimmed", model="ours/base", data=chats, general_tokens=0, chat_template="default"
    )
    for file in (
        "base/model.safetensors",
        "base/metrics.jsonl",
        "tuned/adapter_model.safetensors",
        "rows.csv",
        "tuned.gguf",
        "trimmed/model.safetensors",
    ):
        assert Path("ours", file).read_bytes() == Path("theirs", file).read_bytes(), file

    asked = {"model": "ours/tuned", "data": chats}
    assert lapidary.inspect(**asked) == program("inspect", **asked)
    assert [lapidary.evaluate(**asked)] == program("eval", **asked)
    assert lapidary.compare(["ours/tuned"]) == program("compare", runs="ours/tuned")
    assert lapidary.gradcheck(arch="pico")["passed"]
    assert lapidary.bench(arch="pico", batch_size=1, seq_len=8, steps=1)["tokens_per_second"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stepz": 2}, "`stepz` is not an option of this function: did you mean `steps`"),
        ({"steps": "2"}, '`steps` must be a whole number from 1 to 1000000000, not "2"'),
        ({"steps": 2.5}, "`steps` must be a whole number"),
        ({"steps": True}, "`steps` must be a whole number"),
        ({"steps": 1 << 70}, "`steps` must be a whole number"),
        ({"lr": float("nan")}, "`lr` must be a number"),
        ({"epochs": 1}, "`steps` and `epochs` exclude each other"),
        ({"model": None}, "`model` is required"),
        ({"lora_targets": {"a": 1}}, "`lora_targets` cannot be"),
        ({"on_step": 3}, "`on_step` must be a function"),
    ],
)
def test_a_wrong_option_is_named_as_its_keyword(tuning, chats, options, message):
    with pytest.raises(lapidary.UsageError, match=re.escape(message)):
        lapidary.finetune(**{**tuning, **options}, data=chats, out="run")


def test_values_may_come_as_python_programs_have_them(tuning, chats):
    options = {**tuning, "steps": 2e0, "lora_rank": numpy.int64(2), "lr": numpy.float32(0.5) / 1000}
    run = lapidary.finetune(
        **options,
        data=[chats],
        lora_targets=("q_proj",),
        recompute=True,
        optimizer_bits=8,
        out=Path("r\udcffn"),
    )
    assert run["steps"] == 2
    assert Path("r\udcffn/adapter_model.safetensors").exists()
    with pytest.raises(lapidary.Error, match="no such file"):
        lapidary.finetune(**tuning, data="missing\udcff", out="other")


def test_a_tilde_is_the_home_folder_in_a_path_and_nowhere_else(base, monkeypatch):
    monkeypatch.setenv("HOME", str(base.parent))
    assert lapidary.export(model=f"~/{base.name}", out=Path("~/exported"))
    assert (base.parent / "exported/model.safetensors").exists()
    assert lapidary.generate(model=base, choices=["~/a"])["text"] == "~/a"
    assert lapidary.generate(model=base, prompts=["~/a"], max_tokens=9) == lapidary.generate(
        model=base, prompts=[{"text": "~/a"}], max_tokens=9
    )


def test_a_loaded_model_answers_as_the_functions_do(base, records, program):
    model = lapidary.load(base, quiet=True)
    sampling = {"max_tokens": 6, "temperature": 1, "seed": 3}
    [expected] = program("generate", model=base, prompt="A geode", **sampling)
    with ThreadPoolExecutor(3) as pool:
        replies = pool.map(lambda _: model.generate(prompt="A geode", **sampling), range(6))
        assert list(replies) == [expected] * 6
    assert model.generate(prompts=["A geode", "b"], **sampling)[0] == {**expected, "index": 0}
    assert model.predict(data=records, max_tokens=3) == lapidary.predict(
        model=base, data=records, max_tokens=3
    )

    pieces = []
    chat, alone = (
        model.chat(on_text=pieces.append, **sampling),
        lapidary.chat(model=base, **sampling),
    )
    model = None  # The chat keeps it.
    first = chat.reply("Hello")
    assert "".join(pieces) == first["text"]
    assert [first, chat.reply("And?")] == [alone.reply("Hello"), alone.reply("And?")]
    with pytest.raises(lapidary.Error, match="empty"):
        chat.reply("")
    chat.reset()
    assert chat.reply("Hello") == first


def test_a_job_keeps_its_folders_when_the_script_changes_directory(tuning, chats):
    Path("elsewhere/run").mkdir(parents=True)
    start = Path.cwd()
    run = lapidary.finetune(
        **tuning, data=chats, out="run", on_step=lambda _: os.chdir(start / "elsewhere")
    )
    assert run["out"] == "run"
    assert not list((start / "elsewhere/run").iterdir())
    expected = lapidary.generate(model=run, prompt="a", max_tokens=3)
    model = lapidary.load("../run")
    os.chdir("/")
    assert model.generate(prompt="a", max_tokens=3) == expected


def test_a_published_chat_model_says_that_it_only_continues_a_prompt(root):
    def log_of(**options):
        lines = []
        model = root / "tests/fixtures/untrained-rows/base"
        lapidary.generate(model=model, prompt="a", max_tokens=1, on_log=lines.append, **options)
        return "".join(lines)

    assert "give `chat`" in log_of()
    assert "give `chat`" not in log_of(raw=True) + log_of(chat=True)


def test_a_loaded_model_refuses_options_that_it_would_ignore(base):
    with pytest.raises(lapidary.UsageError, match="too late for `dtype`"):
        lapidary.load(base).generate(dtype="fp32")


def test_a_schema_may_be_a_dict(base):
    schema = {"type": "object", "properties": {"size": {"enum": ["größer"]}}, "required": ["size"]}
    [row] = lapidary.predict(model=base, data=[{"prompt": "?"}], schema=schema)["records"]
    assert row["prediction"] == {"size": "größer"}


def test_functions_are_rewards(tuning, records):
    def short(record, replies):
        assert record in records
        return numpy.array([-len(reply) for reply in replies])

    grpo = {**tuning, "data": records, "objective": "grpo", "replies": 2, "reply_tokens": 4}
    steps = []
    rewards = [
        short,
        "json",
        lambda _, replies: [2] * len(replies),
        lambda _, replies: [True] * len(replies),
    ]
    lapidary.finetune(**grpo, reward=rewards, on_step=steps.append, out="run")
    assert steps[0]["reward/short"] < 0
    assert (steps[0]["reward/lambda"], steps[0]["reward/lambda_3"]) == (2, 1)

    for wrong in (1.0, {0: 5.0, 1: 5.0}, ["1", "2"], [None, 1], "12"):
        with pytest.raises(lapidary.UsageError, match="must return a number for each reply"):
            lapidary.finetune(**grpo, reward=lambda *_, scores=wrong: scores, out="wrong")
    with pytest.raises(KeyError, match="absent"):
        lapidary.finetune(**grpo, reward=lambda record, _: record["absent"], out="raises")

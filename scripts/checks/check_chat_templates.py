#!/usr/bin/env python3
"""Checks that lapidary renders and tokenizes chats as transformers' apply_chat_template does.

Each scored reply must end a start of what transformers gives for the chat up to that reply, and
must follow what it gives as the prompt. Chats for which docs/reference/chat-templates.md lists a
difference, such as reasoning that the template cuts, are left out and counted.

Each model folder needs a tokenizer, and no weights. The chats are seeded random Unicode, and those
in any JSONL files of "messages" records. Prints a line for each folder, and exits with 1 if
anything differs. Needs transformers.

    scripts/checks/check_chat_templates.py models/gemma-3-270m-it --data chats.jsonl
"""

import argparse
import datetime
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parents[2]
REFUSALS_TRIED = 10  # Each takes a run of its own.
PIECES: list[str] = ["\n\n", "word", "12", "é"]
PIECES += " \n\t\r\"'\\{}%#<>&/\x7f\x85\xa0\u2003\u200b\u2028\u3000"

Chat = dict[str, Any]


class Reply(NamedTuple):
    prompt: str
    text: str  # Of the chat, up to this reply.


def default_template(adds_bos: bool) -> str:
    source = (ROOT / "util/chat/chat_source.cc").read_text()
    body = source.split('kDefaultBody = R"(')[1].split(')";')[0]
    return "{{- bos_token }}\n" * adds_bos + body


def render(
    tokenizer: PreTrainedTokenizerFast, template: str | None, chat: Chat, prompt: bool = False
) -> str | None:
    """None where the template raises."""
    try:
        text: str = tokenizer.apply_chat_template(
            chat["messages"],
            tools=chat.get("tools"),
            chat_template=template,
            add_generation_prompt=prompt,
            tokenize=False,
            strftime_now=datetime.date(2024, 7, 26).strftime,  # It is always that day in lapidary.
            **chat.get("chat_template_kwargs") or {},
        )
    except Exception:
        return None
    return text


def random_text(rng: random.Random) -> str:
    def piece() -> str:
        if rng.random() < 0.6:
            return rng.choice(PIECES)
        code = rng.randrange(*rng.choice([(32, 0x600), (0x600, 0xD800), (0x10000, 0x20000)]))
        # Python's repr escapes a character that is newer than its version of Unicode.
        return chr(code) if unicodedata.category(chr(code)) != "Cn" else "\U0001fffe"

    return "".join(piece() for _ in range(rng.choice([0, 1, 5, 40])))


def random_chat(rng: random.Random) -> Chat:
    messages: list[dict[str, Any]] = []

    def say(role: str, **more: object) -> None:
        messages.append({"role": role, "content": random_text(rng), **more})

    has_tools = rng.random() < 0.3
    if rng.random() < 0.3:
        say("system")
        messages[-1]["content"] += rng.choice(["", "", "", "/no_think", " /think"])
    for _ in range(rng.randint(1, 3)):
        say("user")
        if has_tools and rng.random() < 0.7:
            number = rng.random() * 10.0 ** rng.randint(-20, 20)
            arguments = {random_text(rng): [random_text(rng), number, None, True, 7]}
            function = {"name": "look_up", "arguments": arguments}
            say("assistant", tool_calls=[{"type": "function", "function": function}])
            say("tool")
        for _ in range(1 if rng.random() < 0.9 else 2):
            say("assistant")
        if rng.random() < 0.2:
            messages[-1]["content"] = f"<think>{random_text(rng)}</think>{random_text(rng)}"
    tool = {"type": "function", "function": {"name": "look_up", "description": random_text(rng)}}
    chat: Chat = {"messages": messages, "tools": [tool]} if has_tools else {"messages": messages}
    if rng.random() < 0.2:
        chat["chat_template_kwargs"] = {"enable_thinking": rng.random() < 0.5}
    return chat


def as_lapidary_reads(chat: Chat) -> Chat:
    for message in chat["messages"]:
        message["content"] = message.get("content") or ""
        for call in message.get("tool_calls") or []:
            if isinstance(arguments := call["function"]["arguments"], str):
                call["function"]["arguments"] = json.loads(arguments)
    return chat


def has_blank_message(chat: Chat) -> bool:
    """lapidary may drop such a record before it reaches the template."""
    return not all(str(m["content"]).strip() or m.get("tool_calls") for m in chat["messages"])


def thinks_only_if_asked(tokenizer: PreTrainedTokenizerFast, template: str | None) -> bool:
    question = {"messages": [{"role": "user", "content": "Q"}]}
    thinking = {**question, "chat_template_kwargs": {"enable_thinking": True}}
    return render(tokenizer, template, question, True) != render(
        tokenizer, template, thinking, True
    )


def inspect(
    lapidary: Path, model: Path, chats: list[Chat], *options: str
) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / "chats.jsonl"
        data.write_text("".join(json.dumps(chat) + "\n" for chat in chats))
        command = [lapidary.resolve(), "inspect", "--model", model, "--data", data, "--json"]
        # transformers makes control tokens of a record's text too.
        command += ["--seq-len", "32768", "--parse-special", *options]
        return subprocess.run([str(word) for word in command], capture_output=True, text=True)


def without(mapping: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name != key or not value}


def without_calls(chat: Chat) -> Chat:
    return {**chat, "messages": [without(message, "tool_calls") for message in chat["messages"]]}


def with_calls_written(chat: Chat, syntax: str) -> Chat:
    """As lapidary gives a chat to a template that does not read calls."""
    messages = []
    for message in chat["messages"]:
        content = message["content"]
        calls = [call["function"] for call in message.get("tool_calls") or []]
        if syntax == "json":
            for call in calls:
                text = json.dumps({k: call[k] for k in ("name", "arguments")}, ensure_ascii=False)
                content += "\n" * bool(content.strip()) + f"<tool_call>\n{text}\n</tool_call>"
        elif syntax == "python" and calls:
            written = []
            for call in calls:
                arguments = ", ".join(f"{k}={value!r}" for k, value in call["arguments"].items())
                written.append(f"{call['name']}({arguments})")
            content += f"<|tool_call_start|>[{', '.join(written)}]<|tool_call_end|>"
        messages.append({**message, "content": content})
    return {**chat, "messages": messages}


def syntax_of_unread_calls(tokenizer: PreTrainedTokenizerFast, template: str | None) -> str:
    """Empty if the template writes calls itself, or lapidary does not know how to."""
    function = {"name": "f", "arguments": {}}
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": function}]}
    chat = {"messages": [{"role": "user", "content": "Q"}, call], "tools": [{"function": function}]}
    text = render(tokenizer, template, chat)
    if text is None or text != render(tokenizer, template, without_calls(chat)):
        return ""
    if '<tool_call>\n{"name": ' in text:
        return "json"
    return "python" if "<|tool_call_start|>" in tokenizer.get_vocab() else ""


def render_replies(
    tokenizer: PreTrainedTokenizerFast, template: str | None, chat: Chat
) -> list[Reply] | None:
    """None where lapidary does not follow the template: it completes or refuses such a chat."""
    replies = []
    for index, message in enumerate(chat["messages"]):
        if message["role"] != "assistant" or message.get("weight") == 0:
            continue
        prompt, text = (
            render(tokenizer, template, {**chat, "messages": chat["messages"][:count]}, is_prompt)
            for count, is_prompt in ((index, True), (index + 1, False))
        )
        if prompt is None or text is None or not text.startswith(prompt):
            return None
        said = message["content"] + (message.get("reasoning_content") or "")
        if not all(word in text for word in said.replace("think>", " ").replace("<", " ").split()):
            return None
        if said != message["content"] and message["reasoning_content"].strip() not in text:
            return None
        silent = [*chat["messages"][:index], {**message, "content": ""}]
        if message["content"].strip() and text == render(
            tokenizer, template, {**chat, "messages": silent}
        ):
            return None
        if "</think>" in said and "</think>" not in text[len(prompt) :]:
            return None
        replies.append(Reply(prompt, text))
    return replies


def scored_runs(examples: list[Chat]) -> list[tuple[list[int], int]]:
    """For each run of scored tokens, the ids up to its end, and where it starts."""
    runs = []
    for example in examples:
        end = 0
        for is_scored, labels in itertools.groupby(example["labels"], lambda label: label != -100):
            start, end = end, end + len(list(labels))
            if is_scored:
                runs.append((example["input_ids"][:end], start))
    return runs


def check(lapidary: Path, model: Path, chats: list[Chat]) -> bool:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
    bos = [token for token in tokenizer.encode("")[:1] if token != tokenizer.eos_token_id]
    template = None if tokenizer.chat_template else default_template(bool(bos))
    folds_system = None is render(
        tokenizer, template, {"messages": [{"role": r, "content": ""} for r in ("system", "user")]}
    )

    def encode(text: str) -> list[int]:
        start = tokenizer.decode(bos)  # lapidary puts it in front of a template that lacks it.
        ids: list[int] = tokenizer.encode(
            start + text.removeprefix(start), add_special_tokens=False
        )
        return ids

    syntax = syntax_of_unread_calls(tokenizer, template)
    accepted, refused, replies, left_out = [], [], [], 0
    for chat in chats:
        if folds_system and chat["messages"][0]["role"] == "system":
            continue  # lapidary moves it into the user's turn, where transformers raises.
        fitted = with_calls_written(chat, syntax)
        text = render(tokenizer, template, fitted)
        if text is None or any(
            less != fitted and render(tokenizer, template, less) == text
            for less in (without(fitted, "tools"), without_calls(chat))
        ):
            refused.append(chat)
        elif (own := render_replies(tokenizer, template, fitted)) is None:
            left_out += 1
        else:
            accepted.append(chat)
            replies += own

    # Otherwise lapidary would turn thinking on, for the sake of the replies that have reasoning.
    off = ["--chat-template-kwargs", '{"enable_thinking": false}']
    run = inspect(lapidary, model, accepted, *off * thinks_only_if_asked(tokenizer, template))
    if run.returncode != 0:
        print(f"{model}: {run.stderr}")
        return False
    runs = scored_runs([json.loads(line) for line in run.stdout.split("\n") if line])
    texts = prompts = 0
    for (ids, start), reply in zip(runs, replies, strict=False):
        expected, prompt = encode(reply.text), encode(reply.prompt)
        # Where the template writes no terminator, one is added.
        texts += ids in (expected[: len(ids)], expected + ids[-1:])
        # A token that starts in the prompt and ends in the reply is scored.
        prompts += start == len(os.path.commonprefix([prompt, expected]))
    tried = refused[-REFUSALS_TRIED:]
    refusals = sum("chat template" in inspect(lapidary, model, [chat]).stderr for chat in tried)
    print(
        f"{model}: of {len(replies)} replies in {len(accepted)} chats, {len(runs)} are scored, "
        f"{texts} have equal ids and {prompts} equal prompts; {left_out} chats are left out; "
        f"of {len(tried)} that raise or lose tools or calls, {refusals} are refused"
    )
    return len(runs) == texts == prompts == len(replies) and refusals == len(tried)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, nargs="*", default=[])
    parser.add_argument("--random", type=int, default=5000, help="how many random chats")
    parser.add_argument("--lapidary", type=Path, default=ROOT / "build/lapidary")
    args = parser.parse_args()
    chats = [json.loads(line) for path in args.data for line in path.read_bytes().splitlines()]
    chats += [random_chat(random.Random(seed)) for seed in range(args.random)]
    chats = [chat for chat in map(as_lapidary_reads, chats) if not has_blank_message(chat)]
    results = [check(args.lapidary, model, chats) for model in args.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Exports a chat model as GGUF, and checks that llama-server or Ollama serves it as it was trained.

Each line of the data is a chat that the model has learned, with "messages" and perhaps "tools". The
server gets all but the system message and the last reply. It must build a prompt of as many tokens
as training had, and give that reply, or those calls, at a temperature of 0. A plain reply must also
be the one that lapidary gives. Needs no Python package.

The server listens on loopback alone. Ollama runs without its cloud, in a network namespace of its
own, with a temporary home. Exits with 77 if that namespace cannot be made.

    scripts/checks/check_server.py runs/tuned chats.jsonl --ollama ~/bin/ollama
"""

import argparse
import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from check_gguf import Lapidary, report

SECONDS_TO_WAIT = 120
MOST_TOKENS = 100
UNSHARE = ["unshare", "--map-root-user", "--net"]

Json = dict[str, Any]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a model or an adapter, as lapidary's --model")
    parser.add_argument("chats", type=Path)
    program = parser.add_mutually_exclusive_group(required=True)
    program.add_argument("--llama-server", type=Path)
    program.add_argument("--ollama", type=Path)
    parser.add_argument(
        "--lapidary", type=Path, default=Path(__file__).resolve().parents[2] / "build/lapidary"
    )
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def isolate(args: argparse.Namespace) -> None:
    """Starts this script again in a network that has nothing but loopback."""
    if not args.isolated:
        if (
            not shutil.which("unshare")
            or subprocess.run([*UNSHARE, "true"], check=False).returncode
        ):
            print("skipped: Ollama runs only in a network namespace, and unshare cannot make one")
            sys.exit(77)
        os.execvp("unshare", [*UNSHARE, sys.executable, *sys.argv, "--isolated"])
    set_interface_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_interface_flags, struct.pack("16sh22x", b"lo", up))


class Server:
    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def request(self, path: str, body: Json | None = None) -> Json:
        data = None if body is None else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}{path}", data, SECONDS_TO_WAIT) as answer:
            return dict(json.load(answer))

    @contextmanager
    def running(self, words: list[object], environment: dict[str, str]) -> Iterator[None]:
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                [str(word) for word in words], env=environment, stdout=log, stderr=log
            )
            try:
                self.wait_for(process)
                yield
            except (OSError, subprocess.CalledProcessError) as error:
                log.seek(0)
                answer = error.read() if isinstance(error, urllib.error.HTTPError) else ""
                sys.exit(f"{log.read()[-3000:]}\n{error} {answer!r}")
            finally:
                process.terminate()
                process.wait()

    def wait_for(self, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + SECONDS_TO_WAIT
        while process.poll() is None and time.monotonic() < deadline:
            try:
                self.request("/v1/models")
                return
            except OSError:
                time.sleep(0.1)
        raise OSError("the server did not start")


@contextmanager
def llama_server(program: Path, gguf: Path) -> Iterator[tuple[Server, Json]]:
    """Gives the server, and the sampling settings that it has taken from the export."""
    server = Server()
    words = [program, "-m", gguf, "--host", "127.0.0.1", "--port", server.port, "--offline"]
    with server.running([*words, "--jinja", "-t", 1, "-np", 1], {"HOME": str(gguf.parent)}):
        yield server, server.request("/props")["default_generation_settings"]["params"]


@contextmanager
def ollama(program: Path, gguf: Path) -> Iterator[tuple[Server, Json]]:
    server = Server()
    environment = {
        "HOME": str(gguf.parent),
        "OLLAMA_MODELS": str(gguf.parent / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_HOST": f"127.0.0.1:{server.port}",
    }
    modelfile = Path(f"{gguf}.Modelfile")
    with modelfile.open("a") as file:
        file.write("PARAMETER num_thread 1\n")  # Its threads spin, which is slow on a busy machine.
    with server.running([program, "serve"], environment):
        words = [str(program), "create", "tuned", "-f", str(modelfile)]
        subprocess.run(words, env=environment, check=True)
        lines = server.request("/api/show", {"model": "tuned"})["parameters"].splitlines()
        yield server, dict(line.split(maxsplit=1) for line in lines)


def compare_sampling(ours: Lapidary, theirs: Json) -> bool:
    stated = json.loads((Path(str(ours.model)) / "generation_config.json").read_text())
    samples = stated.get("do_sample", False)
    expected = {
        "temperature": stated.get("temperature", 1) if samples else 0,
        "repeat_penalty": stated.get("repetition_penalty", 1),
    }
    if samples:
        expected |= {"top_k": stated.get("top_k", 50), "top_p": stated.get("top_p", 1)}
        expected |= {"min_p": stated.get("min_p", 0)}
    found = {name: round(float(theirs[name]), 6) for name in expected}
    return report(found == expected, "sampling", found)


def calls_of(message: Json) -> list[tuple[str, object]]:
    calls = []
    for call in message.get("tool_calls") or []:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        calls.append((name, json.loads(arguments) if isinstance(arguments, str) else arguments))
    return calls


def as_sent(message: Json) -> Json:
    """The API has arguments as a string."""
    calls = [
        {**call, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for call, (name, arguments) in zip(
            message.get("tool_calls") or [], calls_of(message), strict=True
        )
    ]
    return {**message, "tool_calls": calls} if calls else message


def compare_chat(ours: Lapidary, server: Server, chat: Json) -> list[bool]:
    *history, reply = chat["messages"]
    asked = [as_sent(message) for message in history if message["role"] != "system"]
    body = {**chat, "model": "tuned", "messages": asked}
    answer = server.request(
        "/v1/chat/completions", {**body, "temperature": 0, "max_tokens": MOST_TOKENS}
    )
    choice = answer["choices"][0]
    text, calls = choice["message"]["content"] or "", calls_of(choice["message"])

    data = ours.data("chat.jsonl", json.dumps(chat))
    labels = ours.run("inspect", "--data", data, "--seq-len", 1 << 20)["labels"]
    starts = [at for at in range(1, len(labels)) if labels[at - 1] < 0 <= labels[at]]
    length = answer["usage"]["prompt_tokens"]
    results = [
        report(length == starts[-1], "prompt", f"{starts[-1]} tokens, and {length} there"),
        report((text, calls) == (reply["content"], calls_of(reply)), "reply", (text, calls)),
        report(choice["finish_reason"] != "length", "end of turn", choice["finish_reason"]),
    ]
    if len(asked) == 1 and "tools" not in chat and "\n" not in asked[0]["content"]:
        options = ["--temperature", 0, "--max-tokens", MOST_TOKENS, "--dtype", "fp32"]
        if history[0]["role"] == "system":
            options += ["--system", history[0]["content"]]
        greedy = ours.run("chat", *options, stdin=asked[0]["content"])["text"]
        results.append(report(text == greedy, "lapidary's reply", repr(greedy)))
    return results


def main() -> int:
    args = parse_args()
    if args.ollama:
        isolate(args)
    with tempfile.TemporaryDirectory() as folder:
        ours = Lapidary(args.lapidary, args.model, Path(folder))
        serve = ollama if args.ollama else llama_server
        with serve(args.ollama or args.llama_server, ours.export("f32")) as (server, sampling):
            results = [compare_sampling(ours, sampling)]
            for line in args.chats.read_text().splitlines():
                results += compare_chat(ours, server, json.loads(line))
        return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

"""write_functions.py PACKAGE: writes the package's __init__.py and its type stubs.

Their functions, keywords and docstrings come from the options' declarations, by way of the built
module in that folder.
"""

import importlib
import json
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

OPENING = '''\
"""Train and fine-tune small language models. Each command of the program is a function here."""

# Generated from the declarations of the options.

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, Literal

from lapidary import _core, _jobs
from lapidary._errors import Error as Error
from lapidary._errors import UsageError as UsageError
from lapidary._jobs import Chat as Chat
from lapidary._jobs import Run as Run

Path = str | PathLike[str]
Data = Path | Iterable[Any]
Reward = Callable[[dict[str, Any], list[str]], Iterable[float]]

__version__: str = _core.version


def is_main_process() -> bool:
    """Say whether this is the first of the processes that mpirun started, or the only one."""
    return _core.is_main_process()
'''

MODEL = '''
class Model:
    """A model that stays in memory, from lapidary.load. Calls from several threads take turns."""

    def __init__(self, loaded: _core.Loaded) -> None:
        self._loaded = loaded
'''

DICT, DICTS = "dict[str, Any]", "list[dict[str, Any]]"
PRINTED = "What the command prints with --json."
# Each function's result, unless that is a dict of PRINTED.
RESULTS = {
    "train": ("Run", PRINTED + " A notebook shows it as the run's report."),
    "finetune": ("Run", PRINTED + " A notebook shows it as the run's report."),
    "generate": ("Any", "A dict with the `text`, or for `prompts` a list of such dicts."),
    "predict": (DICT, "`out` and the number of `rows`, or without `out`, the rows as `records`."),
    "inspect": (DICTS, "A dict for each example."),
    "compare": (DICTS, "A dict for each run."),
    "chat": ("Chat", "A conversation, whose `reply` method takes each message."),
    "load": ("Model", "The model."),
}


@dataclass
class Keyword:
    name: str
    annotation: str
    description: str
    default: object = None
    is_required: bool = False
    is_positional: bool = False
    takes_paths: bool = False

    def argument(self) -> str:
        return f"_jobs.at_home({self.name})" if self.takes_paths else self.name

    def declaration(self, is_stub: bool) -> str:
        # At run time a missing option is left to the library, whose message is the program's.
        if self.is_required and is_stub:
            return f"{self.name}: {self.annotation}"
        may_be_none = " | None" if self.default is None and not self.is_required else ""
        return f"{self.name}: {self.annotation}{may_be_none} = {self.default!r}"


ON_STEP = Keyword(
    "on_step",
    "Callable[[dict[str, Any]], object]",
    "Gets each step's line of metrics.jsonl. If it raises, the run saves first",
)
ON_TEXT = Keyword("on_text", "Callable[[str], object]", "Gets generated text as it comes")
LISTENERS = [
    Keyword(
        "on_log", "Callable[[str], object]", "Gets each line of the log, which is then not shown"
    ),
    Keyword("quiet", "bool", "Show no log and no progress", default=False),
]
OWN_LISTENERS = {
    "train": [ON_STEP, ON_TEXT],
    "finetune": [ON_STEP],
    "generate": [ON_TEXT],
    "chat": [ON_TEXT],
}


def keyword_of(option: dict[str, Any]) -> Keyword:
    request = importlib.import_module("lapidary._request")
    key, kind, choices = option["key"], option["kind"], option["choices"]
    description = option["description"]
    takes_paths = any(word in option["takes"] for word in ("PATH", "DIR", "FILE"))
    text = "Path" if takes_paths else "str"
    if key in request.DATA_OPTIONS:
        annotation = "Data"
        description += ". It may also be a list of records, a data frame or a data set"
        description += ", or a list of texts" if key == "prompts" else ""
    elif key in request.JSON_OPTIONS:
        annotation = f"{text} | dict[str, Any] | list[Any]"
        description += ". It may also be a dict or a list"
    elif key == "reward":
        annotation = "str | Reward | Sequence[str | Reward]"
        description += ". A function gets a record and its replies, and returns a number for each"
    elif choices:
        words = [int(word) if word.isdigit() else word for word in choices]
        annotation = f"Literal{words}" + (" | bool" if "on" in choices else "")
    else:
        plain = {"flag": "bool", "integer": "int", "real": "float", "text": text}
        annotation = plain.get(kind, f"{text} | Iterable[{text}]")
    rules = option["is_required"], option["is_positional"], takes_paths and key != "prompts"
    return Keyword(key, annotation, description, option["default"], *rules)


def function_of(
    command: str, summary: str, keywords: list[Keyword], owner: str, is_stub: bool
) -> str:
    """`owner` is "self" for a method of Model, and otherwise empty."""
    keywords = [*keywords, *OWN_LISTENERS.get(command, []), *LISTENERS]
    first = [
        each for each in keywords if each.is_positional or (command, each.name) == ("load", "model")
    ]
    parameters = [
        *([owner] if owner else []),
        *(each.declaration(is_stub) for each in first),
        "*",
        *(each.declaration(is_stub) for each in keywords if each not in first),
        # So that the library can suggest the option that was meant.
        *([] if is_stub else ["**others: Any"]),
    ]
    result, about_result = RESULTS.get(command, (DICT, PRINTED))
    described = [
        textwrap.fill(
            f"{each.name}: {each.description}.",
            92,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
        for each in keywords
    ]
    sections = [f"{summary}.", "Args:\n" + "\n".join(described), f"Returns:\n    {about_result}\n"]
    docstring = "\n\n".join(sections).replace("\\", "\\\\")
    given = ", ".join(f"{each.name}={each.argument()}" for each in keywords)
    call = f'_jobs.call("{command}", dict({given}, **others){", self._loaded" if owner else ""})'
    body = f'"""{docstring}"""\n'
    if not is_stub:
        body += f"return Model({call})\n" if command == "load" else f"return {call}\n"
    name = "evaluate" if command == "eval" else command
    listed = "".join(f"    {parameter},\n" for parameter in parameters)
    return f"\n\ndef {name}(\n{listed}) -> {result}:\n" + textwrap.indent(body, " " * 4)


def package_of(commands: dict[str, Any], is_stub: bool) -> str:
    keywords = {name: list(map(keyword_of, each["options"])) for name, each in commands.items()}
    text = OPENING + "\n" + MODEL
    fixed_by_load = {keyword.name for keyword in keywords["load"]}
    for name in ("chat", "generate", "predict"):
        free = [keyword for keyword in keywords[name] if keyword.name not in fixed_by_load]
        method = function_of(name, commands[name]["summary"], free, "self", is_stub)
        text += textwrap.indent(method[1:], " " * 4)
    for name, command in commands.items():
        text += function_of(name, command["summary"], keywords[name], "", is_stub)
    return text


def main() -> None:
    package = Path(sys.argv[1])
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(package.parent))
    (package / "__init__.py").write_text("")
    commands = json.loads(importlib.import_module("lapidary._core").describe_commands())
    (package / "__init__.py").write_text(package_of(commands, is_stub=False))
    (package / "__init__.pyi").write_text(package_of(commands, is_stub=True))


if __name__ == "__main__":
    main()

"""Turns a call's keywords into the plain values that the C++ library takes."""

import itertools
import json
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from lapidary._console import Console
from lapidary._errors import UsageError
from lapidary._records import column_name, write_records

if TYPE_CHECKING:
    from lapidary._core import Loaded

# The options that may be given records in place of paths.
DATA_OPTIONS = ("data", "val_data", "task_data", "prompts")
# Those whose text is JSON, and may be given as a dict or a list.
JSON_OPTIONS = ("schema", "tools", "chat_template_kwargs")
# A job goes on using these, even if the script changes its directory meanwhile.
OUTPUT_OPTIONS = ("out", "predictions")
MODEL_OPTIONS = ("model", "base_model", "teacher", "reference", "baseline", "tokenizer")

Sink = Callable[[str], object] | None


def as_bytes(text: str) -> bytes:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode(errors="surrogateescape")


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _plain(key: str, value: object) -> object:
    if isinstance(value, str | os.PathLike):
        return as_bytes(os.fspath(value))
    if hasattr(value, "tolist"):  # The arrays and numbers of NumPy and pandas.
        value = value.tolist()
    if isinstance(value, bool | int):
        return value
    if isinstance(value, numbers.Real):
        return int(float(value)) if float(value).is_integer() else float(value)
    if isinstance(value, Iterable) and not isinstance(value, Mapping | bytes):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)
        if all(_is_path(item) or isinstance(item, numbers.Real) for item in items):
            return [as_bytes(str(item)) for item in items]
    remedy = ': give a chat as prompts=[{"messages": [...]}]' if key == "prompt" else ""
    raise UsageError(f"`{key}` cannot be {value!r:.80}{remedy}")


class Request:
    """What module.cc reads. Its records last until it is closed."""

    def __init__(self, command: str, keywords: dict[str, Any], loaded: "Loaded | None") -> None:
        self.out = ""  # Absolute.
        self.loaded = loaded
        self.options: dict[str, object] = {}
        self.held_records: dict[str, str] = {}
        self.rewards: dict[str, Callable[[str, list[str]], list[float]]] = {}
        self.on_row: Sink = None
        self._files: list[IO[bytes]] = []

        given = {key: value for key, value in keywords.items() if value is not None}
        self._listen(given)
        if command == "predict" and (name := column_name(given.get("data"))):
            given.setdefault("prompt_column", name)
        try:
            for key, value in given.items():
                self.options[key] = self._value_of(key, value)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _listen(self, given: dict[str, Any]) -> None:
        for key in ("on_log", "on_step", "on_text"):
            if key in given and not callable(given[key]):
                raise UsageError(f"`{key}` must be a function")
        self.on_log: Sink = given.pop("on_log", None)
        self.on_text: Sink = given.pop("on_text", None)
        self.on_progress: Sink = None
        self.on_step: Sink = None
        if (on_step := given.pop("on_step", None)) is not None:
            self.on_step = lambda metrics: on_step(json.loads(metrics))
        if not given.pop("quiet", False) and self.on_log is None:
            console = Console()
            self.on_log = console.log
            self.on_progress = console.redraw if console.can_redraw() else None

    def _value_of(self, key: str, value: Any) -> object:  # noqa: ANN401
        if key in DATA_OPTIONS:
            value = self._paths_of(key, value)
        elif key in OUTPUT_OPTIONS and _is_path(value) and os.fspath(value):
            value = self.out = str(Path(value).absolute())
        elif key in MODEL_OPTIONS and _is_path(value) and os.fspath(value) and Path(value).exists():
            value = Path(value).absolute()
        elif key in JSON_OPTIONS and isinstance(value, dict | list):
            value = json.dumps(value, ensure_ascii=False)
        elif key == "reward":
            rewards = value if isinstance(value, list | tuple) else [value]
            for function in filter(callable, rewards):
                self._add_reward(function)
            value = [name for name in rewards if not callable(name)]
        return _plain(key, value)

    def _paths_of(self, key: str, value: Any) -> object:  # noqa: ANN401
        if _is_path(value):
            return os.path.expanduser(value)  # noqa: PTH111
        if isinstance(value, Iterator):  # Such as Path.glob, whose order is the file system's.
            first = list(itertools.islice(value, 1))
            rest = itertools.chain(first, value)
            value = sorted(rest) if key != "prompts" and any(map(_is_path, first)) else rest
        if key == "prompts":
            if isinstance(value, list | tuple | Iterator) or column_name(value):
                value = (each if isinstance(each, Mapping) else {"text": each} for each in value)
            return self._hold("<prompts>", value)
        is_list = isinstance(value, list | tuple) and len(value) > 0
        if not is_list or (isinstance(value[0], Mapping | list) and not _is_path(value[0])):
            return self._hold(f"<{key}>", value)
        if isinstance(value[0], str) and " " in value[0] and not os.path.exists(value[0]):  # noqa: PTH110
            raise UsageError(
                f"`{key}` is a list of paths, but there is no file {value[0]!r:.80}: give texts as "
                'a pandas Series, or each as a record such as {"text": ...}'
            )
        return [
            part if _is_path(part) else self._hold(f"<{key}[{index}]>", part)
            for index, part in enumerate(value)
        ]

    def _hold(self, name: str, records: object) -> str:
        import tempfile  # It is slow to import, and paths do without it.

        # It has no name, so no copy of the records is left even if the process is killed.
        file = tempfile.TemporaryFile()  # noqa: SIM115
        self._files.append(file)
        write_records(name, records, file)
        if file.tell() == 0:
            raise UsageError(f"{name} has no records")
        file.flush()
        self.held_records[name] = f"/proc/self/fd/{file.fileno()}"
        return name

    def _add_reward(self, function: Callable[..., Any]) -> None:
        name = getattr(function, "__name__", type(function).__name__).strip("<>")
        if name in self.rewards:
            name += f"_{len(self.rewards) + 1}"

        def score(record: str, replies: list[str]) -> list[float]:
            scores = function(json.loads(record), replies)
            scores = scores.tolist() if hasattr(scores, "tolist") else scores
            if isinstance(scores, list | tuple | Iterator):
                scores = list(scores)
                if all(hasattr(each, "__float__") and not isinstance(each, str) for each in scores):
                    return [float(each) for each in scores]
            raise UsageError(
                f"the reward {name} must return a number for each reply, not {scores!r:.80}"
            )

        self.rewards[name] = score

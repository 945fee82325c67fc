"""Turns a call's keywords into the plain values that the C++ library takes."""

import itertools
import json
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any

from lapidary._console import Console
from lapidary._errors import UsageError

if TYPE_CHECKING:
    from lapidary._core import Loaded

# The options that may be given records in place of paths.
DATA_OPTIONS = ("data", "val_data", "task_data", "prompts")
# Those whose text is JSON, and may be given as a dict or a list.
JSON_OPTIONS = ("schema", "tools", "chat_template_kwargs")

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
    raise UsageError(f"`{key}` cannot be {value!r:.80}")


class Request:
    """What module.cc reads. Its records last until it is closed."""

    def __init__(self, keywords: dict[str, Any], loaded: "Loaded | None" = None) -> None:
        self.loaded = loaded
        self.options: dict[str, object] = {}
        self.held_records: dict[str, str] = {}
        self.rewards: dict[str, Callable[[str, list[str]], list[float]]] = {}
        self.on_row: Sink = None
        self._files: list[IO[bytes]] = []

        given = {key: value for key, value in keywords.items() if value is not None}
        self._listen(given)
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
            if isinstance(value, list | tuple | Iterator):
                value = ({"text": each} if isinstance(each, str) else each for each in value)
            return self._hold("<prompts>", value)
        if not isinstance(value, list | tuple) or not value or isinstance(value[0], Mapping | list):
            return self._hold(f"<{key}>", value)
        return [
            part if _is_path(part) else self._hold(f"<{key}[{index}]>", part)
            for index, part in enumerate(value)
        ]

    def _hold(self, name: str, records: object) -> str:
        # These two are slow to import, and paths do without them.
        import tempfile

        from lapidary._records import write_records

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
            try:
                return [float(each) for each in scores]
            except TypeError as error:
                raise UsageError(
                    f"the reward {name} must return a number for each reply, not {scores!r:.80}"
                ) from error

        self.rewards[name] = score

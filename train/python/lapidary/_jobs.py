"""What the package's functions call, and the objects that they return."""

import atexit
import contextlib
import json
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from lapidary import _core
from lapidary._errors import Error, UsageError
from lapidary._request import Request, as_bytes

Keywords = dict[str, Any]


# Those that are in a job now, once for each.
_busy_threads: list[threading.Thread] = []
_exiting = threading.Event()


@contextlib.contextmanager
def _busy() -> Iterator[None]:
    _busy_threads.append(threading.current_thread())
    try:
        if _exiting.is_set():
            raise SystemExit
        yield
    except Error:
        if not _exiting.is_set():
            raise
    finally:
        _busy_threads.remove(threading.current_thread())
    if _exiting.is_set():
        raise SystemExit


@atexit.register
def _stop_daemons() -> None:
    """Python would end a daemon thread in the midst of its job, which aborts the process."""
    if any(thread.is_alive() for thread in _busy_threads):
        _exiting.set()
        _core.stop_all_jobs()
    while any(thread.is_alive() for thread in _busy_threads):
        time.sleep(0.01)


class Run(dict[str, Any]):
    """The result of train or finetune: a dict, which a notebook shows as the run's report.

    It also serves as the path of the run's folder, as in lapidary.load(run).
    """

    __module__ = "lapidary"

    def __init__(self, result: dict[str, Any], folder: str = "") -> None:
        super().__init__(result)
        self._folder = folder

    def __fspath__(self) -> str:
        return self._folder

    def _repr_html_(self) -> str | None:
        import html

        try:
            with open(os.path.join(self, "report.html"), encoding="utf-8") as file:  # noqa: PTH118, PTH123
                page = html.escape(file.read())
        except OSError:
            return None  # The notebook then shows the dict.
        return (
            f"<pre>{html.escape(repr(self))}</pre>"
            f'<div><iframe sandbox srcdoc="{page}" width="100%" height="720" '
            'style="border: none"></iframe></div>'
        )


class Chat:
    """A conversation with a model, from lapidary.chat or Model.chat."""

    __module__ = "lapidary"

    def __init__(self, request: Request) -> None:
        self._conversation = _core.Conversation(request)

    def reply(self, message: str) -> dict[str, Any]:
        """Add the message and the model's reply to the conversation, and return the reply.

        The result has `text`, `token_ids`, and `stopped`, which is false if the reply was cut off.
        If this raises, the conversation is as it was.
        """
        if not isinstance(message, str):
            raise UsageError(f"a message is a text, not {message!r:.80}")
        with _busy():
            reply: dict[str, Any] = json.loads(self._conversation.reply(as_bytes(message)))
        return reply

    def reset(self) -> None:
        """Start a new conversation."""
        self._conversation.reset()


@contextlib.contextmanager
def _saving_on_signals() -> Iterator[None]:
    """Signals that would end the process raise SystemExit instead, for which a run saves."""

    def leave(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    numbers = [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1]
    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in numbers if is_main and signal.getsignal(each) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def at_home(value: object) -> object:
    """Expands ~ in a path or in each of a list, as the shell does for the program."""
    if isinstance(value, str | os.PathLike):
        return os.path.expanduser(value)  # noqa: PTH111
    if isinstance(value, list | tuple) and value and isinstance(value[0], str | os.PathLike):
        return [at_home(each) for each in value]
    return value


def _result_of(command: str, request: Request) -> Any:  # noqa: ANN401
    if command == "load":
        return _core.Loaded(request)
    if command == "chat":
        return Chat(request)
    job = getattr(_core, command)
    if command in ("train", "finetune"):
        with _saving_on_signals():
            return Run(json.loads(job(request)), request.out)
    if command == "predict" and not request.out:
        rows: list[str] = []
        request.on_row = rows.append
        job(request)
        return {"rows": len(rows), "records": [json.loads(row) for row in rows]}
    return json.loads(job(request))


def call(command: str, keywords: Keywords, loaded: _core.Loaded | None = None) -> Any:  # noqa: ANN401
    with contextlib.closing(Request(command, keywords, loaded)) as request, _busy():
        result = _result_of(command, request)
    # As the program prints them, whereas the job was given an absolute path.
    for key in ("out", "modelfile"):
        if isinstance(result, dict) and key in result:
            result[key] = result[key].replace(request.out, os.fspath(keywords["out"]), 1)
    return result

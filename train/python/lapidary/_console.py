"""Where a job's log and progress go, unless the caller takes them."""

import contextlib
import sys


class Console:
    """A terminal or a notebook's cell has one line for progress, which is drawn again and again."""

    def __init__(self) -> None:
        # A notebook shows stderr in the colour of an error.
        self._is_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self._status_width = 0

    def can_redraw(self) -> bool:
        return self._is_notebook or (sys.stderr is not None and sys.stderr.isatty())

    def log(self, line: str) -> None:
        self._write(("\n" if self._status_width else "") + line + "\n")
        self._status_width = 0

    def redraw(self, status: str) -> None:
        # Spaces cover the last status, as a notebook has no code that clears a line.
        self._write("\r" + status.ljust(self._status_width) + ("" if status else "\r"))
        self._status_width = len(status)

    def _write(self, text: str) -> None:
        stream = sys.stdout if self._is_notebook else sys.stderr
        # A run matters more than whoever was reading its log.
        with contextlib.suppress(OSError):
            print(text, end="", file=stream, flush=True)

"""The exceptions that the jobs raise."""


class Error(Exception):
    """A job failed. The message names the file, row or option at fault, and the remedy."""

    __module__ = "lapidary"


class UsageError(Error):
    """An option is unknown, missing, out of range or in conflict with another."""

    __module__ = "lapidary"

"""Faults in data. Wrong arguments raise Python's own exceptions instead."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

__all__ = [
    "CorruptDataError",
    "DataWarning",
    "HardwareError",
    "MissingFileError",
    "ReadError",
    "UniframeError",
    "UnknownFormatError",
    "WriteError",
]


class UniframeError(Exception):
    """A fault in data: `cause` says what is wrong, `path` in which file, and `key` under which key."""

    def __init__(self, cause: str, path: Any = None, key: str | None = None) -> None:
        Exception.__init__(self, cause)
        self.cause = cause
        self.path = None if path is None else str(path)
        self.key = key

    def __str__(self) -> str:
        parts = (self.path, f"key {self.key!r}" if self.key else None, self.cause)
        return ": ".join(part for part in parts if part)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.path, self.key)


class MissingFileError(UniframeError, FileNotFoundError):
    """A file is absent, or only a pointer to it is there."""


class CorruptDataError(UniframeError):
    """A file is cut short, damaged, or contradicts another."""


class UnknownFormatError(UniframeError):
    """The data has a layout, version or encoding that this release cannot read."""


class ReadError(UniframeError):
    """A disk or a server failed or refused to answer. That says nothing about the data, which may be whole."""


class WriteError(UniframeError, OSError):
    """Data could not be written: the disk is full, an encoder failed, or another writer holds the dataset."""

    @staticmethod
    def of(error: OSError, path: Any) -> "WriteError":
        result = WriteError(f"cannot be written: {error.strerror or error}", path)
        result.errno = error.errno
        return result


class PathTakenError(UniframeError, FileExistsError):
    """A path that was to be written holds data."""


class HardwareError(UniframeError):
    """The video device that was asked for cannot do the work."""


class DataWarning(UserWarning):
    """Something in a dataset is off, but its meaning is plain."""


class ChangedFileError(CorruptDataError):
    """A file was overwritten under its reader. That says nothing of the data, so nothing is left out for it."""


def changed(path: object) -> CorruptDataError:
    return ChangedFileError("has changed since it was opened; open the dataset again", path)


@contextmanager
def naming_key(key: str) -> Iterator[None]:
    """Adds `key` to the faults raised inside, which come from code that knows only files."""
    try:
        yield
    except UniframeError as error:
        error.key = error.key or key
        raise


def some_of(items: Sequence[Any], limit: int = 8, separator: str = ", ") -> str:
    """A list for a message, cut to a readable length."""
    text = separator.join(map(str, items[:limit]))
    return text if len(items) <= limit else f"{text} and {len(items) - limit} more"

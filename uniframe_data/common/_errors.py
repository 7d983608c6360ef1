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
    """A fault in data. Every error of this kind derives from it; a wrong argument raises one of Python's own.

    Args:
        cause: What is wrong.
        path: The file in which it is wrong, if that is known.
        key: The key under which it is wrong, if that is known.

    Examples:
        >>> try:
        ...     ud.open_dataset("nowhere")
        ... except ud.UniframeError as error:
        ...     print(type(error).__name__)
        MissingFileError
    """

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
    """A file is absent, or only a pointer to it is there.

    Its arguments are those of `UniframeError`.

    Examples:
        >>> try:
        ...     ud.open_dataset("nowhere")
        ... except ud.MissingFileError:
        ...     print("download it first")
        download it first
    """


class CorruptDataError(UniframeError):
    """A file is cut short, damaged, or contradicts another.

    Its arguments are those of `UniframeError`.

    Examples:
        >>> print(ud.CorruptDataError("is cut short", "episode_3.mp4", "camera"))
        episode_3.mp4: key 'camera': is cut short
    """


class UnknownFormatError(UniframeError):
    """The data has a layout, version or encoding that this release cannot read.

    Its arguments are those of `UniframeError`.

    Examples:
        >>> import os
        >>> os.mkdir("empty")
        >>> try:
        ...     ud.open_dataset("empty")
        ... except ud.UnknownFormatError:
        ...     print("no dataset here")
        no dataset here
    """


class ReadError(UniframeError):
    """A disk or a server failed or refused to answer. That says nothing about the data, which may be whole.

    Its arguments are those of `UniframeError`. The dataset stays usable, so the same read can be made again.

    Examples:
        >>> dataset = ud.open_dataset("demo")
        >>> try:
        ...     row = dataset[0]
        ... except ud.ReadError:
        ...     row = dataset[0]
    """


class WriteError(UniframeError, OSError):
    """Data could not be written: the disk is full, an encoder failed, or another writer holds the dataset.

    Its arguments are those of `UniframeError`. Episodes that were committed before it are not lost.

    Examples:
        >>> with ud.DatasetWriter("recording") as writer:
        ...     writer.add_episode({"n": np.arange(3)})
        ...     try:
        ...         ud.DatasetWriter("recording", mode="append")
        ...     except ud.WriteError:
        ...         print("another writer has it")
        another writer has it
    """

    @staticmethod
    def of(error: OSError, path: Any) -> "WriteError":
        """The WriteError for an error of the system, with its `errno`."""
        result = WriteError(f"cannot be written: {error.strerror or error}", path)
        result.errno = error.errno
        return result


class PathTakenError(UniframeError, FileExistsError):
    """A path that was to be written holds data."""


class HardwareError(UniframeError):
    """The video device that was asked for cannot do the work.

    Its arguments are those of `UniframeError`. With `hwaccel="auto"`, software takes over instead.

    Examples:
        >>> try:
        ...     row = ud.open_dataset("demo", hwaccel="cuda")[0]
        ... except ud.HardwareError:
        ...     row = ud.open_dataset("demo")[0]
    """


class DataWarning(UserWarning):
    """Something in a dataset is off, but its meaning is plain.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("error", ud.DataWarning)  # Refuses any dataset that is not clean.
    """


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

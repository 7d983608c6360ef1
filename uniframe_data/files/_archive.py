"""The files in a zip or tar archive, which may itself be anywhere."""

import io
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..common import NO_COLLECTION, CorruptDataError, Lock, MissingFileError, UniframeError, need
from ._faults import hiding_no_fault
from ._fsspec import FsspecStore
from ._remote import Entry
from ._source import SourceFile

T = TypeVar("T")


class ArchiveStore(FsspecStore):
    """fsspec reads the archive through a SourceFile, which deals with faults and with changes."""

    def __init__(self, url: str, archive: SourceFile, options: dict[str, Any]) -> None:
        self._archive = archive
        self._protocol, _, self._inside = url.partition("://")
        self._lock = Lock()  # All members are read through one handle.
        need("fsspec", "s3")
        super().__init__(url, options)

    def _prefix_and_root(self) -> tuple[str, str]:
        return f"{self._archive.path}/", self._inside.strip("/")

    def _make_client(self) -> tuple[Any, str]:
        handle = io.BufferedReader(self._archive.open())
        options = {"skip_instance_cache": True, **self._options}
        if self._protocol == "tar":
            options.setdefault("compression", need("fsspec.utils", "s3").infer_compression(self._archive.path))
        return need("fsspec", "s3").filesystem(self._protocol, fo=handle, **options), ""

    def _request(self, name: str, ask: Callable[[Any], T], progress: Callable[[], int] = lambda: 0) -> T:
        def read() -> T:
            return ask(self._connect()[0])

        try:
            with hiding_no_fault(self._archive.path):
                return NO_COLLECTION.call(lambda: self._lock.call(read))
        except UniframeError:
            raise
        except FileNotFoundError:
            raise MissingFileError("the file is missing", self.prefix + name) from None
        except Exception as error:  # Each kind of archive and of compression has errors of its own.
            raise CorruptDataError(f"is no whole {self._protocol} archive: {error}", self._archive.path) from error

    def _entry_of(self, info: Mapping[str, Any]) -> Entry:
        return Entry() if info["type"] == "directory" else Entry(int(info["size"]), repr(self._archive))

    def _check_version(self, file: SourceFile) -> None:
        """Each read of the archive has done that."""

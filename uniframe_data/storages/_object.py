"""Any Python object for each row."""

from typing import Any

from uniframe_interface import ObjectSpace, Space
from uniframe_interface.arrays import Host

from ..common import Rows, UniframeError
from ..files import PathLike
from ._base import Storage
from ._packed import BlobStorage
from ._persist import create


class ObjectStorage(Storage):
    """Objects as cloudpickle stores them. Unpickling can run any code, so loading needs `allow_pickle=True`."""

    @classmethod
    def create(cls, space: Space | None = None, path: PathLike | None = None) -> Any:
        """A new storage of an ObjectSpace, the default, in the directory `path` or in memory."""
        return create(cls.spec(), ObjectSpace() if space is None else space, path)


class _KeptObjects(BlobStorage, ObjectStorage, kind="object"):
    def _configure(self) -> None:
        if not isinstance(self.space, ObjectSpace):
            raise ValueError(f"the object storage holds an ObjectSpace, not {self.space}")

    def _check_allowed(self) -> None:
        if not self._folder.access.allow_pickle:
            cause = "holds pickled objects, which can run any code; pass allow_pickle=True if you trust the data"
            raise UniframeError(f"{cause}, or leave the key out", self._folder.path)

    def _read_kept(self, rows: Rows) -> Host:
        self._check_allowed()
        try:
            return super()._read_kept(rows)
        except UniframeError:
            raise
        except Exception as error:
            raise UniframeError(f"cannot unpickle a row: {error!r}", self._blobs.origin(0)) from error

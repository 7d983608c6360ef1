"""Any Python object for each row."""

from typing import Any

from uniframe_interface import ObjectSpace, Space
from uniframe_interface.arrays import Host

from ..common import Rows, UniframeError
from ..files import Folder, PathLike
from ._blob_column import blob_column
from ._blobs import Blobs
from ._codec import RowCodec
from ._column import Column, Options, State
from ._column_storage import ColumnStorage
from ._persist import create_storage


class ObjectStorage(ColumnStorage):
    """Objects as cloudpickle stores them. Unpickling can run any code, so loading needs `allow_pickle=True`.

    Raises:
        UniframeError: From `load`, unless `allow_pickle` is true.

    Examples:
        >>> storage = ud.ObjectStorage.create()
        >>> storage.append([{1, 2}, None])
        >>> ud.StorageBatch(storage)[0]
        {1, 2}
    """

    @classmethod
    def create(cls, space: Space | None = None, path: PathLike | None = None) -> Any:
        """A new storage of an ObjectSpace, the default, in the directory `path` or in memory."""
        return create_storage(cls, "object", ObjectSpace() if space is None else space, path, {})


def check_pickle_allowed(folder: Folder) -> None:
    if not folder.access.allow_pickle:
        cause = "holds pickled objects, which can run any code; pass allow_pickle=True if you trust the data"
        raise UniframeError(f"{cause}, or leave the key out", folder.path)


class PickleCodec(RowCodec):
    """Unpickles rows only if whoever opened `folder` has allowed it."""

    def __init__(self, space: ObjectSpace, folder: Folder) -> None:
        super().__init__(space)
        self._folder = folder

    def check_allowed(self) -> None:
        check_pickle_allowed(self._folder)

    def decode(self, blobs: Blobs, rows: Rows) -> Host:
        self.check_allowed()
        try:
            return super().decode(blobs, rows)
        except UniframeError:
            raise
        except Exception as error:
            raise UniframeError(f"cannot unpickle a row: {error!r}", blobs.origin(0)) from error


def object_column(folder: Folder, space: Space, options: Options, state: State) -> Column:
    if not isinstance(space, ObjectSpace):
        raise ValueError(f"the object storage holds an ObjectSpace, not {space}")
    return blob_column("object", folder, PickleCodec(space, folder), options, state)

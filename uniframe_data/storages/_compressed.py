"""Each row compressed by itself, without loss."""

import os
from collections.abc import Sequence
from typing import Any

from uniframe_interface import Space
from uniframe_interface.spaces import LeafSpace

from ..files import Folder, PathLike
from ._base import Storage
from ._blob_column import blob_column, refuse_objects
from ._column import Column, Options, State
from ._column_storage import ColumnStorage
from ._compression import CompressionCodec
from ._persist import create_storage


class CompressedStorage(ColumnStorage):
    """Rows of any dtype, each compressed with Zstandard or LZ4, so that any one reads by itself.

    Raises:
        ValueError: From `create`, if the codec is unknown.

    Examples:
        >>> storage = ud.CompressedStorage.create(ui.BoxSpace(0, 255, (84, 84), "uint8"), codec="lz4")
        >>> storage.append(np.zeros((10, 84, 84), np.uint8))
        >>> len(storage)
        10
    """

    @classmethod
    def create(
        cls, space: Space, path: PathLike | None = None, *, codec: str = "zstd", level: int | None = None
    ) -> Any:
        """A new storage in the directory `path` or in memory. `codec` is "zstd" (level 3) or "lz4" (level 1).

        Zstandard uses the first row as its dictionary, which suits frames with a fixed background.
        """
        return create_storage(cls, "compressed", space, path, {"codec": codec, "level": level})

    @classmethod
    def open(cls, paths: PathLike | Sequence[PathLike], name: str | None = None, *, stacked: bool = True) -> Storage:
        """Reads the array `name`, or the only one, of `.npz` files: rows on axis 0, or one row a file."""
        from ._npz import open_arrays

        return open_arrays([paths] if isinstance(paths, str | os.PathLike) else paths, name, stacked)

    @classmethod
    def load(cls, path: PathLike, *, allow_pickle: bool = False, hwaccel: str | None = None) -> Any:
        if os.path.isfile(path):
            return cls.open(path)
        return super().load(path, allow_pickle=allow_pickle, hwaccel=hwaccel)


def compressed_column(folder: Folder, space: LeafSpace, options: Options, state: State) -> Column:
    refuse_objects(space)
    if options["level"] is None:
        options = {**options, "level": 3 if options["codec"] == "zstd" else 1}
    codec = CompressionCodec(space, folder, options["codec"], options["level"])
    return blob_column("compressed", folder, codec, options, state)

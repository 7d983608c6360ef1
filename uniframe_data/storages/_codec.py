"""The row codec: rows to byte strings and back, whatever holds those."""

from typing import Any

from uniframe_interface import TextSpace
from uniframe_interface.arrays import Host, object_array
from uniframe_interface.spaces import LeafSpace

from ..common import CorruptDataError, Rows
from ._blob_files import PackedBlobs
from ._blobs import Blobs
from ._column import State
from ._row_bytes import from_bytes, to_bytes


class RowCodec:
    """Encodes each row by itself. This base keeps text, ragged arrays and objects as `to_bytes` gives them."""

    is_costly = False
    is_lossy = False

    def __init__(self, space: LeafSpace) -> None:
        self.space = space

    def admit(self, values: Host) -> Host:
        """Rows as `encode` takes them. Objects become bytes here, before the caller can change them."""
        return object_array(to_bytes(self.space, values)) if self.space.dtype.hasobject else values

    def encode(self, admitted: Host) -> list[bytes]:
        return admitted.tolist()

    def decode(self, blobs: Blobs, rows: Rows) -> Host:
        try:
            if not isinstance(self.space, TextSpace) or not isinstance(blobs, PackedBlobs):
                return from_bytes(self.space, self._unpack(blobs.fetch(rows)))
            # Text cannot be changed by its reader, so rows that share their bytes share one string.
            items, inverse = blobs.fetch_distinct(rows)
            return from_bytes(self.space, self._unpack(items))[inverse]
        except ValueError as error:
            raise CorruptDataError(f"a row is damaged: {error}", blobs.origin(0)) from None

    def _unpack(self, items: list[Any]) -> list[Any]:
        return items

    def check_allowed(self) -> None:
        """Raises if the caller has not allowed what decoding needs."""

    # A codec may have files of its own, which are committed with the rows.

    def state(self) -> dict[str, Any]:
        return {}

    def rewind(self, state: State) -> None:
        """Forgets what was saved after `state`."""

    def sizes(self) -> dict[str, int]:
        return {}

    def save(self) -> None:
        """Writes what the rows that have just been appended need."""

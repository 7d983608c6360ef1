"""One field of a topic, over all its blocks and files."""

import json
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface import BoxSpace, RaggedSpace, TextSpace
from uniframe_interface.arrays import Host, empty, object_array
from uniframe_interface.spaces import LeafSpace

from ..common import Parts, Rows, groups
from ..files import SourceFile
from ..storages import Storage, gather_at
from ._pieces import Piece, read_numbers, read_texts


class Blocks(NamedTuple):
    """The rows of each block of a topic, and which of the cache's `files` it lies in."""

    parts: Parts
    files: list[SourceFile]
    file_numbers: Rows


def _space_of_numbers(pieces: list[Piece], has_empty: bool, has_absent: bool) -> LeafSpace | None:
    dtype = np.result_type(*{piece["dtype"] for piece in pieces})
    dtype = np.result_type(dtype, np.float32) if has_absent else dtype
    if all("names" in piece for piece in pieces):
        names = sorted({name for piece in pieces for name in piece["names"]})
        return BoxSpace(None, None, len(names), np.result_type(dtype, np.float32), names=names)
    shapes: set[Any] = {(None, *piece["shape"]) if "ends" in piece else tuple(piece["shape"]) for piece in pieces}
    shape = next(iter(shapes))
    if len(shapes) == 1 and None not in shape and not has_empty:
        return BoxSpace(None, None, shape, dtype)
    if () not in shapes and len({each[1:] for each in shapes}) == 1:
        return RaggedSpace(BoxSpace(None, None, shape[1:], dtype))
    return None


def _space_of(pieces: list[Piece | None]) -> tuple[LeafSpace, bool]:
    """Lists that always have one length are an axis, and others are ragged. Also whether the rows must be JSON."""
    filled = [piece for piece in pieces if piece and not piece.get("is_empty")]
    has_empty = any(piece and piece.get("is_empty") for piece in pieces)
    if all(piece["dtype"] != "text" for piece in filled):
        space = _space_of_numbers(filled, has_empty, None in pieces)
        return (TextSpace(), True) if space is None else (space, False)
    if all(piece["dtype"] == "text" and not piece.get("is_json") for piece in filled) and not has_empty:
        return TextSpace(), False
    shape: Any = filled[0].get("shape")
    is_even = shape and all(piece and piece.get("is_json") and piece["shape"] == shape for piece in pieces)
    return (TextSpace(shape), False) if is_even else (TextSpace(), True)


class LogColumn(Storage):
    """A piece for each block; None where its messages lack the field. Numbers that are absent read as NaN."""

    space: LeafSpace

    def __init__(self, blocks: Blocks, pieces: list[Piece | None]) -> None:
        self.space, self._is_json = _space_of(pieces)
        self._blocks = blocks
        self._pieces = pieces
        layouts = {piece and repr([piece.get(name) for name in ("dtype", "shape", "names")]) for piece in pieces}
        is_even = len(layouts) == 1 and isinstance(self.space, BoxSpace) and self._piece(0)["dtype"] == self.space.dtype
        self._offsets = np.array([piece["at"] for piece in filter(None, pieces)]) if is_even else None
        constants = {piece and piece.get("constant") for piece in pieces}
        self._constant = constants.pop() if len(constants) == 1 and not self._piece(0).get("is_json") else None

    def _piece(self, block: int) -> Piece:
        return self._pieces[block] or {}

    def __len__(self) -> int:
        return self._blocks.parts.total

    def _read_even(self, rows: Rows, offsets: Rows) -> Host:
        parts, files, file_numbers = self._blocks
        blocks = parts.find(rows)
        places = offsets[blocks] + (rows - parts.starts[blocks]) * self.space.row_bytes
        if len(files) == 1:
            return gather_at(files[0], places, self.space.shape, self.space.dtype)
        out = empty((len(rows), *self.space.shape), self.space.dtype)
        for number, positions in groups(file_numbers[blocks]):
            out[positions] = gather_at(files[number], places[positions], self.space.shape, self.space.dtype)
        return out

    def _read_block(self, block: int, rows: Rows) -> Any:
        space = self.space
        piece = self._piece(block)
        file = self._blocks.files[self._blocks.file_numbers[block]]
        if "dtype" not in piece:
            return "[]" if self._is_json else np.nan if isinstance(space, BoxSpace) else space.blank_rows(len(rows))
        values = (read_texts if piece["dtype"] == "text" else read_numbers)(file, piece, rows)
        if self._is_json and not piece.get("is_json"):
            return object_array(json.dumps(np.asarray(row).tolist(), ensure_ascii=False) for row in values)
        if isinstance(space, RaggedSpace):
            return object_array(np.array(row, space.element.dtype) for row in values)
        if isinstance(space, TextSpace):
            return np.array(list(map(json.loads, values)), object) if space.shape else values
        if "names" not in piece or not isinstance(space, BoxSpace) or not space.names:
            return values
        by_name = np.full((len(rows), len(space.names)), np.nan, space.dtype)
        by_name[:, list(map(space.names.index, piece["names"]))] = values
        return by_name

    def read(self, rows: Rows) -> Host:
        if self._offsets is not None:
            return self._read_even(rows, self._offsets)
        if self._constant is not None:
            return object_array([self._constant]).repeat(len(rows))
        out = empty((len(rows), *self.space.shape), self.space.dtype)
        for block, positions, local in self._blocks.parts.split(rows):
            out[positions] = self._read_block(block, local)
        return out


class PickedRows(Storage):
    """These `rows` of a storage of one key."""

    def __init__(self, storage: Storage, rows: Rows) -> None:
        self.space = storage.space
        self._storage = storage
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, rows: Rows) -> Any:
        return self._storage.read(self._rows[rows])

    def origin_of(self, path: Any, rows: Rows) -> tuple[Storage, Rows] | None:
        return self._storage.origin_of(path, self._rows[rows])

"""Reads an edited dataset: keys that were added later, spans that were written over, and metadata that was set."""

from collections.abc import Callable
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, Leaves, Tree
from uniframe_interface.spaces import LeafSpace

from ..common import Parts, Request, Rows, map_shared
from ..storages import Column, DictColumn, DictStorage, Storage, storage_over
from ._edits import Coverage, Edits, Layout
from ._metadata import from_plain


class _AddedStorage(Storage):
    """A key that was added later, by stored row. Rows that it lacks are blank, and only annotations show any."""

    def __init__(self, storage: Storage, coverage: Coverage, total: int) -> None:
        self.space = storage.space
        self._storage = storage
        self._coverage = coverage
        self._parts = Parts(coverage.lengths)
        self._total = total

    def __len__(self) -> int:
        return self._total

    def read(self, rows: Rows) -> Tree:
        return self.space.assemble(self.read_leaves(dict.fromkeys(self.space.leaves, rows)))

    def read_leaves(self, request: Request) -> Leaves:
        own = map_shared(lambda rows: self._coverage.own_rows(rows, self._parts), request)
        if all((rows >= 0).all() for rows in own.values()):
            return self._storage.read_leaves(own)
        leaves = {path: self.space.leaves[path].blank_rows(len(rows)) for path, rows in own.items()}
        for path, rows in own.items():
            if (rows >= 0).any():
                leaves[path][rows >= 0] = self._storage.read_leaves({path: rows[rows >= 0]})[path]
        return leaves

    def origin_of(self, path: KeyPath, rows: Rows) -> tuple[Storage, Rows] | None:
        own = self._coverage.own_rows(rows, self._parts)
        return self._storage.origin_of(path, own) if (own >= 0).all() else super().origin_of(path, rows)


class _OverwrittenStorage(Storage):
    """One leaf, with a constant in place of each span's stored values. A later span lies over an earlier one."""

    space: LeafSpace

    def __init__(self, storage: Storage, spans: list[tuple[int, int, Any]]) -> None:
        self.space = storage.space  # type: ignore[assignment]
        self._storage = storage
        self._bounds = np.unique([span[:2] for span in spans])
        self._values = np.array([span[2] for span in spans], self.space.dtype)
        self._span_after_bound = np.full(len(self._bounds) + 1, -1)
        for number, (first, last) in enumerate(self._bounds.searchsorted([span[:2] for span in spans]).tolist()):
            self._span_after_bound[first + 1 : last + 1] = number

    def __len__(self) -> int:
        return len(self._storage)

    def read(self, rows: Rows) -> Host:
        values = self._storage.read(rows)
        spans = self._span_after_bound.take(self._bounds.searchsorted(rows, "right"))
        covered = np.flatnonzero(spans >= 0)
        values[covered] = self._values[spans[covered]].reshape(-1, *self.space.shape)
        return values


def folder_of(column: Column) -> str:
    return column.folder.path.name


def expected_rows(column: Column, edits: Edits) -> int:
    coverage = edits.coverage.get(folder_of(column))
    return edits.stored.total if coverage is None else int(coverage.lengths.sum())


def edited_storage(columns: DictColumn, edits: Edits) -> DictStorage:
    """Every key by stored row."""
    parts = {}
    for path, column in columns.parts.items():
        storage = storage_over(column)
        coverage = edits.coverage.get(folder_of(column))
        if coverage is not None and column.stored_rows() != edits.stored.total:
            storage = _AddedStorage(storage, coverage, edits.stored.total)
        spans = edits.spans.get(folder_of(column))
        parts[path] = _OverwrittenStorage(storage, spans) if spans else storage
    return DictStorage.from_parts(columns.space, parts)


class EditedMetadata:
    """Gives the metadata of each episode of an edited dataset."""

    def __init__(self, of_stored: Callable[[int], dict[str, Any]], edits: Edits, layout: Layout) -> None:
        self._of_stored = of_stored
        self._origins = layout.origins
        self._pieces = edits.pieces
        self._stored_lengths = edits.stored.lengths

    def __call__(self, number: int) -> dict[str, Any]:
        origin = int(self._origins[number])
        metadata = self._of_stored(origin)
        if origin not in self._pieces:
            return metadata
        piece = self._pieces[origin][number - self._origins.searchsorted(origin)]
        if type(metadata.get("length")) is int and metadata["length"] == self._stored_lengths[origin]:
            metadata["length"] = piece.stop - piece.start
        return metadata | {name: from_plain(value) for name, value in piece.metadata.items()}

"""A table whose rows lie in ranges of many files."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ...common import MissingFileError, Parts, Rows, run_parallel
from ...files import HANDLES, SourceFile, cache_path, make_room, replacing, writing
from ._file import opened
from ._layout import Layout, Range
from ._numbers import SmallColumns


class Table:
    """The columns of some ranges of rows, end to end.

    With a `layout`, the table has the rows of that, and `pieces` are only a sample from which to tell the columns.
    """

    def __init__(self, pieces: Sequence[Range], layout: Layout | None = None) -> None:
        self._pieces = list(pieces)
        self.footers = list({piece.footer.file: piece.footer for piece in pieces}.values())
        self._layout = layout or Layout.of_ranges(pieces)
        self.small_columns = SmallColumns(self._layout)

    def __len__(self) -> int:
        return self._layout.parts.total

    def file_of(self, row: int) -> SourceFile:
        return next(self._layout.by_file(np.array([row])))[0].file

    def may_have_nulls(self, name: str) -> bool:
        return any(name in footer.with_nulls for footer in self.footers)

    def whole(self, name: str) -> Iterator[tuple[SourceFile, Any]]:
        """Each file of the pieces with its rows of a column, as an Arrow array."""
        by_file: dict[SourceFile, list[Range]] = {}
        for piece in self._pieces:
            by_file.setdefault(piece.footer.file, []).append(piece)
        for file, pieces in by_file.items():
            with opened(file) as handle:
                column = handle.read([name]).column(name)
            slices = (column.slice(piece.start, piece.length) for piece in pieces)
            yield file, pa.chunked_array([chunk for part in slices for chunk in part.chunks], column.type)

    def take(self, name: str, rows: Rows) -> Iterator[tuple[SourceFile, Rows, Any]]:
        """For each row group that holds some of `rows`: its file, their positions in `rows`, and an Arrow array."""
        shares = [
            (footer.file, group, positions[chosen], local)
            for footer, positions, in_file in self._layout.by_file(rows)
            for group, chosen, local in Parts(footer.group_lengths).split(in_file)
        ]
        if self._layout.is_remote:
            run_parallel(lambda share: _row_group(share[0], name, share[1]), shares, waits=True)
        for file, group, positions, local in shares:
            column, is_in_place = _row_group(file, name, group)
            if is_in_place:
                file.check()
            # Slices, because take() would first join all the chunks.
            pieces = [chunk for row in local.tolist() for chunk in column.slice(row, 1).chunks]
            yield file, positions, pa.concat_arrays(pieces)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pieces": [], "footers": []}  # They serve only to open the columns.


def _row_group(file: SourceFile, name: str, group: int) -> tuple[Any, bool]:
    return HANDLES.get((file, name, group), functools.partial(_unpack, file, name, group))


def _unpack(file: SourceFile, name: str, group: int) -> tuple[Any, bool]:
    """A row group of a large column, unpacked to the cache and mapped, and whether it is a map of the file itself."""
    path = cache_path("remote" if file.is_remote else "columns", (file, name, group), ".arrow")
    if not path.exists():
        with opened(file) as handle:
            table = handle.read([name], [group])
            if handle.is_mapped:
                return table.column(name), True
        if file.is_remote:
            make_room(table.nbytes)
        with writing(path), replacing(path) as output, pa.ipc.new_file(output, table.schema) as writer:
            writer.write_table(table)
    with suppress(MissingFileError), opened(SourceFile.at(path)) as handle:
        return handle.read([name]).column(name), False
    with opened(file) as handle:  # The cache has been trimmed meanwhile.
        return handle.read([name], [group]).column(name), False

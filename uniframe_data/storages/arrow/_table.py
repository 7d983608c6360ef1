"""A table whose rows lie in ranges of many files."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from uniframe_interface.arrays import Host, empty
from uniframe_interface.spaces import LeafSpace

from ...common import CorruptDataError, Lock, Parts, Rows, UniframeError, groups, ranges
from ...files import HANDLES, SourceFile, cache_path, replacing
from . import _convert as convert
from ._file import TableFile, opened

# A column up to this size is read whole on first use. A larger one is unpacked to the cache directory, a row group
# at a time as it is needed, and memory-mapped: parquet itself offers no access to a single row.
RESIDENT_BYTES = 256 << 20


@dataclass(frozen=True)
class Footer:
    """What a file says of itself."""

    file: SourceFile
    types: dict[str, Any]
    group_lengths: list[int]
    value_counts: dict[str, int]
    with_nulls: frozenset[str]
    repeated_names: frozenset[str]

    @staticmethod
    def of(file: SourceFile, table: TableFile) -> "Footer":
        types = {field.name: field.type for field in table.schema}
        return Footer(file, types, table.group_lengths, table.value_counts(), table.with_nulls(), table.repeated_names)


class Range(NamedTuple):
    """Consecutive rows of one file."""

    footer: Footer
    start: int
    length: int


class Table:
    """The columns of some ranges of rows, end to end."""

    def __init__(self, pieces: Sequence[Range]) -> None:
        numbers: dict[SourceFile, int] = {}
        self._file_numbers = np.array([numbers.setdefault(piece.footer.file, len(numbers)) for piece in pieces])
        self._files = list(numbers)
        self.footers = list({piece.footer.file: piece.footer for piece in pieces}.values())
        self._groups = [Parts(footer.group_lengths) for footer in self.footers]
        self._parts = Parts([piece.length for piece in pieces])
        self._starts = np.array([piece.start for piece in pieces], np.int64)
        self._small: dict[str, LeafSpace] = {}
        self._resident: dict[str, Host | UniframeError] = {}
        self._lock = Lock()

    def __len__(self) -> int:
        return self._parts.total

    def file_of(self, row: int) -> SourceFile:
        return self._files[self._file_numbers[self._parts.find(np.array([row]))[0]]]

    def may_have_nulls(self, name: str) -> bool:
        return any(name in footer.with_nulls for footer in self.footers)

    def whole(self, name: str) -> Iterator[tuple[SourceFile, Any]]:
        """Each file with its rows of a column, as an Arrow array."""
        for number, pieces in groups(self._file_numbers):
            file = self._files[number]
            with opened(file) as handle:
                column = handle.read([name]).column(name)
            slices = map(column.slice, self._starts[pieces].tolist(), self._parts.lengths[pieces].tolist())
            yield file, pa.chunked_array([chunk for part in slices for chunk in part.chunks], column.type)

    def keep_resident(self, name: str, space: LeafSpace) -> bool:
        """Marks a column to be read whole with the other small ones, if it is small."""
        if space.row_bytes * len(self) <= RESIDENT_BYTES:
            self._small[name] = space
        return name in self._small

    def resident(self, name: str) -> Host:
        if name not in self._resident:
            self._lock.call(self._load)
        column = self._resident[name]
        if isinstance(column, UniframeError):
            raise CorruptDataError(column.cause, column.path, name)
        return column

    def _load(self) -> None:
        """One pass for all the columns, since opening a file costs more than reading a small column of it."""
        names = [name for name in self._small if name not in self._resident]
        if not names:
            return
        columns: dict[str, Any] = {
            name: empty((len(self), *self._small[name].shape), self._small[name].dtype) for name in names
        }
        for number, pieces in groups(self._file_numbers):
            file = self._files[number]
            lengths = self._parts.lengths[pieces]
            source = ranges(self._starts[pieces], lengths)
            target = ranges(self._parts.starts[pieces], lengths)
            with opened(file) as handle:
                table = handle.read(names)
                if not np.array_equal(source, np.arange(table.num_rows)):
                    table = table.take(source)
                for name in names:
                    try:
                        if not isinstance(columns[name], UniframeError):
                            columns[name][target] = convert.to_numpy_with_nan(table.column(name), self._small[name])
                    except ValueError as error:  # Kept for whoever reads this column; the others are sound.
                        columns[name] = CorruptDataError(str(error), file.path)
        self._resident.update(columns)

    def take(self, name: str, rows: Rows) -> Iterator[tuple[SourceFile, Rows, Any]]:
        """For each row group that holds some of `rows`: its file, their positions in `rows`, and an Arrow array."""
        parts = self._parts.find(rows)
        in_file = rows - self._parts.starts[parts] + self._starts[parts]
        for number, positions in groups(self._file_numbers[parts]):
            file = self._files[number]
            for group, chosen, local in self._groups[number].split(in_file[positions]):
                column, is_in_place = HANDLES.get((file, name, group), functools.partial(_unpack, file, name, group))
                if is_in_place:
                    file.check()
                # Slices, because take() would first join all the chunks.
                pieces = [chunk for row in local.tolist() for chunk in column.slice(row, 1).chunks]
                yield file, positions[chosen], pa.concat_arrays(pieces)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_resident": {}, "footers": []}  # Footers serve only to open the columns.


def _unpack(file: SourceFile, name: str, group: int) -> tuple[Any, bool]:
    """A row group of a column, and whether it lies in a map of the file itself."""
    path = cache_path("columns", (file, name, group), ".arrow")
    if not path.exists():
        with opened(file) as handle:
            table = handle.read([name], [group])
            if handle.is_mapped:
                return table.column(name), True
        with replacing(path) as output, pa.ipc.new_file(output, table.schema) as writer:
            writer.write_table(table)
    with opened(SourceFile.at(path)) as handle:
        return handle.read([name]).column(name), False

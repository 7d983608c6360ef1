"""Parquet and Arrow IPC files behind one interface."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...common import CorruptDataError, UniframeError
from ...files import SourceFile
from ._convert import null_count


class TableFile:
    """An open file. A group is a row group of a parquet file, or the whole of an Arrow file."""

    def __init__(self, handle: Any, file: SourceFile) -> None:
        self._file = file
        magic = handle.read(6)
        handle.seek(0)
        self._table: Any = None
        if magic == b"ARROW1" or magic.startswith(b"\xff\xff\xff\xff"):
            self._table = (pa.ipc.open_file if magic == b"ARROW1" else pa.ipc.open_stream)(handle).read_all()
            self.schema = self._table.schema
            self.group_lengths = [self._table.num_rows]
        else:
            self._parquet = pq.ParquetFile(handle, pre_buffer=False)
            metadata = self._parquet.metadata
            self._groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
            self.schema = self._parquet.schema_arrow
            self.group_lengths = [group.num_rows for group in self._groups]
            if min(self.group_lengths, default=0) < 0 or sum(self.group_lengths) != metadata.num_rows:
                raise pa.ArrowInvalid(f"its footer counts {metadata.num_rows} rows, but its row groups do not")
        names = self.schema.names
        self._names = set(names)
        self.repeated_names: frozenset[str] = frozenset()
        if len(self._names) < len(names):
            self.repeated_names = frozenset(name for name, count in Counter(names).items() if count > 1)
            self._names -= self.repeated_names

    @property
    def is_mapped(self) -> bool:
        """Whether columns can be used where they lie."""
        return self._table is not None

    def read(self, names: Sequence[str] | None = None, groups: Sequence[int] | None = None) -> Any:
        if self._table is not None:
            return self._table if names is None else self._table.select(names)
        groups = range(len(self._groups)) if groups is None else groups
        self._file.prefetch(lambda: self._byte_ranges(names, groups))
        # Arrow's own threads would not survive a fork.
        table = self._parquet.read_row_groups(groups, names, use_threads=False)
        declared = sum(self.group_lengths[group] for group in groups)
        if table.num_columns and table.num_rows != declared:
            raise pa.ArrowInvalid(f"its footer counts {declared} rows, but it holds {table.num_rows}")
        return table

    def _byte_ranges(self, names: Sequence[str] | None, groups: Sequence[int]) -> tuple[list[int], list[int]]:
        """Where these columns of these row groups lie. Arrow would ask for each in turn."""
        paths = [self._parquet.schema.column(number).path for number in range(self._parquet.metadata.num_columns)]
        prefixes = ("",) if names is None else tuple(f"{name}." for name in names)
        numbers = [number for number, path in enumerate(paths) if f"{path}.".startswith(prefixes)]
        chunks = [self._groups[group].column(number) for group in groups for number in numbers]
        starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
        return starts, [start + chunk.total_compressed_size for start, chunk in zip(starts, chunks, strict=True)]

    def first_rows(self, name: str, count: int) -> Any:
        if self._table is not None:
            return self._table.column(name).slice(0, count)
        return next(self._parquet.iter_batches(count, columns=[name], use_threads=False)).column(name)

    def with_nulls(self) -> frozenset[str]:
        """The columns that may hold nulls. A parquet footer counts an empty list as one too."""
        if self._table is not None:
            return frozenset(name for name in self._names if null_count(self._table.column(name)))
        found = set()
        for number in range(self._parquet.metadata.num_columns):
            column = self._parquet.schema.column(number)
            name = column.path.partition(".list.")[0]
            if name not in self._names:
                name = name.removesuffix(".bytes")  # Of an encoded file, whose path is often null.
            if name in self._names and column.max_definition_level and self._counts_nulls(number, column.physical_type):
                found.add(name)
        return frozenset(found)

    def _counts_nulls(self, column: int, physical_type: str) -> bool:
        for group in self._groups:
            statistics = group.column(column).statistics
            if statistics is None or not statistics.has_null_count:
                if physical_type != "BYTE_ARRAY":  # Pictures are too large to be read on a mere doubt.
                    return True
            elif statistics.null_count:
                return True
        return False

    def value_counts(self) -> dict[str, int]:
        """How many numbers each column of lists holds, from the footer where there is one."""
        counts: dict[str, int] = {}
        if self._table is not None:
            for name in self._names:
                column = self._table.column(name)
                while hasattr(column.type, "value_type") and not pa.types.is_dictionary(column.type):
                    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
                    column = getattr(column, "storage", column).flatten()
                counts[name] = len(column)
            return counts
        for number in range(self._parquet.metadata.num_columns):
            name, is_list, _ = self._parquet.schema.column(number).path.partition(".list.")
            if is_list:
                counts[name] = sum(group.column(number).num_values for group in self._groups)
        return counts


@contextmanager
def opened(file: SourceFile) -> Iterator[TableFile]:
    """The open file, with Arrow's errors turned into ours."""
    path = file.on_disk()
    try:
        with file.unchanged(), _handle(file, path) as handle:
            yield TableFile(handle, file)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, UniframeError):
            raise
        cause = f"is no whole parquet or Arrow file; was its writing or download cut short? ({error})"
        raise CorruptDataError(cause, file.path) from None


def _handle(file: SourceFile, path: str | None) -> Any:
    """Only Arrow files are mapped. Parquet gains nothing by it, and a mapped file that shrinks kills the process."""
    if path is None:
        return pa.PythonFile(file.open(), "r")
    return pa.OSFile(path) if file.path.endswith(".parquet") else pa.memory_map(path)

"""Parquet and Arrow IPC files behind one interface."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..._errors import CorruptDataError, UniframeError
from ...files._source import SourceFile


class TableFile:
    """An open file. A group is a row group of a parquet file, or the whole of an Arrow file."""

    def __init__(self, handle: Any) -> None:
        magic = handle.read(6)
        handle.seek(0)
        self._table: Any = None
        if magic == b"ARROW1" or magic.startswith(b"\xff\xff\xff\xff"):
            self._table = (pa.ipc.open_file if magic == b"ARROW1" else pa.ipc.open_stream)(handle).read_all()
            self.schema, self.group_lengths = self._table.schema, [self._table.num_rows]
        else:
            self._parquet = pq.ParquetFile(handle, pre_buffer=False)
            metadata = self._parquet.metadata
            self._groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
            self.schema, self.group_lengths = self._parquet.schema_arrow, [group.num_rows for group in self._groups]

    @property
    def is_mapped(self) -> bool:
        """Whether columns can be used where they lie."""
        return self._table is not None

    def read(self, names: Sequence[str] | None = None, groups: Sequence[int] | None = None) -> Any:
        if self._table is not None:
            return self._table if names is None else self._table.select(names)
        groups = range(len(self._groups)) if groups is None else groups
        # Arrow's own threads would not survive a fork.
        return self._parquet.read_row_groups(groups, names, use_threads=False)

    def first_row(self, name: str) -> Any:
        if self._table is not None:
            return self._table.column(name).slice(0, 1)
        return next(self._parquet.iter_batches(1, columns=[name], use_threads=False)).column(name)

    def value_counts(self) -> dict[str, int]:
        """How many numbers each column of lists holds, from the footer where there is one."""
        counts: dict[str, int] = {}
        if self._table is not None:
            for name in self.schema.names:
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
        with pa.PythonFile(file.open(), "r") if path is None else pa.memory_map(path) as handle:
            yield TableFile(handle)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, UniframeError):
            raise
        cause = f"is no whole parquet or Arrow file; was its writing or download cut short? ({error})"
        raise CorruptDataError(cause, file.path) from None

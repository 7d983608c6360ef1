"""The base of the storages that uniframe can write."""

from collections.abc import Callable
from functools import partial
from typing import Any

from uniframe_interface.arrays import Leaves, Tree

from ..common import Rows
from ._base import Storage
from ._column import Column
from ._spec import StorageSpec, is_built_in, storage_named


class ColumnStorage(Storage):
    """A storage that leaves its rows to a `Column`, if `create` or `load` made it.

    A medium that can also read other people's files or arrays does so where it has no column.
    """

    _stored_column: Column | None = None

    def __init__(self, _column: Column | None = None) -> None:
        if _column is not None:
            self.space = _column.space
            self._stored_column = _column

    @property
    def stored_column(self) -> Column | None:
        return self._stored_column

    def _writable_column(self) -> Column:
        if self._stored_column is None:
            raise TypeError(f"this {type(self).__name__} is read-only")
        return self._stored_column

    def __len__(self) -> int:
        return 0 if self._stored_column is None else len(self._stored_column)

    def read(self, rows: Rows) -> Tree:
        if self._stored_column is None:
            raise TypeError(f"make a {type(self).__name__} with its create or its load")
        return self._stored_column.read(rows)

    @property
    def can_overwrite(self) -> bool:
        return self._stored_column is not None and self._stored_column.can_overwrite

    def write(self, rows: Rows, values: Tree) -> None:
        self._writable_column().write(rows, values)

    def append(self, rows: Tree) -> None:
        self._check_rows_to_append(self.space.coerce(rows, None))()

    def prepare_append(self, leaves: Leaves) -> Callable[[], None]:
        return self._check_rows_to_append(leaves)

    def _check_rows_to_append(self, leaves: Leaves) -> Callable[[], None]:
        """`prepare_append`, as it is even where a subclass has made that go through its own `append`."""
        column = self._writable_column()
        return partial(column.append, column.prepare(leaves))

    def flush(self) -> None:
        if self._stored_column is not None:
            self._stored_column.flush()

    def count_stored_bytes(self, rows: Rows) -> int:
        if self._stored_column is None:
            return super().count_stored_bytes(rows)
        return self._stored_column.count_stored_bytes(rows)

    def equivalent_spec(self) -> str | StorageSpec:
        if self._stored_column is None:
            return "tensor"
        name, options = self._stored_column.equivalent()
        return storage_named(name).spec(**options)

    def __setattr__(self, name: str, value: Any) -> None:
        column = self._stored_column
        # A subclass may have its own use for any attribute.
        if column is not None and name in column.options and is_built_in(type(self)):
            raise AttributeError(f"setting {name} would have no effect; pass {name}= when you create the storage")
        super().__setattr__(name, value)

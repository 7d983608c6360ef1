"""The columns of a table whose rows are small, as arrays in memory. Parquet offers no access to a single row."""

import functools
import secrets
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import Host, empty
from uniframe_interface.backends import NUMPY
from uniframe_interface.spaces import LeafSpace

from ...common import CorruptDataError, Lock, Parts, Rows, groups, locked, ranges, run_parallel
from ...files import UNPACKED, Pool, shelved
from . import _convert as convert
from ._file import opened
from ._layout import Layout

RESIDENT_BYTES = 256 << 20  # A column up to this size stays in memory once it has been read.
_PASSING_UNIT_BYTES = 1 << 20  # A larger column is still kept for a while, if its units are as small as this.
_FEW_UNITS = 16  # As many local files are read at once, which makes every later read a plain gather.


class _Unit(NamedTuple):
    """The table's rows that a unit holds, in ascending order, and each column's values or what is wrong with them."""

    rows: Rows
    columns: dict[str, Host | str]

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + sum(getattr(values, "nbytes", 0) for values in self.columns.values())


class SmallColumns:
    """Reads a unit when one of its rows is first wanted, and all its columns then, since opening a file costs most."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._unit_count = int(layout.units.max()) + 1
        self._longest_unit = int(np.bincount(layout.units, layout.parts.lengths).max())
        self._spaces: dict[str, LeafSpace] = {}
        self._identity = secrets.token_hex(8)  # Copies in other processes have the same.
        self._lock = Lock()
        self._forget()

    def _forget(self) -> None:
        self._resident: dict[str, Host] = {}
        self._faults: dict[str, dict[int, str]] = {}
        self._is_loaded = np.zeros(self._unit_count, bool)
        self._is_complete = False
        self._loading = Pool(1)  # Threads that want the same unit wait for one of them.

    def add(self, name: str, space: LeafSpace) -> bool:
        """Takes a column on, if it is small."""
        if not (self._stays(space) or space.row_bytes * self._longest_unit <= _PASSING_UNIT_BYTES):
            return False
        if self._spaces.get(name) != space:
            self._spaces[name] = space
            self._identity = secrets.token_hex(8)
            self._forget()
        return True

    def _stays(self, space: LeafSpace) -> bool:
        return space.row_bytes * self._layout.parts.total <= RESIDENT_BYTES

    def read(self, name: str, rows: Rows) -> Host:
        if self._is_complete and name in self._resident:
            return NUMPY.take_rows(self._resident[name], rows)
        layout = self._layout
        units = layout.units[layout.parts.find(rows)]
        if not self._stays(self._spaces[name]):
            return self._read_passing(name, rows, units)
        self._allocate()
        is_all_wanted = self._unit_count <= _FEW_UNITS and not layout.is_remote and len(rows)
        wanted = np.arange(self._unit_count) if is_all_wanted else np.unique(units)
        run_parallel(self._load_once, wanted[~self._is_loaded[wanted]].tolist(), waits=layout.is_remote)
        for unit, cause in list(self._faults.get(name, {}).items()):
            if unit in units:
                raise self._fault(unit, name, cause)
        self._is_complete = not self._faults and bool(self._is_loaded.all())
        return NUMPY.take_rows(self._resident[name], rows)

    @locked
    def _allocate(self) -> None:
        if not self._resident:
            total = self._layout.parts.total
            spaces = self._spaces.items()
            self._resident = {name: np.empty((total, *s.shape), s.dtype) for name, s in spaces if self._stays(s)}

    def _load_once(self, number: int) -> None:
        self._loading.get(number, functools.partial(self._load, number))

    def _load(self, number: int) -> None:
        if self._is_loaded[number]:
            return
        is_wanted_again = len(self._resident) < len(self._spaces)
        unit = self._unit(number) if is_wanted_again else self._shared_unit(number)
        for name, column in self._resident.items():
            values = unit.columns[name]
            if isinstance(values, str):  # Kept for whoever reads this column; the others are sound.
                self._faults.setdefault(name, {})[number] = values
            else:
                column[unit.rows] = values
        self._is_loaded[number] = True

    def _read_passing(self, name: str, rows: Rows, units: Rows) -> Host:
        space = self._spaces[name]
        out = empty((len(rows), *space.shape), space.dtype)
        shares = list(groups(units))
        lacking = [number for number, _ in shares if not UNPACKED.has((self._identity, number))]
        run_parallel(self._unit, lacking, waits=self._layout.is_remote)
        for number, positions in shares:
            unit = self._unit(number)
            values = unit.columns[name]
            if isinstance(values, str):
                raise self._fault(number, name, values)
            out[positions] = values[unit.rows.searchsorted(rows[positions])]
        return out

    def _unit(self, number: int) -> _Unit:
        return UNPACKED.get((self._identity, number), functools.partial(self._shared_unit, number))

    def _shared_unit(self, number: int) -> _Unit:
        return shelved((self._identity, number), functools.partial(self._read_unit, number))

    def _pieces_of(self, number: int) -> Rows:
        units = self._layout.units
        is_one_each = len(units) == self._unit_count  # Units are numbered in the order in which they first come.
        return np.array([number]) if is_one_each else np.flatnonzero(units == number)

    def _fault(self, number: int, name: str, cause: str) -> CorruptDataError:
        footer = self._layout.look(int(self._layout.files[self._pieces_of(number)[0]]))
        return CorruptDataError(cause, footer.file.path, name)

    def _read_unit(self, number: int) -> _Unit:
        layout = self._layout
        pieces = self._pieces_of(number)
        footer = layout.look(int(layout.files[pieces[0]]))
        lengths = layout.parts.lengths[pieces]
        source = ranges(layout.starts[pieces], lengths)
        row_groups = Parts(footer.group_lengths)
        first, last = row_groups.find(np.array([source.min(), source.max()])).tolist() if len(source) else (0, -1)
        source -= row_groups.starts[first] if len(source) else 0
        with opened(footer.file) as handle:
            table = handle.read(list(self._spaces), range(first, last + 1))
            if not np.array_equal(source, np.arange(table.num_rows)):
                table = table.take(source)
            columns = {name: _converted(table.column(name), space) for name, space in self._spaces.items()}
        return _Unit(ranges(layout.parts.starts[pieces], lengths), columns)

    def __getstate__(self) -> dict[str, Any]:
        kept = ("_layout", "_unit_count", "_longest_unit", "_spaces", "_identity", "_lock")
        return {name: vars(self)[name] for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()


def _converted(column: Any, space: LeafSpace) -> Host | str:
    try:
        return np.array(convert.to_numpy_with_nan(column, space))  # A copy, since the file may be mapped.
    except ValueError as error:
        return str(error)

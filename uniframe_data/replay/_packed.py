"""The packed record: the leaves of a row side by side, so that reading a row touches few cache lines."""

import math
from collections.abc import Callable

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Host, KeyPath, Leaves, Tree, empty
from uniframe_interface.backends import to_host

from ..common import Request, Rows, paths_by_rows
from ..files import as_bytes
from ..storages import Storage
from ._index import kernels

_BYTE = np.dtype(np.uint8)
_QUICKLY_COPIED_BYTES = 1 << 18  # Aligning a smaller block for jax would cost more than its copy does.
_MOST_PLANS = 64


class _GatherPlan:
    """Where some fields of rows go in one new block of memory, and the array of `leading` rows that each makes."""

    def __init__(self, space: Space, offsets: dict[KeyPath, int], leading: tuple[int, ...]) -> None:
        count = math.prod(leading)
        fields = []
        self.arrays = []
        self.size = 0
        for path in sorted(offsets, key=offsets.__getitem__):
            leaf = space.leaves[path]
            fields.append((leaf.row_bytes, offsets[path], self.size))
            self.arrays.append((path, leading + leaf.shape, leaf.dtype, self.size))
            self.size += -(-count * leaf.row_bytes // 64) * 64
        self.fields = np.array(fields, np.int64)
        self.allocate: Callable[..., Host] = np.empty if self.size < _QUICKLY_COPIED_BYTES else empty


class PackedStorage(Storage):
    """Rows of plain arrays, each a line of the byte matrix `table`, in which each leaf begins at its offset.

    The `commit` kernel writes to `table` directly.
    """

    def __init__(self, space: Space, offsets: dict[KeyPath, int], table: Host) -> None:
        self.space = space
        self.table = table
        self._offsets = offsets
        self._plans: dict[tuple[tuple[KeyPath, ...], tuple[int, ...]], _GatherPlan] = {}

    def __len__(self) -> int:
        return len(self.table)

    def gather(self, paths: tuple[KeyPath, ...], ids: Rows, first: int = 0) -> Leaves:
        """These leaves, or all if none is named, of the rows `ids % len(self)`.

        The ids are one lap from `first` on, and their shape is the leading shape of each leaf.
        """
        plan = self._plans.get((paths, ids.shape)) or self._make_plan(paths, ids.shape)
        out = plan.allocate((plan.size,), _BYTE)
        kernels().gather(self.table, ids if ids.ndim == 1 else ids.ravel(), first, plan.fields, out)
        return {path: np.ndarray(shape, dtype, out, offset) for path, shape, dtype, offset in plan.arrays}

    def _make_plan(self, paths: tuple[KeyPath, ...], leading: tuple[int, ...]) -> _GatherPlan:
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        plan = _GatherPlan(self.space, {path: self._offsets[path] for path in paths or self._offsets}, leading)
        self._plans[paths, leading] = plan
        return plan

    def read(self, rows: Rows) -> Tree:
        return self.space.assemble(self.gather((), rows))

    def read_leaves(self, request: Request, first: int = 0) -> Leaves:
        """One pass over the table for all the leaves that ask for the same rows. `first` is as for `gather`."""
        leaves: Leaves = {}
        for rows, paths in paths_by_rows(request):
            leaves.update(self.gather(tuple(paths), rows, first))
        return leaves

    @property
    def can_overwrite(self) -> bool:
        return True

    def write(self, rows: Rows, values: Tree) -> None:
        self.write_leaves(rows, self.space.split(values))

    def write_leaves(self, rows: Rows, leaves: Leaves) -> None:
        """Here rows may repeat, and the last value then wins. A negative row is skipped."""
        for path, values in leaves.items():
            leaf = self.space.leaves[path]
            start = self._offsets[path]
            data = as_bytes(np.asarray(to_host(values), leaf.dtype)).reshape(len(rows), leaf.row_bytes)
            data.flags.writeable = False  # So that numba compiles for one type of array.
            kernels().scatter(self.table, rows.astype(np.int64, copy=False), start, data)

    def scalars(self, path: KeyPath) -> Host:
        """A view of a leaf that is one number, in every row. It is valid only as long as `table` does not grow."""
        dtype = self.space.leaves[path].dtype
        return np.ndarray((len(self),), dtype, self.table, self._offsets[path], (self.table.shape[1],))

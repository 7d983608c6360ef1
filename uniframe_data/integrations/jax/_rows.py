"""Packs the keys of a step, so that sampling it is one gather."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import KeyPath, Leaves, Tree, describe_key, is_float

_WORD = np.dtype(np.uint32)
_MOST_PACKED_VALUES = 1024


class Rows:
    """Flags and small keys of 32 bits lie side by side in the first table. Each other key has a table of its own.

    A table has an axis for the envs and one for time, so that the steps of a slice lie together.
    """

    def __init__(self, space: Space, envs: int) -> None:
        self.space = space
        self._envs = envs
        for path, leaf in space.leaves.items():
            if leaf.dtype.hasobject:
                raise TypeError(f"{describe_key(path)} is {leaf.summary()}, which jax cannot hold")
        self._dtypes = {
            path: np.dtype(jax.dtypes.canonicalize_dtype(leaf.dtype)) for path, leaf in space.leaves.items()
        }
        self._columns: dict[KeyPath, slice] = {}
        self._width = 0
        for path, leaf in space.leaves.items():
            size = math.prod(leaf.shape)
            if (self._dtypes[path].itemsize == 4 or leaf.dtype == bool) and size <= _MOST_PACKED_VALUES:
                self._columns[path] = slice(self._width, self._width + size)
                self._width += size
        self._apart = [path for path in space.leaves if path not in self._columns]

    def blank(self, path: KeyPath, *leading: int) -> Any:
        return jnp.zeros((*leading, *self.space.leaves[path].shape), self._dtypes[path])

    def empty_tables(self, capacity: int) -> tuple[Any, ...]:
        leading = self._envs, capacity // self._envs
        return jnp.zeros((*leading, self._width), _WORD), *(self.blank(path, *leading) for path in self._apart)

    def checked(self, values: Tree, leading: tuple[int, ...], paths: Iterable[KeyPath] | None = None) -> Leaves:
        """The leaves with one leading axis. Shapes and kinds of number are known while tracing, so they are checked."""
        space = self.space if paths is None else self.space.with_only(list(paths))
        leaves = {}
        for path, value in space.split(values).items():
            array = jnp.asarray(value)
            shape = space.leaves[path].shape
            dtype = self._dtypes[path]
            if array.shape != leading + shape:
                raise ValueError(f"{describe_key(path)} has the shape {array.shape}, expected {leading + shape}")
            if is_float(array.dtype) and dtype.kind in "iu":
                raise ValueError(f"{describe_key(path)} is {array.dtype}, which {dtype} cannot hold")
            leaves[path] = array.astype(dtype).reshape(math.prod(leading), *shape)
        return leaves

    def _words(self, values: Any) -> Any:
        flat = values.reshape(len(values), -1)
        return flat.astype(_WORD) if flat.dtype == bool else jax.lax.bitcast_convert_type(flat, _WORD)

    def put(self, tables: tuple[Any, ...], first: Any, leaves: Leaves) -> tuple[Any, ...]:
        """One step of each env, in the slots from `first` on."""
        count = len(next(iter(leaves.values())))
        packed = jnp.concatenate([jnp.zeros((count, 0), _WORD), *(self._words(leaves[p]) for p in self._columns)], 1)
        pairs = zip(tables, [packed, *(leaves[path] for path in self._apart)], strict=True)
        time = first // self._envs
        return tuple(jax.lax.dynamic_update_slice_in_dim(table, rows[:, None], time, 1) for table, rows in pairs)

    def overwrite(self, tables: tuple[Any, ...], slots: Any, leaves: Leaves) -> tuple[Any, ...]:
        """Slots beyond the tables are skipped."""
        times, envs = jnp.divmod(slots, self._envs)
        changed = list(tables)
        for path, values in leaves.items():
            if path in self._columns:
                changed[0] = changed[0].at[envs, times, self._columns[path]].set(self._words(values), mode="drop")
            else:
                at = 1 + self._apart.index(path)
                changed[at] = changed[at].at[envs, times].set(values, mode="drop")
        return tuple(changed)

    def take(self, tables: tuple[Any, ...], slots: Any, paths: Iterable[KeyPath] | None = None) -> Leaves:
        paths = list(self.space.leaves if paths is None else paths)
        columns = [self._columns[path] for path in paths if path in self._columns]
        first = min((each.start for each in columns), default=0)
        stop = max((each.stop for each in columns), default=0)
        times, envs = jnp.divmod(slots, self._envs)
        packed = tables[0].at[envs, times, first:stop].get(mode="promise_in_bounds")
        leaves = {}
        for path in paths:
            if path not in self._columns:
                leaves[path] = tables[1 + self._apart.index(path)].at[envs, times].get(mode="promise_in_bounds")
                continue
            words = packed[..., self._columns[path].start - first : self._columns[path].stop - first]
            dtype = self._dtypes[path]
            values = words != 0 if dtype == np.bool_ else jax.lax.bitcast_convert_type(words, dtype)
            leaves[path] = values.reshape(slots.shape + self.space.leaves[path].shape)
        return leaves

"""Transforms of the values of each leaf."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import (
    Array,
    DType,
    Host,
    KeyPath,
    always_fits,
    as_dtype,
    cast_exactly,
    describe_key,
    is_float,
    path_text,
    value_range,
)
from ..backends import backend_of, to_host
from ..spaces import LeafSpace, NumericSpace, Space
from ._base import Transform, needs_original_space
from ._following import leader_of, names_a_follower_alone
from ._layout import along_channels
from ._picture_pass import PicturePass
from ._routed import LeafTransform, box_like, numeric


def checked_cast(values: Array, dtype: DType) -> Array:
    backend = backend_of(values)
    source = as_dtype(values.dtype)
    if backend.name == "numpy":
        return cast_exactly(values, dtype)
    if not always_fits(source, dtype) and not (is_float(source) and is_float(dtype) and dtype.name != "float16"):
        cast_exactly(to_host(values), dtype)
    return backend.astype(values, dtype)


def affine(values: Array, scale: Host, shift: Host, dtype: DType) -> Array:
    """`values * scale + shift`, rounded to `dtype`. Out of an integer type's range is a ValueError."""
    backend = backend_of(values)
    source = as_dtype(values.dtype)
    wide = any(kind.itemsize > (4 if is_float(kind) else 2) for kind in (source, dtype))
    work = np.dtype(np.float64 if wide else np.float32)
    result = backend.astype(values, work) * backend.from_numpy(np.array(scale, work))
    if shift.any():
        result += backend.from_numpy(np.array(shift, work))
    return checked_cast(result if is_float(dtype) else backend.xp.round(result), dtype)


class Cast(LeafTransform):
    """Changes the dtype.

    Args:
        dtype: The new dtype. Floats are rounded to a float type, and no other value is ever changed.

    Raises:
        ValueError: When it is applied, if the dtype cannot hold a value.

    Examples:
        >>> ud.from_arrays({"x": np.ones(3)}).map(ui.Cast("float32"))[:]["x"].dtype
        dtype('float32')
    """

    def __init__(self, dtype: Any) -> None:
        self.dtype = as_dtype(dtype).name

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        try:
            return box_like(space, *numeric(space).compact_bounds, dtype=self.dtype)
        except ValueError:  # The bounds do not fit the type, though the values may.
            return box_like(numeric(space), None, None, dtype=self.dtype)

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return checked_cast(values, as_dtype(self.dtype))

    def _add_to_pass(self, one_pass: PicturePass, space: LeafSpace, path: KeyPath, draws: Host) -> bool:
        return self.dtype == "float32" and one_pass.to_float(np.ones(1), np.zeros(1))

    def invert_leaf(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        return checked_cast(values, space.dtype)

    def check_inverse_without_space(self) -> None:
        warnings.warn("the inverse of Cast keeps the dtype, unless inverse() is given the original space", stacklevel=2)


class Rescale(LeafTransform):
    """Maps one range of values onto another.

    `Rescale()` turns uint8 pictures into floats from 0 to 1, and `Rescale(0, 255, "uint8")` stores a bounded float in a
    byte.

    Args:
        low: What the lowest value becomes.
        high: What the highest value becomes.
        dtype: The dtype of the result, to which it is rounded.
        source: The lowest and the highest value. By default they are the bounds of the space.

    Raises:
        ValueError: When it is mapped, if no key has finite bounds and there is no `source`.

    Examples:
        >>> ud.from_arrays({"x": np.array([0.0, 5.0])}).map(ui.Rescale(-1, 1, source=(0, 10)))[:]["x"].tolist()
        [-1.0, 0.0]
    """

    def __init__(
        self, low: float = 0.0, high: float = 1.0, dtype: Any = "float32", source: tuple[Any, Any] | None = None
    ) -> None:
        self.low = low
        self.high = high
        self.dtype = as_dtype(dtype).name
        self.source = source
        lowest, highest = value_range(as_dtype(dtype))
        if not lowest <= low < high <= highest or not np.isfinite([low, high]).all():
            raise ValueError(f"low must be below high, and both must fit {self.dtype}; got {low}, {high}")

    def takes_leaf(self, space: LeafSpace, path: KeyPath) -> bool:
        """Not a counter or a flag, whose only bounds are those of its type."""
        if not isinstance(space, NumericSpace) or self.source:
            return isinstance(space, NumericSpace)
        low, high = space.compact_bounds
        is_open = space.dtype != np.uint8 and (high == value_range(space.dtype)[1]).any()
        return not is_open and bool(np.isfinite(low).all())

    def _check_unsuitable(self, leaves: dict[KeyPath, LeafSpace], is_named: bool) -> None:
        for path, leaf in leaves.items():
            if leaf.dtype.kind in "iu" and leaf.dtype.itemsize > 2:
                warnings.warn(
                    f"Rescale finds nothing with bounds, and so takes those of {leaf.dtype} for {describe_key(path)}; "
                    "pass source=(low, high)",
                    stacklevel=2,
                )

    def check_inverse_without_space(self) -> None:
        if not self.source or not is_float(as_dtype(self.dtype)):
            raise needs_original_space(self, "the range and type that the values had")

    def _line(self, space: NumericSpace) -> tuple[Host, Host]:
        """The scale and shift that map the source range onto the target range."""
        low, high = (np.asarray(bound, np.float64) for bound in self.source or space.compact_bounds)
        if self.source:
            low = along_channels(low, space)
            high = along_channels(high, space)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            raise ValueError("has no finite bounds; pass source=(low, high)")
        scale = (self.high - self.low) / np.where(high > low, high - low, 1)
        return scale, self.low - low * scale

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        self._line(numeric(space))
        low, high = (None, None) if self.source else (self.low, self.high)
        return box_like(space, low, high, dtype=self.dtype, units=None)

    def apply_to_leaf(self, values: Array, space: NumericSpace, path: KeyPath, draws: Host) -> Array:
        return affine(values, *self._line(space), as_dtype(self.dtype))

    def _add_to_pass(self, one_pass: PicturePass, space: NumericSpace, path: KeyPath, draws: Host) -> bool:
        return self.dtype == "float32" and one_pass.to_float(*self._line(space))

    def invert_leaf(self, values: Array, space: NumericSpace, path: KeyPath) -> Array:
        scale, shift = self._line(space)
        return affine(values, 1 / scale, -shift / scale, space.dtype)


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))


def _figure(entry: Mapping[str, Any], name: str) -> Host:
    """A step of a window that is padding in every row has no statistics, and gets those that change nothing."""
    figure = to_host(entry[name]).astype(float)
    counts = to_host(entry.get("count", 1))
    if counts.ndim and counts.shape == figure.shape[: counts.ndim]:
        figure[counts == 0] = {"mean": 0, "min": -1, "q01": -1}.get(name, 1)
    return figure


class Normalize(LeafTransform):
    """Normalises each key by its statistics. `inverse()` undoes it.

    A key such as `next_obs` that has no statistics of its own takes those of `obs`.

    Args:
        stats: The statistics of each key, as `Batch.stats` gives them.
        mode: "mean_std" gives mean 0 and deviation 1. "min_max" maps min and max to -1 and 1, and "quantile" does so
            with q01 and q99. Nothing is clipped.
        dtype: The dtype of the result.
        epsilon: A dimension whose spread is below this is only shifted, so a constant one becomes 0.

    Raises:
        ValueError: If the mode is unknown, or the statistics do not fit the shape of their key.

    Examples:
        >>> batch = ud.from_arrays({"x": np.array([0.0, 5.0, 10.0])})
        >>> batch.map(ui.Normalize(batch.stats(), "min_max"))[:]["x"].tolist()
        [-1.0, 0.0, 1.0]
    """

    _has_followers = True

    _FIELDS: Mapping[str, tuple[str, str]] = {
        "mean_std": ("mean", "std"),
        "min_max": ("min", "max"),
        "quantile": ("q01", "q99"),
    }

    def __init__(
        self, stats: Mapping[str, Any], mode: str = "mean_std", dtype: Any = "float32", epsilon: float = 1e-8
    ) -> None:
        if mode not in self._FIELDS or not is_float(as_dtype(dtype)):
            raise ValueError(f"the mode is one of {list(self._FIELDS)}, and the dtype a float; got {mode!r}, {dtype}")
        fields = self._FIELDS[mode]
        self.stats = {key: {name: _figure(entry, name) for name in fields} for key, entry in stats.items()}
        self.mode = mode
        self.dtype = as_dtype(dtype).name
        self.epsilon = epsilon
        self._lines: dict[KeyPath, tuple[object, tuple[Host, Host]]] = {}

    def _entry(self, path: KeyPath) -> Any:
        leader = leader_of(path) if self._has_followers else None
        return self.stats.get(path_text(path), None if leader is None else self.stats.get(path_text(leader)))

    def has_followers_in(self, space: Space) -> bool:
        return any(
            path_text(path) not in self.stats and self.takes_leaf(leaf, path) for path, leaf in space.leaves.items()
        )

    def sets_followers_apart(self) -> bool:
        return names_a_follower_alone(list(self.stats))

    def without_followers(self) -> Transform:
        alone = copy.copy(self)
        alone._has_followers = False  # noqa: SLF001
        return alone

    def _centre_and_spread(self, space: LeafSpace, path: KeyPath) -> tuple[Host, Host]:
        entry = self._entry(path)
        if entry is None:
            raise ValueError(f"has no statistics; there are some for {list(self.stats)}")
        fields = self._FIELDS.get(self.mode, ())
        if not fields or any(name not in entry for name in fields):
            raise ValueError(f"has no statistics for the mode {self.mode!r}; make a new Normalize for it")
        first, second = (np.asarray(to_host(entry[name]), float) for name in fields)
        # The settings are attributes, which may have been changed since the last call.
        settings = self.mode, self.epsilon, first.shape, first.tobytes(), second.tobytes()
        known = self._lines.get(path)
        if known is None or known[0] != settings:
            known = self._lines[path] = settings, self._work_out(first.copy(), second)
        centre, spread = known[1]
        return along_channels(centre, space), along_channels(spread, space)

    def _work_out(self, first: Host, second: Host) -> tuple[Host, Host]:
        centre, spread = (first, second) if self.mode == "mean_std" else ((first + second) / 2, (second - first) / 2)
        if not (np.isfinite(centre).all() and np.isfinite(spread).all()):
            raise ValueError("has statistics that are not finite")
        return np.asarray(centre), np.where(spread < self.epsilon, 1, spread)

    def takes_leaf(self, space: LeafSpace, path: KeyPath) -> bool:
        entry = self._entry(path)
        if entry is None or path_text(path) in self.stats:
            return entry is not None
        return isinstance(space, NumericSpace) and all(
            _broadcasts(along_channels(np.asarray(figure), space).shape, space.shape) for figure in entry.values()
        )

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        shape = self._centre_and_spread(space, path)[0].shape
        if not _broadcasts(shape, space.shape):
            raise ValueError(f"has the shape {space.shape}, which statistics of shape {shape} do not fit")
        return box_like(numeric(space), None, None, dtype=self.dtype, units=None)

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        centre, spread = self._centre_and_spread(space, path)
        backend = backend_of(values)
        # The centre comes off first, and in the source's own precision, which keeps a small spread on a large mean.
        work = np.dtype(np.float64 if as_dtype(values.dtype).itemsize > 4 or self.dtype == "float64" else np.float32)
        centred = backend.astype(values, work) - backend.from_numpy(np.array(centre, work))
        return backend.astype(centred / backend.from_numpy(np.array(spread, work)), self.dtype)

    def _add_to_pass(self, one_pass: PicturePass, space: LeafSpace, path: KeyPath, draws: Host) -> bool:
        centre, spread = self._centre_and_spread(space, path)
        return self.dtype == "float32" and one_pass.to_float(1 / spread, -centre / spread)

    def invert_leaf(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        centre, spread = self._centre_and_spread(space, path)
        return affine(values, spread, centre, space.dtype)

"""Spaces of numbers with a fixed shape."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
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
    is_numeric,
    value_range,
)
from ..backends import backend_of, to_host
from ._base import LeafSpace, as_shape


def _compact(bound: Host) -> Host:
    """A broadcast bound without its repeats, so that a large space costs no memory."""
    bound = bound[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in bound.strides)]
    return np.asarray(bound.flat[0]) if bound.size and (bound == bound.flat[0]).all() else bound


def _bound_to_json(bound: Host) -> Any:
    if bound.size == 0:
        return None
    bound = _compact(bound)
    if bound.dtype.kind in "biu":
        return bound.tolist()
    numbers = bound.real.astype(np.float64)
    result = numbers.astype(object)
    result[np.isposinf(numbers)] = "inf"  # JSON has no infinity.
    result[np.isneginf(numbers)] = "-inf"
    return result.tolist()


class NumericSpace(LeafSpace):
    """Numbers between `low` and `high`, inclusive. Both have the space's shape and dtype."""

    def __init__(self, low: Any, high: Any, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape = shape
        self.dtype = as_dtype(dtype)
        if not is_numeric(self.dtype):
            raise ValueError(f"{type(self).__name__} holds numbers, not {self.dtype}")
        lowest, highest = value_range(self.dtype)
        self._low = self._as_bound(low, lowest)
        self._high = self._as_bound(high, highest)
        if not (self._low <= self._high).all():
            raise ValueError(f"low must not exceed high, got {self._low} and {self._high}")

    def _as_bound(self, bound: Any, unbounded: Any) -> Host:
        if bound is None and 0 not in self.shape:
            return np.array(unbounded, self.dtype)
        values = np.asarray(unbounded, self.dtype) if bound is None else to_host(bound)
        if values.dtype.kind == "f" and values.size and np.isinf(values).all():
            values = np.asarray(unbounded if is_integral(self.dtype) else values, self.dtype)
        try:
            return _compact(np.broadcast_to(cast_exactly(values, self.dtype), self.shape)).copy()
        except ValueError as error:
            raise ValueError(f"the bound {bound!r} does not suit {self.dtype} of shape {self.shape}: {error}") from None

    @property
    def low(self) -> Host:
        """The lower bound of each entry, in the shape of a row."""
        return np.broadcast_to(self._low, self.shape)

    @property
    def high(self) -> Host:
        """The upper bound of each entry, in the shape of a row."""
        return np.broadcast_to(self._high, self.shape)

    @property
    def compact_bounds(self) -> tuple[Host, Host]:
        """`low` and `high` without their repeats: the smallest arrays that broadcast to them."""
        return self._low, self._high

    def check_rows(self, value: Any, leading: tuple[int, ...]) -> Array:
        backend = backend_of(value)
        if backend.name != "numpy":  # It may be on a device, and leaves that only if its values must be looked at.
            dtype = backend.dtype(self.dtype)
            if value.dtype == dtype:
                self._check_shape(value.shape, leading)
                return value
            if not backend.is_on_host(value) and always_fits(as_dtype(value.dtype), as_dtype(dtype)):
                self._check_shape(value.shape, leading)
                return backend.astype(value, self.dtype)
        try:
            array = to_host(value)
        except ValueError:
            raise ValueError(f"has rows of unequal shapes, expected {leading + self.shape}") from None
        if array.size == 0 and leading == (0,):
            return self.blank_rows(0)
        array = cast_exactly(array, self.dtype)
        self._check_shape(array.shape, leading)
        return array

    def is_within_bounds(self, value: Array) -> bool:
        value = to_host(value)
        return bool(((value >= self._low) & (value <= self._high)).all())

    def random_row(self, rng: np.random.Generator) -> Host:
        if is_integral(self.dtype):
            return np.asarray(rng.integers(self._low, self._high, self.shape, self.dtype, endpoint=True))
        low = self.low.real.astype(np.float64)
        high = self.high.real.astype(np.float64)
        fraction = rng.random(self.shape)
        tail = rng.exponential(size=self.shape)
        with np.errstate(invalid="ignore"):
            values = np.select(
                [np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)],
                [low * (1 - fraction) + high * fraction, low + tail, high - tail],
                rng.standard_normal(self.shape),
            )
        return np.asarray(np.clip(values, low, high)).astype(self.dtype)

    def blank_rows(self, count: int) -> Host:
        return np.zeros((count, *self.shape), self.dtype)

    def flat_size(self, path: KeyPath) -> int:
        return math.prod(self.shape)

    def flatten_leaf(self, value: Array, dtype: DType, path: KeyPath) -> Array:
        backend = backend_of(value)
        value = to_host(value) if backend.name == "numpy" else value
        leading = tuple(value.shape[: max(0, value.ndim - len(self.shape))])
        try:
            self._check_shape(value.shape, leading)
            target = as_dtype(backend.dtype(dtype))
            if not (is_float(self.dtype) and is_float(target)) and not always_fits(self.dtype, target):
                cast_exactly(to_host(value), target)
        except ValueError as error:
            raise ValueError(f"{describe_key(path)} {error}") from None
        return backend.astype(value, dtype).reshape((*leading, math.prod(self.shape)))

    def flat_space_with(self, others: Iterable[Any], dtype: DType) -> "BoxSpace":
        leaves = [self, *others]
        lowest, highest = value_range(dtype)
        low = np.concatenate([_flat_bound(leaf.low, dtype, lowest) for leaf in leaves])
        high = np.concatenate([_flat_bound(leaf.high, dtype, highest) for leaf in leaves])
        return BoxSpace(low, high, dtype=dtype)


def _flat_bound(bound: Host, dtype: DType, unbounded: Any) -> Host:
    """A bound that an integer type cannot hold gives way to that type's own, since the values may still fit."""
    if not is_integral(dtype):
        with np.errstate(over="ignore"):
            return bound.ravel().astype(dtype)
    try:
        return cast_exactly(bound.ravel(), dtype)
    except ValueError:
        return np.full(bound.size, unbounded, dtype)


def is_integral(dtype: DType) -> bool:
    return dtype.kind in "biu"


class BoxSpace(NumericSpace, tag="box"):
    """An array of numbers within bounds.

    Args:
        low: The lower bound, which broadcasts to the shape. None is the lowest value of the dtype.
        high: The upper bound, likewise.
        shape: The shape of one row. By default it is that of the bounds.
        dtype: The dtype, by name or from any framework.
        kind: What the array is, if the source declares that, such as "rgb", "depth" or "quaternion".
        names: The names of the entries of its last axis.
        units: The unit of its values, such as "mm".
        slices: The start and the stop of each named part of its last axis, such as "left_arm".

    Raises:
        ValueError: If the bounds do not suit the shape or the dtype, or `low` exceeds `high`.

    Examples:
        >>> ui.BoxSpace(-1, 1, (2,)).contains(np.float32([0.5, 2]))
        False
    """

    slices: dict[str, tuple[int, int]] | None = None

    def __init__(
        self,
        low: Any = None,
        high: Any = None,
        shape: int | Iterable[int] | None = None,
        dtype: Any = "float32",
        *,
        kind: str | None = None,
        names: Sequence[str] | None = None,
        units: str | None = None,
        slices: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        if shape is None:
            shape = np.broadcast_shapes(np.shape(low), np.shape(high))
        super().__init__(low, high, as_shape(shape), dtype)
        self.kind = kind
        self.units = units
        self.names = None if names is None else tuple(names)
        if self.names is not None and len(self.names) != (self.shape[-1] if self.shape else 1):
            raise ValueError(f"{len(self.names)} names do not fit the last axis of shape {self.shape}")
        if slices:
            self.slices = {name: self._checked_slice(name, *ends) for name, ends in slices.items()}

    def _checked_slice(self, name: str, start: int, stop: int) -> tuple[int, int]:
        if not (self.shape and 0 <= operator.index(start) < operator.index(stop) <= self.shape[-1]):
            raise ValueError(f"the slice {name!r}, {start}:{stop}, does not fit the last axis of shape {self.shape}")
        return int(start), int(stop)

    def declared_fields(self) -> dict[str, Any]:
        """Those of `kind`, `names`, `units` and `slices` that are set, as arguments for another BoxSpace."""
        declared: dict[str, Any] = {"kind": self.kind, "names": self.names and list(self.names), "units": self.units}
        declared["slices"] = self.slices and {name: list(ends) for name, ends in self.slices.items()}
        return {name: value for name, value in declared.items() if value}

    def declaring(self, **declared: Any) -> "BoxSpace":
        """This space with another `kind`, `names`, `units` or `slices`."""
        return BoxSpace(self._low, self._high, self.shape, self.dtype, **self.declared_fields() | declared)

    def _fields(self) -> dict[str, Any]:
        bounds = {"low": _bound_to_json(self.low), "high": _bound_to_json(self.high)}
        return {**bounds, "shape": list(self.shape), "dtype": self.dtype.name, **self.declared_fields()}

    @classmethod
    def from_json_fields(cls, fields: dict[str, Any]) -> "BoxSpace":
        dtype = as_dtype(fields["dtype"])
        for side in ("low", "high"):
            if fields[side] is not None:
                fields[side] = np.array(fields[side], object).astype(dtype if is_integral(dtype) else np.float64)
        return cls(**fields)

    def stacked(self, leading: tuple[int, ...]) -> "BoxSpace":
        declared = self.declared_fields()
        if leading and not self.shape:
            declared.pop("names", None)
        return BoxSpace(self._low, self._high, leading + self.shape, self.dtype, **declared)

    def union(self, other: LeafSpace) -> LeafSpace:
        if not isinstance(other, BoxSpace) or (self.shape, self.dtype) != (other.shape, other.dtype):
            raise ValueError(f"{self} against {other}")
        ours = self.declared_fields()
        theirs = other.declared_fields()
        if ours.get("slices") != theirs.get("slices"):  # They are only other words for positions.
            ours["slices"] = theirs["slices"] = None
        for field in ours.keys() & theirs.keys():
            if ours[field] != theirs[field]:
                raise ValueError(f"its declared {field}, {ours[field]!r} against {theirs[field]!r}")
        their_low, their_high = other.compact_bounds
        low = np.minimum(self._low, their_low)
        high = np.maximum(self._high, their_high)
        return BoxSpace(low, high, self.shape, self.dtype, **{**theirs, **ours})

    def __repr__(self) -> str:
        low, high = (bound if bound.ndim == 0 else "..." for bound in (self._low, self._high))
        declared = "".join(f", {name}={value!r}" for name, value in self.declared_fields().items())
        return f"BoxSpace({low}, {high}, {self.shape}, {self.dtype.name!r}{declared})"


class MultiDiscreteSpace(NumericSpace, tag="multi_discrete"):
    """An array of integers, each of which is a choice out of several values.

    Args:
        nvec: The number of values of each entry.
        start: The lowest value of each entry.
        dtype: An integer dtype.

    Raises:
        ValueError: If a number of values is below 1.

    Examples:
        >>> ui.MultiDiscreteSpace([2, 5]).high.tolist()
        [1, 4]
    """

    def __init__(self, nvec: Any, start: Any = 0, dtype: Any = "int64") -> None:
        self.nvec = cast_exactly(np.array(nvec), np.dtype(np.int64))
        if (self.nvec < 1).any() or as_dtype(dtype).kind not in "iu":
            raise ValueError(f"a discrete space needs counts of 1 or more and an integer dtype, got {nvec}, {dtype}")
        super().__init__(start, np.asarray(start) + (self.nvec - 1), self.nvec.shape, dtype)
        self.start = self.low

    def _fields(self) -> dict[str, Any]:
        return {"nvec": self.nvec.tolist(), "start": _bound_to_json(self.low), "dtype": self.dtype.name}

    def stacked(self, leading: tuple[int, ...]) -> LeafSpace:
        return MultiDiscreteSpace(np.broadcast_to(self.nvec, leading + self.shape), self._low, self.dtype)

    def __repr__(self) -> str:
        return f"MultiDiscreteSpace({self.nvec.tolist()}, {_bound_to_json(self.low)}, {self.dtype.name!r})"


class DiscreteSpace(NumericSpace, tag="discrete"):
    """One integer out of several, such as a choice of action.

    Args:
        n: The number of values.
        start: The lowest value.
        dtype: An integer dtype.

    Raises:
        ValueError: If `n` is below 1.

    Examples:
        >>> ui.DiscreteSpace(4).contains(4)
        False
    """

    def __init__(self, n: int, start: int = 0, dtype: Any = "int64") -> None:
        self.n = operator.index(n)
        self.start = operator.index(start)
        if self.n < 1 or as_dtype(dtype).kind not in "iu":
            raise ValueError(f"a discrete space needs n of 1 or more and an integer dtype, got {n}, {dtype}")
        super().__init__(self.start, self.start + self.n - 1, (), dtype)

    def _fields(self) -> dict[str, Any]:
        return {"n": self.n, "start": self.start, "dtype": self.dtype.name}

    def stacked(self, leading: tuple[int, ...]) -> LeafSpace:
        return MultiDiscreteSpace(np.full(leading, self.n), self.start, self.dtype) if leading else self

    def __repr__(self) -> str:
        return f"DiscreteSpace({self.n}, {self.start}, {self.dtype.name!r})"


class MultiBinarySpace(NumericSpace, tag="multi_binary"):
    """An array of zeros and ones.

    Args:
        shape: The shape of one row, or its length.
        dtype: An integer or boolean dtype.

    Examples:
        >>> ui.MultiBinarySpace(3).contains(np.int8([0, 1, 1]))
        True
    """

    def __init__(self, shape: int | Iterable[int], dtype: Any = "int8") -> None:
        if not is_integral(as_dtype(dtype)):
            raise ValueError(f"a binary space needs an integer or boolean dtype, got {dtype}")
        super().__init__(0, 1, as_shape(shape), dtype)

    def _fields(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "dtype": self.dtype.name}

    def stacked(self, leading: tuple[int, ...]) -> LeafSpace:
        return MultiBinarySpace(leading + self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"MultiBinarySpace({self.shape}, {self.dtype.name!r})"

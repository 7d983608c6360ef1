"""What all spaces share."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, DType, Host, KeyPath, Leaves, Tree, as_dtype, describe_key
from ..backends import backend_of

_BY_TAG: dict[str, type["Space"]] = {}


def as_shape(shape: int | Iterable[int]) -> tuple[int, ...]:
    """A size or several as a tuple of ints."""
    result = tuple(map(operator.index, shape)) if isinstance(shape, Iterable) else (operator.index(shape),)
    if any(size < 0 for size in result):
        raise ValueError(f"a shape cannot be negative: {result}")
    return result


class Space(ABC):
    """Describes one row: its keys, and the shape, dtype and bounds of each. Treat a space as immutable.

    Examples:
        >>> space = ud.open_dataset("demo").space
        >>> ui.Space.from_json(space.to_json()) == space
        True
    """

    type_name: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        if tag is not None:
            cls.type_name = tag
            _BY_TAG[tag] = cls

    def contains(self, value: Tree) -> bool:
        """Whether `value`, in any framework, is one row of this space."""
        try:
            return all(self.leaves[path].is_within_bounds(leaf) for path, leaf in self.coerce(value, ()).items())
        except (ValueError, TypeError):
            return False

    def __contains__(self, value: Tree) -> bool:
        return self.contains(value)

    def sample(self, rng: np.random.Generator | int | None = None) -> Tree:
        """A random row in numpy, from a generator or a seed."""
        rng = np.random.default_rng(rng)
        return self.assemble({path: leaf.random_row(rng)[()] for path, leaf in self.leaves.items()})

    def batched(self, *shape: int) -> "Space":
        """The space of rows stacked on leading axes of this shape."""
        return self.with_leaves({path: leaf.stacked(as_shape(shape)) for path, leaf in self.leaves.items()})

    @property
    def flat_space(self) -> Any:
        """The BoxSpace of the vectors that `flatten` gives."""
        return self.flat_space_in(None)

    def flatten(self, value: Tree, dtype: Any = None) -> Array:
        """Joins the leaves of a row, or of a batch of rows, into vectors in the same framework.

        Leaves come in the space's order; discrete ones keep their values and are not one-hot. The default dtype is
        numpy's promotion of the leaves' dtypes. An integer that it cannot hold is a ValueError.
        """
        target = self.flat_dtype if dtype is None else as_dtype(dtype)
        parts = [self.leaves[path].flatten_leaf(leaf, target, path) for path, leaf in self.split(value).items()]
        backend = next((backend_of(part) for part in parts if not isinstance(part, np.ndarray)), backend_of(parts[0]))
        return backend.concatenate(backend.convert(tuple(parts)), -1)

    def unflatten(self, flat: Array) -> Tree:
        """The inverse of `flatten`, over any leading axes."""
        size = sum(leaf.flat_size(path) for path, leaf in self.leaves.items())
        if tuple(flat.shape[-1:]) != (size,):
            raise ValueError(f"expected vectors of {size} values, got shape {tuple(flat.shape)}")
        backend = backend_of(flat)
        leaves = {}
        start = 0
        for path, leaf in self.leaves.items():
            stop = start + leaf.flat_size(path)
            leaves[path] = backend.astype(flat[..., start:stop].reshape((*flat.shape[:-1], *leaf.shape)), leaf.dtype)
            start = stop
        return self.assemble(leaves)

    def to_json(self) -> dict[str, Any]:
        """Plain data that `json.dumps` writes as standard JSON, and that `Space.from_json` reads."""
        return {"type": self.type_name, **self._fields()}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Space":
        """The space that `to_json` described."""
        try:
            fields = dict(data)
            return _BY_TAG[fields.pop("type")].from_json_fields(fields)
        except (KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise ValueError(f"not a description of a space: {type(error).__name__}: {error}") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(frozenset((path, leaf.shape, leaf.dtype) for path, leaf in self.leaves.items()))

    @abstractmethod
    def _fields(self) -> dict[str, Any]:
        """What `to_json` says besides the type."""

    @classmethod
    def from_json_fields(cls, fields: dict[str, Any]) -> "Space":
        """The space of this class whose `to_json` has these fields besides the type."""
        return cls(**fields)

    @functools.cached_property
    def leaves(self) -> dict[KeyPath, "LeafSpace"]:
        """The space of each array in a row, by its path: a tuple of names. Do not change the dict."""
        return self._find_leaves()

    @abstractmethod
    def _find_leaves(self) -> dict[KeyPath, "LeafSpace"]: ...

    @abstractmethod
    def assemble(self, leaves: Leaves, prefix: KeyPath = ()) -> Tree:
        """Nests a dict of path to array into a row: the inverse of `split`. `prefix` is this space's own path."""

    @abstractmethod
    def split(self, value: Tree, prefix: KeyPath = ()) -> Leaves:
        """The arrays of a row, or of stacked rows, by path. Missing or extra keys are a ValueError."""

    @abstractmethod
    def with_leaves(self, leaves: Mapping[KeyPath, "Space"], prefix: KeyPath = ()) -> "Space":
        """This structure with only the given leaves, which take the given spaces."""

    def with_only(self, paths: Collection[KeyPath]) -> "Space":
        """This structure with only the leaves at `paths`."""
        return self.with_leaves({path: self.leaves[path] for path in paths})

    def coerce(self, value: Tree, leading: tuple[int, ...] | None) -> Leaves:
        """The leaves of `value` in this space's dtypes, or a ValueError that names the key.

        `leading` is the shape of the batch axes; None stands for one axis, whose length all leaves must share.
        """
        leaves = self.split(value)
        for path, leaf in leaves.items():
            try:
                if leading is None:
                    leading = (len(leaf),)
                leaves[path] = self.leaves[path].check_rows(leaf, leading)
            except (ValueError, TypeError) as error:
                cause = "is a single value, not rows stacked on axis 0" if leading is None else error
                raise ValueError(f"{describe_key(path)} {cause}") from None
        return leaves

    @functools.cached_property
    def flat_dtype(self) -> DType:
        """The dtype that `flatten` gives by default: numpy's promotion of the leaves' dtypes."""
        if not self.leaves:
            raise ValueError("a space with no keys cannot be flattened")
        for path, leaf in self.leaves.items():
            leaf.flat_size(path)
        dtypes = {leaf.dtype for leaf in self.leaves.values()}
        try:
            return np.result_type(*dtypes)
        except TypeError:  # bfloat16 promotes with few other types.
            return np.result_type(*(np.promote_types(dtype, np.float32) for dtype in dtypes))

    def flat_space_in(self, dtype: Any) -> "LeafSpace":
        """The BoxSpace of the vectors that `flatten` gives for this `dtype`. None stands for `flat_dtype`."""
        default = self.flat_dtype  # This refuses the spaces that have no flat form.
        first, *others = self.leaves.values()
        return first.flat_space_with(others, default if dtype is None else as_dtype(dtype))


class LeafSpace(Space):
    """A space whose rows are one array each, of `shape` and `dtype`."""

    shape: tuple[int, ...]
    dtype: DType

    @property
    def row_bytes(self) -> int:
        """The size of a row in memory. Text and other objects count as one pointer each."""
        return math.prod(self.shape) * self.dtype.itemsize

    def summary(self) -> str:
        """A few words for a table of keys."""
        kind = self.type_name if self.dtype.hasobject else self.dtype.name
        notes = [getattr(self, name, None) for name in ("kind", "units")]
        return " ".join(filter(None, [kind, str(list(self.shape)) if self.shape else None, *notes]))

    def _find_leaves(self) -> dict[KeyPath, "LeafSpace"]:
        return {(): self}

    def assemble(self, leaves: Leaves, prefix: KeyPath = ()) -> Tree:
        return leaves[prefix]

    def split(self, value: Tree, prefix: KeyPath = ()) -> Leaves:
        return {prefix: value}

    def with_leaves(self, leaves: Mapping[KeyPath, Space], prefix: KeyPath = ()) -> Space:
        return leaves[prefix]

    def _check_shape(self, shape: Iterable[int], leading: tuple[int, ...]) -> None:
        if tuple(shape) != leading + self.shape:
            raise ValueError(f"has shape {tuple(shape)}, expected {leading + self.shape}")

    @abstractmethod
    def check_rows(self, value: Any, leading: tuple[int, ...]) -> Array:
        """`value` as an array of this dtype with these leading axes, or a ValueError to follow the key's name."""

    def is_within_bounds(self, value: Array) -> bool:
        """Whether a checked row is within the bounds."""
        return True

    @abstractmethod
    def random_row(self, rng: np.random.Generator) -> Host:
        """A row for `sample`, as an array even if it has no axes."""

    @abstractmethod
    def blank_rows(self, count: int) -> Host:
        """Rows of padding: zeros, empty text or empty arrays."""

    @abstractmethod
    def stacked(self, leading: tuple[int, ...]) -> "LeafSpace":
        """The space of rows stacked on leading axes of this shape."""

    def union(self, other: "LeafSpace") -> "LeafSpace":
        """A space for the rows of both. Raises a ValueError if they do not mean the same."""
        if self != other:
            raise ValueError(f"{self} against {other}")
        return self

    def flat_size(self, path: KeyPath) -> int:
        """How many numbers a row adds to a flat vector. `path` names the leaf in errors."""
        raise self._no_flat_form(path)

    def flatten_leaf(self, value: Array, dtype: DType, path: KeyPath) -> Array:
        """This leaf's part of the vectors that `flatten` gives."""
        raise self._no_flat_form(path)

    def flat_space_with(self, others: Iterable["LeafSpace"], dtype: DType) -> "LeafSpace":
        """The space of vectors that hold a row of this leaf and then a row of each of the others."""
        raise self._no_flat_form(())

    def _no_flat_form(self, path: KeyPath) -> ValueError:
        return ValueError(f"{describe_key(path)} is {self}, which has no flat form; exclude it first")

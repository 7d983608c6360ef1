"""The interface that every compute backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Host, Leaves, Tree, as_dtype, describe_key, map_tree, object_array
from ._foreign import foreign_to_numpy


class BatchShare(NamedTuple):
    """A process has the `rank`-th of `world_size` parts of a batch, and cuts that part into `shards` pieces."""

    rank: int
    world_size: int
    shards: int
    spans_processes: bool


class Fetch(NamedTuple):
    """An array on its way to the host. `wait` gives it, at once if it `has_arrived`."""

    has_arrived: Callable[[], bool]
    wait: Callable[[], Host]


class ComputeBackend(ABC):
    """One framework on one device. `get_backend` gives the built-in ones.

    A backend of your own needs `name`, `owns`, `from_numpy` and `to_numpy`. The other methods then work through
    numpy until you override them.

    Examples:
        >>> backend = ui.get_backend("torch")
        >>> backend.to_numpy(backend.zeros((2,), "int64")).tolist()
        [0, 0]
    """

    name: str
    device: Any = None

    @abstractmethod
    def owns(self, array: Any) -> bool:
        """Whether `array` is an array of this framework, on any device."""

    @abstractmethod
    def from_numpy(self, array: Host) -> Array:
        """The same values on this device. Memory may be shared, so do not write to `array` afterwards."""

    @abstractmethod
    def to_numpy(self, array: Array) -> Host:
        """The same values and dtype on the host. Memory may be shared, and may be read-only."""

    @property
    def xp(self) -> Any:
        """The framework's array-API namespace. The built-in backends take it from xbarray, on first use."""
        raise NotImplementedError(f"the {self.name} backend has no array namespace")

    def dtype(self, dtype: Any) -> Any:
        """This framework's dtype for a name, or for a dtype of any framework."""
        return as_dtype(dtype)

    def convert(self, tree: Tree) -> Tree:
        """Hands a tree of arrays of any framework over to this one. Text stays as it is."""
        return map_tree(self.adopt_array, tree)

    def gather(self, tree: Tree, rows: Array) -> Tree:
        """New arrays that hold `rows` of each leaf. The rows must be in range: they are not checked."""
        return map_tree(lambda array: self.take_rows(array, rows), tree)

    def scatter(self, tree: Tree, rows: Array, values: Tree) -> Tree:
        """Sets `rows` of each leaf, in place where possible. Use the tree returned, not the one passed in."""
        return map_tree(lambda array, new: self.put_rows(array, rows, self.adopt_to_put(new)), tree, values)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """A zero-filled array on this device."""
        return self.from_numpy(np.zeros(shape, as_dtype(dtype)))

    def concatenate(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        """Joins arrays of this backend."""
        return self.from_numpy(np.concatenate([self.to_numpy(array) for array in arrays], axis))

    def astype(self, array: Array, dtype: Any) -> Array:
        """Casts as the framework does, with no check for loss."""
        return self.from_numpy(self.to_numpy(array).astype(as_dtype(dtype)))

    def take_rows(self, array: Array, rows: Array) -> Array:
        """`gather` for one array: a new array of its `rows`, which must be in range."""
        return self.from_numpy(self.to_numpy(array)[rows])

    def put_rows(self, array: Array, rows: Array, values: Array) -> Array:
        """`scatter` for one array, with `values` that `adopt_to_put` gave. Use the array returned."""
        result = self.to_numpy(array).copy()
        result[rows] = self.to_numpy(values)
        return self.from_numpy(result)

    def _move(self, array: Array) -> Array:
        """Brings one of this framework's arrays to this device."""
        return array

    def is_on_host(self, array: Array) -> bool:
        """Whether `to_numpy` costs nothing."""
        return True

    def adopt_array(self, value: Any) -> Any:
        """`convert` for one leaf. What is no array stays as it is."""
        if isinstance(value, np.ndarray):
            if not value.dtype.hasobject:
                return self.from_numpy(value)
            if value.size and not isinstance(value.flat[0], str):  # Rows of varying length.
                return object_array(map(self.adopt_array, value.flat)).reshape(value.shape)
            return value
        if self.owns(value):
            return self._move(value)
        if isinstance(value, np.generic) and not isinstance(value, str | bytes):
            return self.from_numpy(np.asarray(value))
        array = foreign_to_numpy(value)
        return value if array is None else self.from_numpy(np.require(array, requirements="W"))

    def adopt_to_put(self, value: Any) -> Any:
        """`adopt_array` for `put_rows`. The caller may change `value` after that call, even if the device lags."""
        return self.adopt_array(value)

    def start_fetch(self, array: Array) -> Fetch:
        """`to_numpy` in two halves, for an array that will not change. The first half does not wait for the device."""
        return Fetch(lambda: self.is_on_host(array), lambda: self.to_numpy(array))

    def hand_over(self, leaves: Leaves) -> Leaves:
        """`convert` for the result of a read, with errors that name the key."""
        result = {}
        for path, value in leaves.items():
            try:
                result[path] = self.adopt_array(value)
            except ValueError as error:
                raise ValueError(f"{describe_key(path)}: {error}") from None
        return result

    def send_ahead(self, leaves: Leaves, pin: bool) -> Leaves:
        """`hand_over` in a Loader's thread, while the device is busy with earlier batches."""
        return self.hand_over(leaves)

    def receive_sent(self, leaves: Leaves) -> None:  # noqa: B027
        """Called with the result of `send_ahead`, in the thread that will use it."""

    def worker_environment(self) -> dict[str, str]:
        """The variables that give another process this thread's framework settings."""
        return {}

    def capture_settings(self) -> Callable[[], AbstractContextManager[Any]]:
        """Returns a context manager that gives another thread this thread's framework settings."""
        return nullcontext

    @property
    def unsharded(self) -> "ComputeBackend":
        """The backend in which views compute. It is this one, unless this one splits its arrays over devices."""
        return self

    def share_of_batch(self) -> BatchShare | None:
        """Which part of each batch this process holds, if the backend splits batches over devices."""
        return None

    @property
    def device_name(self) -> str | None:
        """What `get_backend` takes for this device, in any process."""
        return None if self.device is None else str(self.device)

    def __repr__(self) -> str:
        return self.name if self.device is None else f"{self.name}[{self.device}]"

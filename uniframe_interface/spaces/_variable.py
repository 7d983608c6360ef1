"""Spaces whose rows vary in size. A batch of them is a numpy object array in every backend."""

import math
import string
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import Array, Host, object_array
from ..backends import to_host
from ._base import LeafSpace, Space, as_shape
from ._numeric import NumericSpace


def _items(value: Any, shape: tuple[int, ...]) -> list[Any]:
    """The entries of an array or nested list along its first axes, whatever the entries are."""
    if not shape:
        return [value[()] if isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind in "OUT" else value]
    if isinstance(value, str | bytes) or not hasattr(value, "__len__") or len(value) != shape[0]:
        raise ValueError(f"needs {shape[0]} entries along its axis, got {value!r:.60}")
    if len(shape) == 1:
        return list(value)
    return [item for entry in value for item in _items(entry, shape[1:])]


class VariableSpace(LeafSpace):
    """A space of Python objects. `shape` is that of the object array, and () unless rows were stacked."""

    dtype = np.dtype(object)

    def __init__(self, shape: int | Iterable[int] = ()) -> None:
        self.shape = as_shape(shape)

    @abstractmethod
    def _check_item(self, item: Any) -> Any: ...

    @abstractmethod
    def _draw_item(self, rng: np.random.Generator) -> Any: ...

    @abstractmethod
    def _blank_item(self) -> Any: ...

    def check_rows(self, value: Any, leading: tuple[int, ...]) -> Array:
        shape = leading + self.shape
        return object_array(map(self._check_item, _items(value, shape))).reshape(shape)

    def random_row(self, rng: np.random.Generator) -> Host:
        return object_array(self._draw_item(rng) for _ in range(math.prod(self.shape))).reshape(self.shape)

    def blank_rows(self, count: int) -> Host:
        shape = (count, *self.shape)
        return object_array(self._blank_item() for _ in range(math.prod(shape))).reshape(shape)

    def _fields(self) -> dict[str, Any]:
        return {"shape": list(self.shape)}

    def stacked(self, leading: tuple[int, ...]) -> LeafSpace:
        return type(self)(shape=leading + self.shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({f'shape={self.shape}' if self.shape else ''})"


class TextSpace(VariableSpace, tag="text"):
    """A `str` of any length.

    Args:
        shape: The shape of the array of texts that one row is. By default a row is a single text.

    Examples:
        >>> ui.TextSpace().contains("fold the towel")
        True
    """

    def _check_item(self, item: Any) -> str:
        if not isinstance(item, str):
            raise ValueError(f"holds {item!r:.60}, which is not text")
        return str(item)

    def _draw_item(self, rng: np.random.Generator) -> str:
        return "".join(rng.choice(list(string.ascii_lowercase), rng.integers(1, 9)))

    def _blank_item(self) -> str:
        return ""


class RaggedSpace(VariableSpace, tag="ragged"):
    """An array whose first axis varies in length, such as a point cloud or a sequence of tokens.

    Args:
        element: The space of one entry along that axis.
        shape: The shape of the array of such arrays that one row is. By default a row is a single one.

    Examples:
        >>> ui.RaggedSpace(ui.BoxSpace(shape=(3,))).contains(np.zeros((250, 3), np.float32))
        True
    """

    def __init__(self, element: Space, shape: int | Iterable[int] = ()) -> None:
        if not isinstance(element, NumericSpace):
            raise TypeError(f"the element of a RaggedSpace is a space of numbers, not {element!r}")
        super().__init__(shape)
        self.element = element

    def _check_item(self, item: Any) -> Host:
        if np.ndim(item) == 0:
            raise ValueError(f"holds {item!r:.60}, which is not an array of elements")
        return np.array(to_host(self.element.check_rows(item, (len(item),))), self.element.dtype)

    def is_within_bounds(self, value: Array) -> bool:
        return all(map(self.element.is_within_bounds, value.flat))

    def _draw_item(self, rng: np.random.Generator) -> Host:
        return self.element.stacked((int(rng.integers(0, 9)),)).random_row(rng)

    def _blank_item(self) -> Host:
        return self.element.blank_rows(0)

    def _fields(self) -> dict[str, Any]:
        return {"element": self.element.to_json(), **super()._fields()}

    @classmethod
    def from_json_fields(cls, fields: dict[str, Any]) -> Space:
        return cls(Space.from_json(fields["element"]), fields["shape"])

    def stacked(self, leading: tuple[int, ...]) -> LeafSpace:
        return RaggedSpace(self.element, leading + self.shape)

    def union(self, other: LeafSpace) -> LeafSpace:
        if isinstance(other, RaggedSpace) and other.shape == self.shape:
            return RaggedSpace(self.element.union(other.element), self.shape)
        return super().union(other)

    def __repr__(self) -> str:
        return f"RaggedSpace({self.element!r}{f', shape={self.shape}' if self.shape else ''})"


class ObjectSpace(VariableSpace, tag="object"):
    """Any Python object. Only the object storage can keep one.

    Args:
        shape: The shape of the array of objects that one row is. By default a row is a single object.

    Examples:
        >>> ui.ObjectSpace().contains({"any", "thing"})
        True
    """

    def _check_item(self, item: Any) -> Any:
        return item

    def _draw_item(self, rng: np.random.Generator) -> Any:
        return {"number": int(rng.integers(100))}

    def _blank_item(self) -> None:
        return None

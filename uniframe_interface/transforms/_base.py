"""The interface that every transform implements."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._trees import Array, KeyPath, Tree, describe_key
from ..backends._lookup import framework_of, to_host
from ..spaces import BoxSpace, Space
from ..spaces._base import LeafSpace
from ..spaces._numeric import NumericSpace

_BY_NAME: dict[str, type["Transform"]] = {}


def _to_plain(value: Any) -> Any:
    if isinstance(value, Transform | Space):
        return {"transform" if isinstance(value, Transform) else "space": value.to_json()}
    if isinstance(value, Mapping):
        return {"items": [[_to_plain(key), _to_plain(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": list(map(_to_plain, value))}
    if isinstance(value, list | range):
        return list(map(_to_plain, value))
    if framework_of(value) is not None:
        array = to_host(value)
        return {"array": _to_plain(array.tolist()), "dtype": array.dtype.name}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"{value!r:.60} has no JSON form")


def _from_plain(value: Any) -> Any:
    if not isinstance(value, dict):
        return list(map(_from_plain, value)) if isinstance(value, list) else value
    if "array" in value:
        return np.array(_from_plain(value["array"]), value["dtype"])
    ((kind, content),) = value.items()
    if kind == "items":
        return {_from_plain(key): _from_plain(item) for key, item in content}
    if kind == "tuple":
        return tuple(map(_from_plain, content))
    readers: dict[str, Any] = {"transform": Transform.from_json, "space": Space.from_json, "float": float}
    return readers[kind](content)


class Transform(ABC):
    """A function of rows stacked on one leading axis, for `Batch.map`. `space` is always that of one input row.

    A subclass saves as JSON if it keeps each argument of its constructor as an attribute of the same name.
    """

    def __init_subclass__(cls) -> None:
        _BY_NAME[cls._json_name()] = cls

    @classmethod
    def _json_name(cls) -> str:
        return cls.__name__ if cls.__module__.startswith("uniframe_") else f"custom:{cls.__name__}"

    @abstractmethod
    def output_space(self, space: Space) -> Space:
        """The space of one output row."""

    @abstractmethod
    def apply(self, rows: Tree, space: Space) -> Tree:
        """Transforms each row, in the framework that the rows come in."""

    def invert(self, rows: Tree, space: Space) -> Tree:
        """Turns output rows back into rows of `space`, if the transform has an inverse."""
        raise TypeError(f"{type(self).__name__} has no inverse")

    @property
    def _can_invert(self) -> bool:
        return type(self).invert is not Transform.invert

    def _arguments(self) -> dict[str, Any]:
        names = inspect.signature(type(self)).parameters if type(self).__init__ is not object.__init__ else ()
        if lacking := [name for name in names if not hasattr(self, name)]:
            raise TypeError(f"{type(self).__name__} cannot be saved: it does not keep {lacking} as attributes")
        return {name: getattr(self, name) for name in names}

    def to_json(self) -> dict[str, Any]:
        """Plain data that `json.dumps` writes as standard JSON, and that `Transform.from_json` reads."""
        return {"type": self._json_name(), "arguments": {k: _to_plain(v) for k, v in self._arguments().items()}}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Transform":
        """The transform that `to_json` described. Nothing is imported: a class of your own must be defined already."""
        try:
            if data["type"] not in _BY_NAME:
                raise ValueError(f"unknown transform {data['type']!r}; import the module that defines it first")
            return _BY_NAME[data["type"]](**{name: _from_plain(value) for name, value in data["arguments"].items()})
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"not a description of a transform: {type(error).__name__}: {error}") from None

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r:.40}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({shown})"


class LeafTransform(Transform):
    """Treats each leaf by itself. A ValueError's text follows the name of the key."""

    @abstractmethod
    def _leaf_space(self, space: Any, path: KeyPath) -> LeafSpace: ...

    @abstractmethod
    def _forward(self, values: Array, space: Any, path: KeyPath) -> Array: ...

    def _backward(self, values: Array, space: Any, path: KeyPath) -> Array:
        raise TypeError(f"{type(self).__name__} has no inverse")

    def _each(self, method: Any, space: Space, rows: Tree = None) -> dict[KeyPath, Any]:
        values, results = None if rows is None else space._split(rows), {}
        for path, leaf in space._leaves.items():
            try:
                results[path] = method(leaf, path) if values is None else method(values[path], leaf, path)
            except ValueError as error:
                raise ValueError(f"{type(self).__name__}: {describe_key(path)} {error}") from None
        return results

    def output_space(self, space: Space) -> Space:
        return space._replace(self._each(self._leaf_space, space))

    def apply(self, rows: Tree, space: Space) -> Tree:
        return space._assemble(self._each(self._forward, space, rows))

    def invert(self, rows: Tree, space: Space) -> Tree:
        return space._assemble(self._each(self._backward, space, rows))

    @property
    def _can_invert(self) -> bool:
        return type(self)._backward is not LeafTransform._backward


def numeric(space: LeafSpace) -> NumericSpace:
    if not isinstance(space, NumericSpace):
        raise ValueError(f"is {space}, not numbers; choose the keys with map(..., keys=)")
    return space


def box_like(space: LeafSpace, low: Any, high: Any, shape: Any = None, dtype: Any = None, **declared: Any) -> BoxSpace:
    """A box that keeps what `space` declares, but for what is given here."""
    kept = space._declared() if isinstance(space, BoxSpace) else {}
    shape = space.shape if shape is None else tuple(shape)
    if shape[-1:] != space.shape[-1:]:
        kept.pop("names", None)
    return BoxSpace(low, high, shape, space.dtype if dtype is None else dtype, **(kept | declared))

"""The interface that every transform implements."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._trees import Pattern, Tree
from ..backends._lookup import framework_of, to_host
from ..spaces import Space, infer_space

_BY_NAME: dict[str, type["Transform"]] = {}


def _to_plain(value: Any) -> Any:
    if isinstance(value, Transform | Space):
        return {"transform" if isinstance(value, Transform) else "space": value.to_json()}
    if isinstance(value, Mapping):
        return {"items": [[_to_plain(key), _to_plain(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": list(map(_to_plain, value))}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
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
    if kind == "slice":
        return slice(*content)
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

    def __call__(self, rows: Tree) -> Tree:
        """`apply`, for rows whose space is what they show: without bounds, names or a declared kind."""
        return self.apply(rows, infer_space(rows, batched=True))

    def on(self, *keys: Pattern) -> "Transform":
        """This transform for only these leaves or subtrees, as a step of a Chain."""
        from ._compose import On

        return On(self, list(keys))

    def inverse(self, space: Space | None = None) -> "Transform":
        """The transform that turns output rows into rows of `space`. It is not needed if the shapes are the same."""
        from ._compose import Inverse

        return Inverse(self, space)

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

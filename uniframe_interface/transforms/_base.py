"""The interface that every transform implements."""

import functools
import inspect
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Pattern, Tree, tree_leaves
from ..backends import framework_of, to_host
from ..spaces import Space, as_array, infer_space
from ._axes import as_batch_of_one, only_row, share_a_first_axis

_BY_NAME: dict[str, type["Transform"]] = {}
# The arguments that decide a transform's output space, which a view works out once.
_STRUCTURAL = {
    "dimensions",
    "dtype",
    "key",
    "keys",
    "mask_key",
    "names",
    "nearest",
    "shape",
    "size",
    "space",
    "transform",
    "transforms",
}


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


@functools.cache
def _parameters(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters) if kind.__init__ is not object.__init__ else ()  # type: ignore[misc]


def _could_be_one_observation(space: Space) -> bool:
    """Whether rows of this space, stacked, look like vectors of equal length or like one picture."""
    leaves = space.leaves.values()
    has_picture_lines = any(len(leaf.shape) == 2 and leaf.dtype == np.uint8 and leaf.shape[1] == 3 for leaf in leaves)
    return has_picture_lines or not any(leaf.shape for leaf in leaves)


def needs_original_space(transform: "Transform", what: str) -> ValueError:
    return ValueError(
        f"the inverse of {type(transform).__name__} cannot know {what}; pass inverse() the original space"
    )


class Transform(ABC):
    """A function of rows stacked on one leading axis, for `Batch.map`. `space` is always that of one input row.

    A subclass saves as JSON if it keeps each argument of its constructor as an attribute of the same name.
    """

    _is_in_a_view = False

    def __init_subclass__(cls) -> None:
        _BY_NAME[cls._json_name()] = cls

    def __setattr__(self, name: str, value: Any) -> None:
        kind = type(self)
        if not name.startswith("_") and kind.__module__.startswith("uniframe_interface."):
            if name not in _parameters(kind):
                warnings.warn(f"{kind.__name__} has no setting `{name}`, so setting it has no effect", stacklevel=2)
            elif name in _STRUCTURAL and self._is_in_a_view:
                advice = f"views that map() made cannot follow a new `{name}`; map a new {kind.__name__}"
                warnings.warn(advice, stacklevel=2)
        object.__setattr__(self, name, value)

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
        """`apply`, for rows whose space is what they show: without bounds, names or a declared kind.

        Rows that make sense only as one observation, with no batch axis, are transformed as that.
        """
        if not share_a_first_axis(rows):
            return self._apply_to_one(rows)
        space = infer_space(rows, batched=True)
        try:
            result = self.apply(rows, space)
        except ValueError:
            if self._output_if_it_fits(space) is not None or self._output_if_it_fits(infer_space(rows)) is None:
                raise
            return self._apply_to_one(rows)
        if _could_be_one_observation(space):
            self._warn_if_one_would_differ(rows, result)
        return result

    def _apply_to_one(self, row: Tree) -> Tree:
        batch = as_batch_of_one(row)
        return only_row(self.apply(batch, infer_space(batch, batched=True)))

    def _warn_if_one_would_differ(self, rows: Tree, result: Tree) -> None:
        other = self._output_if_it_fits(infer_space(rows))
        shapes = [tuple(as_array(leaf).shape) for leaf in tree_leaves(result)]
        if other is not None and sorted(shapes) != sorted(leaf.shape for leaf in other.leaves.values()):
            warnings.warn(
                f"{type(self).__name__} takes the leading axis for a batch axis, though this could be one observation; "
                "to say which, call apply(rows, space) with the space of one row",
                stacklevel=3,
            )

    def _output_if_it_fits(self, space: Space) -> Space | None:
        try:
            return self.output_space(space)
        except (ValueError, TypeError, IndexError, NotImplementedError):
            return None

    def on(self, *keys: Pattern) -> "Transform":
        """This transform for only these leaves or subtrees, as a step of a Chain."""
        from ._compose import On

        return On(self, list(keys))

    def inverse(self, space: Space | None = None) -> "Transform":
        """The transform that turns output rows into rows of `space`, over any leading axes.

        `space` is needed unless the output shows all that is to be undone, as that of `Normalize` does.
        """
        from ._compose import Inverse

        return Inverse(self, space)

    @property
    def _can_invert(self) -> bool:
        return type(self).invert is not Transform.invert

    def _check_inverse_without_space(self) -> None:  # noqa: B027
        """Raises a ValueError if the output does not show what the rows were."""

    def _arguments(self) -> dict[str, Any]:
        names = _parameters(type(self))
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
        shown = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({shown})"

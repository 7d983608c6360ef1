"""The interface that every transform implements, with the two wrappers that its own methods give."""

import functools
import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

import numpy as np

from ..arrays import KeyPath, Pattern, Tree, describe_key, match_leaves, path_text, tree_leaves
from ..spaces import Space, as_array, beside, infer_space
from ._axes import as_batch_of_one, leading_shape, on_one_axis, only_row, share_a_first_axis
from ._json import from_plain, to_plain

Keys = Pattern | Iterable[Pattern] | None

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


@functools.cache
def _parameters(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters) if kind.__init__ is not object.__init__ else ()  # type: ignore[misc]


def _could_be_one_observation(space: Space) -> bool:
    """Whether rows of this space, stacked, look like vectors of equal length or like one picture."""
    leaves = space.leaves.values()
    has_picture_lines = any(len(leaf.shape) == 2 and leaf.dtype == np.uint8 and leaf.shape[1] == 3 for leaf in leaves)
    return has_picture_lines or not any(leaf.shape for leaf in leaves)


def is_built_in(transform: object) -> bool:
    """Whether the transform is of one of uniframe's own classes, and not of a user's subclass."""
    return type(transform).__module__.startswith("uniframe_interface.")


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
        if not name.startswith("_") and is_built_in(self):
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
        return On(self, list(keys))

    def inverse(self, space: Space | None = None) -> "Transform":
        """The transform that turns output rows into rows of `space`, over any leading axes.

        `space` is needed unless the output shows all that is to be undone, as that of `Normalize` does.
        """
        return Inverse(self, space)

    def supports_inverse(self) -> bool:
        """Whether `invert` is implemented."""
        return type(self).invert is not Transform.invert

    def check_inverse_without_space(self) -> None:  # noqa: B027
        """Raises a ValueError if `inverse()` needs the original space, as the output does not show what it was."""

    def note_use_in_view(self) -> None:
        """`Batch.map` calls this. A view works out its space once, so a later change of a size or key then warns."""
        if is_built_in(self):  # The settings of other classes are not known.
            self._is_in_a_view = True

    def _arguments(self) -> dict[str, Any]:
        names = _parameters(type(self))
        lacking = [name for name in names if not hasattr(self, name)]
        if lacking:
            raise TypeError(f"{type(self).__name__} cannot be saved: it does not keep {lacking} as attributes")
        return {name: getattr(self, name) for name in names}

    def to_json(self) -> dict[str, Any]:
        """Plain data that `json.dumps` writes as standard JSON, and that `Transform.from_json` reads."""
        arguments = {name: to_plain(value, Transform) for name, value in self._arguments().items()}
        return {"type": self._json_name(), "arguments": arguments}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Transform":
        """The transform that `to_json` described. Nothing is imported: a class of your own must be defined already."""
        try:
            if data["type"] not in _BY_NAME:
                raise ValueError(f"unknown transform {data['type']!r}; import the module that defines it first")
            arguments = {name: from_plain(value, Transform.from_json) for name, value in data["arguments"].items()}
            return _BY_NAME[data["type"]](**arguments)
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"not a description of a transform: {type(error).__name__}: {error}") from None

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({shown})"


class KeyedTransform(Transform):
    """A transform that is told which keys to treat and sees the whole row, where others get only those keys."""

    @abstractmethod
    def output_space_on(self, space: Space, keys: Keys) -> Space:
        """`output_space`, when only `keys` are treated. None stands for all."""

    @abstractmethod
    def apply_on(self, rows: Tree, space: Space, keys: Keys) -> Tree:
        """`apply`, when only `keys` are treated."""

    def invert_on(self, rows: Tree, space: Space, keys: Keys) -> Tree:
        """`invert`, when only `keys` were treated."""
        return _invert_part(self, rows, space, keys)

    def output_space(self, space: Space) -> Space:
        return self.output_space_on(space, None)

    def apply(self, rows: Tree, space: Space) -> Tree:
        return self.apply_on(rows, space, None)


def treats_keys_itself(transform: object) -> TypeGuard[KeyedTransform]:
    """Whether this is a KeyedTransform with no `apply` or `output_space` of its own, which must not be passed over."""
    if not isinstance(transform, KeyedTransform):
        return False
    kind = type(transform)
    return kind.apply is KeyedTransform.apply and kind.output_space is KeyedTransform.output_space


def _part_spaces(transform: Transform, space: Space, keys: Keys) -> tuple[Space, Space, Space]:
    """What a transform of only `keys` gets, what it gives, and the whole output."""
    given = space.with_only(match_leaves(space.leaves, keys))
    made = transform.output_space(given)
    return given, made, beside(space, given, made)


def _invert_part(transform: Transform, rows: Tree, space: Space, keys: Keys) -> Tree:
    given, made, whole = _part_spaces(transform, space, keys)
    leaves = whole.split(rows)
    restored = transform.invert(made.assemble(leaves), given)
    return space.assemble(leaves | given.split(restored))


class On(Transform):
    """Applies a transform to some keys, and passes the others on. `Transform.on` makes one."""

    def __init__(self, transform: Transform, keys: Pattern | Iterable[Pattern]) -> None:
        self.transform = transform
        self.keys = keys if isinstance(keys, str | tuple) else list(keys)

    def output_space(self, space: Space) -> Space:
        if treats_keys_itself(self.transform):
            return self.transform.output_space_on(space, self.keys)
        return _part_spaces(self.transform, space, self.keys)[2]

    def apply(self, rows: Tree, space: Space) -> Tree:
        if treats_keys_itself(self.transform):
            return self.transform.apply_on(rows, space, self.keys)
        given, made, whole = _part_spaces(self.transform, space, self.keys)
        leaves = space.split(rows)
        result = self.transform.apply(given.assemble(leaves), given)
        return whole.assemble(leaves | made.split(result))

    def invert(self, rows: Tree, space: Space) -> Tree:
        if treats_keys_itself(self.transform):
            return self.transform.invert_on(rows, space, self.keys)
        return _invert_part(self.transform, rows, space, self.keys)

    def supports_inverse(self) -> bool:
        return self.transform.supports_inverse()

    def check_inverse_without_space(self) -> None:
        self.transform.check_inverse_without_space()


class Inverse(Transform):
    """Undoes a transform. `Transform.inverse` makes one."""

    def __init__(self, transform: Transform, space: Space | None = None) -> None:
        if not transform.supports_inverse():
            raise TypeError(f"{type(transform).__name__} has no inverse")
        self.transform = transform
        self.space = space

    def _original(self, space: Space) -> Space:
        if self.space is not None:
            return self.space
        self.transform.check_inverse_without_space()
        return space

    def _window_axes(self, original: Space, space: Space) -> dict[KeyPath, tuple[int, ...]]:
        """The axes that each leaf of `space` has before those of the transform's output, as a chunk of actions does."""
        made = self.transform.output_space(original).leaves
        advice = "; pass inverse() the original space" if self.space is None else ""
        if made.keys() != space.leaves.keys():
            wanted, given = ([path_text(path) for path in leaves] for leaves in (made, space.leaves))
            raise ValueError(f"the inverse takes rows with the keys {wanted}, not {given}{advice}")
        axes = {}
        for path, leaf in space.leaves.items():
            extra = len(leaf.shape) - len(made[path].shape)
            if extra < 0 or leaf.shape[extra:] != made[path].shape:
                raise ValueError(
                    f"the inverse takes {describe_key(path)} with the shape {made[path].shape} after any leading axes, "
                    f"not {leaf.shape}{advice}"
                )
            axes[path] = leaf.shape[:extra]
        return axes

    def output_space(self, space: Space) -> Space:
        original = self._original(space)
        axes = self._window_axes(original, space)
        distinct = set(axes.values())
        if len(distinct) <= 1:
            return original.batched(*distinct.pop()) if any(distinct) else original
        if axes.keys() != original.leaves.keys():
            raise ValueError("the keys have different leading axes, which the inverse cannot follow to other keys")
        return original.with_leaves({path: leaf.stacked(axes[path]) for path, leaf in original.leaves.items()})

    def apply(self, rows: Tree, space: Space) -> Tree:
        self.output_space(space)
        original = self._original(space)
        made = self.transform.output_space(original).leaves
        leading = {leading_shape(values, made[path]) for path, values in space.split(rows).items()}
        if leading == {()}:
            return only_row(self.transform.invert(as_batch_of_one(rows, space), original))
        if len(leading) != 1:
            return self.transform.invert(rows, original)
        return on_one_axis(lambda batch: self.transform.invert(batch, original), rows, leading.pop())

    def invert(self, rows: Tree, space: Space) -> Tree:
        return self.transform.apply(rows, self._original(space))

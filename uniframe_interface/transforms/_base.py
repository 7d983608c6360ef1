"""The interface that every transform implements, with the two wrappers that its own methods give."""

import functools
import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, Self, TypeGuard

import numpy as np

from ..arrays import KeyPath, Pattern, Tree, match_leaves, path_text, pattern_list, tree_leaves
from ..spaces import Space, as_array, beside, infer_space
from ._axes import as_batch_of_one, only_row, share_a_first_axis
from ._following import followers, names_a_follower_alone
from ._json import from_plain, to_plain
from ._known_spaces import recognise, remember
from ._undoing import Undoing

Keys = Pattern | Iterable[Pattern] | None
# For each leaf of a transform's output, the leaves of its input that it is made from.
Sources = dict[KeyPath, set[KeyPath]]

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
    "pad",
    "per_key",
    "shape",
    "size",
    "space",
    "transform",
    "transforms",
}
_LATER_SWITCHES = ("pad", "per_key", "windows", "with_next")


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

    Examples:
        >>> saved = ui.Chain([ui.Resize(32), ui.ChannelsFirst()]).to_json()
        >>> ud.open_dataset("demo").map(ui.Transform.from_json(saved))[0]["camera"].shape
        (3, 32, 32)
    """

    _is_in_a_view = False
    _mapped_spaces: tuple[Space, ...] = ()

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
        """Transforms a batch of rows, or one observation with no batch axis.

        A built-in transform knows the spaces that `Batch.map` has used it on. Rows of one of those may lack keys, as
        an observation lacks the action, and get just what the view gave. Any other rows have the space that they show,
        without bounds, names or a declared kind, and are one observation if they make sense only as that.
        """
        known = self._for_known_rows(rows)
        if known is not None:
            part, space, is_one = known
            if part is None:
                return rows
            return only_row(part.apply(as_batch_of_one(rows, space), space)) if is_one else part.apply(rows, space)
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

    def _for_known_rows(self, rows: Tree) -> tuple["Transform | None", Space, bool] | None:
        """What the transform does to just these keys, their space, and whether they are one row; if it knows them."""
        for whole, paths, is_one in recognise(rows, self._mapped_spaces):
            with suppress(ValueError, KeyError):  # They are too few, or another of the spaces is theirs.
                self.output_space(whole)
                is_all = len(paths) == len(whole.leaves)
                return self if is_all else self.restricted_to(whole, paths, True), whole.with_only(paths), is_one
        return None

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

    def on(self, *keys: Pattern, with_next: bool = True) -> "Transform":
        """This transform for only these leaves or subtrees, as a step of a Chain.

        A transform that treats each leaf by itself also treats the `next_X` of any `X` among them, unless `with_next`
        is False or another step of the Chain names that key alone.
        """
        return On(self, list(keys), with_next)

    def inverse(self, space: Space | None = None) -> "Transform":
        """The transform that turns output rows, or some of their keys, into rows of `space`, over any leading axes.

        `space` is needed unless the output shows all that is to be undone, as that of `Normalize` does, or the
        transform knows it from `Batch.map`.
        """
        return Inverse(self, space)

    def train(self, mode: bool = True) -> Self:
        """Turns the random steps on or off, in place as in torch. Views that were made earlier stay as they are."""
        return self

    def eval(self) -> Self:
        """Turns the random steps off, and returns the transform. Random crops are then central."""
        return self.train(False)

    def supports_inverse(self) -> bool:
        """Whether `invert` is implemented."""
        return type(self).invert is not Transform.invert

    def check_inverse_without_space(self) -> None:  # noqa: B027
        """Raises a ValueError if `inverse()` needs the original space, as the output does not show what it was."""

    def note_use_in_view(self) -> None:
        """`Batch.map` calls this. A view works out its space once, so a later change of a size or key then warns."""
        if is_built_in(self):  # The settings of other classes are not known.
            self._is_in_a_view = True

    def note_mapped_space(self, space: Space) -> None:
        """`Batch.map` calls this, so that a call and an inverse know what the rows were in training."""
        if is_built_in(self):
            self._mapped_spaces = remember(self._mapped_spaces, space)

    def leaves_read(self, space: Space) -> list[KeyPath]:
        """The leaves that the transform looks at. It passes the others on."""
        return list(space.leaves)

    def leaves_treated_alone(self, space: Space, keys: Keys) -> list[KeyPath] | None:
        """The leaves among `keys` that it changes, if it treats each by itself and keeps its name. Otherwise None."""
        return None

    def has_followers_in(self, space: Space) -> bool:
        """Whether it treats a key such as next_obs only because it treats obs."""
        return False

    def sets_followers_apart(self) -> bool:
        """Whether it is meant for a key such as next_obs without its obs."""
        return False

    def without_followers(self) -> "Transform":
        """This transform for just the keys that it names."""
        return self

    def sources_of_leaves(self, space: Space) -> Sources:
        """What each leaf of the output is made from."""
        return {path: set(space.leaves) for path in self.output_space(space).leaves}

    def restricted_to(self, space: Space, paths: Collection[KeyPath], adds_keys: bool) -> "Transform | None":
        """What it does to rows of `space` that have only these leaves; None for nothing. A ValueError if it needs more.

        `adds_keys` says whether to keep the outputs that are made from no input, such as masks.
        """
        lacking = [path_text(path) for path in space.leaves if path not in paths]
        if lacking:
            raise ValueError(f"{type(self).__name__} needs the keys {lacking} too")
        return self

    def _arguments(self) -> dict[str, Any]:
        names = _parameters(type(self))
        lacking = [name for name in names if not hasattr(self, name)]
        if lacking:
            raise TypeError(f"{type(self).__name__} cannot be saved: it does not keep {lacking} as attributes")
        return {name: getattr(self, name) for name in names if not self._is_unused_switch(name)}

    def _is_unused_switch(self, name: str) -> bool:
        """Left out, so that a transform still equals the one that an earlier release stored with a dataset."""
        return is_built_in(self) and name in _LATER_SWITCHES and getattr(self, name) is False

    def to_json(self) -> dict[str, Any]:
        """Plain data that `json.dumps` writes as standard JSON, and that `Transform.from_json` reads."""
        arguments = {name: to_plain(value, Transform) for name, value in self._arguments().items()}
        return {"type": self._json_name(), "arguments": arguments} | self._plain_state()

    def _plain_state(self) -> dict[str, Any]:
        return {"mapped_over": [space.to_json() for space in self._mapped_spaces]} if self._mapped_spaces else {}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Transform":
        """The transform that `to_json` described. Nothing is imported: a class of your own must be defined already."""
        try:
            if data["type"] not in _BY_NAME:
                raise ValueError(f"unknown transform {data['type']!r}; import the module that defines it first")
            arguments = {name: from_plain(value, Transform.from_json) for name, value in data["arguments"].items()}
            transform = _BY_NAME[data["type"]](**arguments)
            for space in data.get("mapped_over", ()):
                transform.note_mapped_space(Space.from_json(space))
            return transform.eval() if data.get("eval") else transform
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

    def restricted_on(self, space: Space, keys: Keys, paths: Collection[KeyPath], adds_keys: bool) -> Transform | None:
        """`restricted_to`, when only `keys` are treated."""
        treated = match_leaves(space.leaves, keys)
        if not any(path in paths for path in treated):
            return None
        super().restricted_to(space.with_only(treated), paths, adds_keys)
        return self if keys is None else On(self, keys)

    def restricted_to(self, space: Space, paths: Collection[KeyPath], adds_keys: bool) -> Transform | None:
        return self.restricted_on(space, None, paths, adds_keys)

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

    with_next = False  # As in what release 0.1 saved.

    def __init__(self, transform: Transform, keys: Pattern | Iterable[Pattern], with_next: bool = False) -> None:
        self.transform = transform
        self.keys = keys if isinstance(keys, str | tuple) else list(keys)
        self.with_next = with_next

    def keys_in(self, space: Space) -> list[Pattern]:
        """The keys that are named, and those that follow them."""
        named = pattern_list(space.leaves, self.keys)
        if not self.with_next or not followers(space, match_leaves(space.leaves, named)):
            return named
        treated = self.transform.leaves_treated_alone(space, named) or []
        return named + followers(space, treated)

    def output_space(self, space: Space) -> Space:
        if treats_keys_itself(self.transform):
            return self.transform.output_space_on(space, self.keys_in(space))
        return _part_spaces(self.transform, space, self.keys_in(space))[2]

    def apply(self, rows: Tree, space: Space) -> Tree:
        if treats_keys_itself(self.transform):
            return self.transform.apply_on(rows, space, self.keys_in(space))
        given, made, whole = _part_spaces(self.transform, space, self.keys_in(space))
        leaves = space.split(rows)
        result = self.transform.apply(given.assemble(leaves), given)
        return whole.assemble(leaves | made.split(result))

    def invert(self, rows: Tree, space: Space) -> Tree:
        if treats_keys_itself(self.transform):
            return self.transform.invert_on(rows, space, self.keys_in(space))
        return _invert_part(self.transform, rows, space, self.keys_in(space))

    def supports_inverse(self) -> bool:
        return self.transform.supports_inverse()

    def check_inverse_without_space(self) -> None:
        self.transform.check_inverse_without_space()

    def train(self, mode: bool = True) -> Self:
        self.transform.train(mode)
        return self

    def leaves_treated_alone(self, space: Space, keys: Keys) -> list[KeyPath] | None:
        part = space.with_only(match_leaves(space.leaves, keys))
        return self.transform.leaves_treated_alone(part, self.keys)

    def has_followers_in(self, space: Space) -> bool:
        given = match_leaves(space.leaves, self.keys_in(space))
        return given != match_leaves(space.leaves, self.keys) or self.transform.has_followers_in(space.with_only(given))

    def sets_followers_apart(self) -> bool:
        return names_a_follower_alone(self.keys) or self.transform.sets_followers_apart()

    def without_followers(self) -> Transform:
        return On(self.transform.without_followers(), self.keys)

    def sources_of_leaves(self, space: Space) -> Sources:
        given = space.with_only(match_leaves(space.leaves, self.keys_in(space)))
        passed = {path: {path} for path in space.leaves if path not in given.leaves}
        return passed | self.transform.sources_of_leaves(given)

    def restricted_to(self, space: Space, paths: Collection[KeyPath], adds_keys: bool) -> Transform | None:
        keys = self.keys_in(space)
        if treats_keys_itself(self.transform):
            return self.transform.restricted_on(space, keys, paths, adds_keys)
        given = space.with_only(match_leaves(space.leaves, keys))
        present = [path for path in given.leaves if path in paths]
        part = self.transform.restricted_to(given, present, adds_keys) if present else None
        return None if part is None else On(part, present)


class Inverse(Transform):
    """Undoes a transform, for all the keys of its output or for some. `Transform.inverse` makes one."""

    def __init__(self, transform: Transform, space: Space | None = None) -> None:
        self.transform = transform
        self.space = space
        if not transform.supports_inverse() and not any(map(self._undoes_some_key, self._known_spaces())):
            raise TypeError(f"{type(transform).__name__} has no inverse")

    def _known_spaces(self) -> tuple[Space, ...]:
        return self.transform._mapped_spaces if self.space is None else (self.space,)  # noqa: SLF001

    def _undoes_some_key(self, original: Space) -> bool:
        """So it is for a chain that crops the pictures and normalises the actions."""
        for sources in self.transform.sources_of_leaves(original).values():
            with suppress(ValueError):
                part = self.transform.restricted_to(original, sources, False) if sources else None
                if part is not None and part.supports_inverse():
                    return True
        return False

    def _undoing(self, space: Space) -> Undoing:
        """How rows of `space` are undone."""
        if self.space is not None:
            return Undoing(self.transform, self.space, space)
        try:
            if not self.transform.supports_inverse():
                raise needs_original_space(self.transform, "which of its steps these keys went through")
            self.transform.check_inverse_without_space()
            return Undoing(self.transform, space, space, "; pass inverse() the original space")
        except (ValueError, KeyError):
            if not self._known_spaces():
                raise
            return self._undoing_in_known_space(space)

    def _undoing_in_known_space(self, space: Space) -> Undoing:
        found = []
        faults = []
        for known in self._known_spaces():
            try:
                found.append(Undoing(self.transform, known, space))
            except ValueError as fault:
                faults.append(fault)
        if not found:
            raise faults[-1]
        if any(undoing.output != found[0].output for undoing in found):
            raise needs_original_space(self.transform, "which of the spaces that it was mapped over is meant")
        return found[0]

    def output_space(self, space: Space) -> Space:
        return self._undoing(space).output

    def apply(self, rows: Tree, space: Space) -> Tree:
        return self._undoing(space).apply(space.split(rows))

    def invert(self, rows: Tree, space: Space) -> Tree:
        undoing = self._undoing(space)
        return rows if undoing.part is None else undoing.part.apply(rows, undoing.original)

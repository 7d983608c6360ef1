"""What a view of a built-in transform does, in a form that can name cached statistics."""

from collections.abc import Iterable
from typing import NamedTuple

from uniframe_interface import Transform
from uniframe_interface.arrays import KeyPath, Pattern
from uniframe_interface.transforms import RandomTransform, is_built_in


class Recipe(NamedTuple):
    """A transform, the keys that it was told to take, and the leaves that its input has."""

    transform: Transform
    keys: Pattern | Iterable[Pattern] | None
    leaves: list[KeyPath]

    def as_it_is_now(self) -> object:
        """A view follows changes of its transform's settings. None if the settings do not decide the result."""
        if not is_built_in(self.transform) or isinstance(self.transform, RandomTransform):
            return None
        if hasattr(self.transform, "transform"):  # An inverse, which may be that of any transform.
            return None
        return type(self.transform).__name__, self.transform.to_json()["arguments"], self.keys, self.leaves

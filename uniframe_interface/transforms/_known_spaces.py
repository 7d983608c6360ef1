"""The spaces that a transform was mapped over, by which it knows a live observation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..arrays import DType, KeyPath, Tree
from ..spaces import LeafSpace, Space, infer_space, merge
from ._axes import share_a_first_axis

_MOST_SPACES = 16


class Recognised(NamedTuple):
    """Rows have the leaves at `paths` of the space `whole`. They are a batch, unless `is_one`."""

    whole: Space
    paths: list[KeyPath]
    is_one: bool


def remember(spaces: tuple[Space, ...], space: Space) -> tuple[Space, ...]:
    return spaces if space in spaces else (*spaces, space)[-_MOST_SPACES:]


def _is_alike(shown: DType, declared: DType) -> bool:
    """A robot, or jax, may give floats and signed integers in another width."""
    return shown == declared or (shown.kind == declared.kind and shown.kind in "fi")


def _fits(shown: dict[KeyPath, LeafSpace], known: Space) -> bool:
    pairs = [(leaf, known.leaves[path]) for path, leaf in shown.items() if path in known.leaves]
    return bool(pairs) and all(a.shape == b.shape and _is_alike(a.dtype, b.dtype) for a, b in pairs)


def _readings(rows: Tree, spaces: Sequence[Space]) -> Iterator[Recognised]:
    for is_one in (True, False) if share_a_first_axis(rows) else (True,):
        shown = infer_space(rows, batched=not is_one)
        for known in spaces:
            if _fits(shown.leaves, known):
                further = [path for path in shown.leaves if path not in known.leaves]
                whole = merge(known, shown.with_only(further)) if further else known
                yield Recognised(whole, list(shown.leaves), is_one)


def recognise(rows: Tree, spaces: Sequence[Space]) -> list[Recognised]:
    """The spaces that the rows could be from, if all of those say the same of their keys."""
    if not spaces:
        return []
    found = list(_readings(rows, spaces))
    meanings = {(reading.is_one, reading.whole.with_only(reading.paths)) for reading in found}
    return found if len(meanings) == 1 else []

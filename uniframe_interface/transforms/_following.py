"""Lets `next_obs` follow `obs`, and any other `next_X` its `X`, so that the two are never transformed apart."""

from collections.abc import Iterable

from ..arrays import KeyPath, Pattern
from ..spaces import Space

_NEXT = "next_"


def leader_of(path: KeyPath) -> KeyPath | None:
    """The path that a path such as next_obs/cam follows."""
    return (path[0].removeprefix(_NEXT), *path[1:]) if path and path[0].startswith(_NEXT) else None


def followers(space: Space, leaders: Iterable[KeyPath]) -> list[KeyPath]:
    """The leaves that hold the next value of one of `leaders`, in the same shape and dtype."""
    kinds = {path: (space.leaves[path].shape, space.leaves[path].dtype) for path in leaders}
    return [
        path
        for path, leaf in space.leaves.items()
        if path not in kinds and kinds.get(leader_of(path) or path) == (leaf.shape, leaf.dtype)
    ]


def names_a_follower_alone(keys: Pattern | Iterable[Pattern] | None) -> bool:
    """Whether `keys` name something like next_obs without its obs, which says that the two are treated apart."""
    patterns = [keys] if isinstance(keys, str) else list(keys or ())
    paths = [tuple(pattern.split("/")) if isinstance(pattern, str) else pattern for pattern in patterns]
    return any(leader_of(path) not in (None, *paths) for path in paths)

"""A storage made of one storage for each key."""

from collections.abc import Iterator, Mapping
from typing import Any

from uniframe_interface import DictSpace, Space
from uniframe_interface.arrays import KeyPath, Leaves, Tree, describe_key, is_under, path_text
from uniframe_interface.backends import NUMPY

from ..common import Request, Rows, UniframeError, completely
from ..files import PathLike
from ._base import Storage
from ._persist import create
from ._spec import Choices


def _flatten(children: Mapping[str, Any], prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Storage]]:
    for name, child in children.items():
        if isinstance(child, DictStorage):
            yield from (((*prefix, name, *path), part) for path, part in child._parts.items())
        elif isinstance(child, Mapping):
            yield from _flatten(child, (*prefix, name))
        elif isinstance(child, Storage):
            yield (*prefix, name), child
        else:
            raise TypeError(f"{path_text((*prefix, name))!r} must be a Storage or a dict of them, got {child!r:.60}")


def _space_of(node: Any) -> Space:
    return node.space if isinstance(node, Storage) else DictSpace({name: _space_of(node[name]) for name in node})


class DictStorage(Storage):
    """Storages of equal length side by side, under the keys of a dict, which may be nested."""

    def __init__(self, storages: Mapping[str, Any]) -> None:
        parts = dict(_flatten(storages))
        self._arrange(_space_of(storages), parts)

    @classmethod
    def create(
        cls, space: Space, path: PathLike | None = None, *, storage: Choices = None, fps: float | None = None
    ) -> Any:
        """A new storage for each key, in the directory `path` or a temporary one. They are flushed together.

        `storage` is a name or a spec, or a dict of them by path; other keys are tensors. `fps` is for video.
        """
        return create(cls.spec(storage=storage, fps=fps), space, path)

    @classmethod
    def _of(cls, space: Space, parts: Mapping[KeyPath, Storage]) -> "DictStorage":
        """The storage of `space`, which may hold tuples, whose leaves or subtrees lie in `parts`."""
        storage = cls.__new__(cls)
        storage._arrange(space, dict(parts))
        return storage

    def _arrange(self, space: Space, parts: dict[KeyPath, Storage]) -> None:
        lengths = {path_text(path): len(part) for path, part in parts.items()}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"expected one or more keys with equally many rows, got {lengths}")
        self.space, self._parts = space, parts
        self._routes = {(*path, *leaf): (path, leaf) for path, part in parts.items() for leaf in part.space.leaves}
        self.backend = next((part.backend for part in parts.values() if part.backend is not NUMPY), NUMPY)

    def __len__(self) -> int:
        return min(map(len, self._parts.values()))

    def read(self, rows: Rows) -> Tree:
        return self.space.assemble(self._read_leaves(dict.fromkeys(self._routes, rows)))

    def _read_leaves(self, request: Request) -> Leaves:
        result: Leaves = {}
        subtrees: dict[KeyPath, Request] = {}
        try:
            for path, rows in request.items():
                owner, leaf = self._routes[path]
                if leaf:
                    subtrees.setdefault(owner, {})[leaf] = rows
                else:
                    result[path] = self._parts[owner].read(rows)
            for owner, wanted in subtrees.items():
                result.update({owner + leaf: value for leaf, value in self._parts[owner]._read_leaves(wanted).items()})
        except UniframeError as error:
            error.key = path_text(owner)
            raise
        return result

    @property
    def can_overwrite(self) -> bool:
        return all(part.can_overwrite for part in self._parts.values())

    def _can_overwrite(self, path: KeyPath) -> bool:
        owner, leaf = self._routes[path]
        return self._parts[owner]._can_overwrite(leaf)

    def write(self, rows: Rows, values: Tree) -> None:
        if not self.can_overwrite:
            super().write(rows, values)
        self._write_leaves(rows, self.space.split(values))

    def _write_leaves(self, rows: Rows, leaves: Leaves) -> None:
        def write_parts() -> None:
            for owner, values in self._by_part(leaves).items():
                self._parts[owner]._write_leaves(rows, values)

        completely(write_parts)

    def append(self, rows: Tree) -> None:
        self._append_prepared(self._prepare(self.space.coerce(rows, None)))

    def _prepare(self, leaves: Leaves) -> Leaves:
        prepared: Leaves = {}
        for owner, values in self._by_part(leaves).items():
            try:
                prepared.update({owner + leaf: value for leaf, value in self._parts[owner]._prepare(values).items()})
            except ValueError as error:
                raise ValueError(f"{describe_key(owner)} {error}") from None
        return prepared

    def _shares(self, prepared: Leaves) -> dict[KeyPath, Leaves]:
        """Prepared leaves by part. They may lie at other paths within a part than its own leaves do."""
        found: dict[KeyPath, Leaves] = {owner: {} for owner in self._parts}
        for path, value in prepared.items():
            owner = path if path in found else next(owner for owner in found if is_under(path, owner))
            found[owner][path[len(owner) :]] = value
        return found

    def _append_prepared(self, leaves: Leaves) -> None:
        lengths = {len(part) for part in self._parts.values()}
        if len(lengths) > 1:
            raise ValueError(f"the keys have {sorted(lengths)} rows, so new rows would not line up")
        shares = self._shares(leaves)

        def append_where_missing() -> None:
            for owner, values in shares.items():
                if len(self._parts[owner]) in lengths:
                    self._parts[owner]._append_prepared(values)

        completely(append_where_missing)

    def flush(self) -> None:
        def flush_parts() -> None:
            for part in self._parts.values():
                part.flush()

        completely(flush_parts)

    def _origin(self, path: KeyPath, rows: Rows) -> tuple[Storage, Rows] | None:
        owner, leaf = self._routes[path]
        return self._parts[owner]._origin(leaf, rows)

    def _by_part(self, leaves: Leaves) -> dict[KeyPath, Leaves]:
        grouped: dict[KeyPath, Leaves] = {}
        for path, value in leaves.items():
            owner, leaf = self._routes[path]
            grouped.setdefault(owner, {})[leaf] = value
        return grouped

"""A storage made of one storage for each key."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from uniframe_interface import DictSpace, Space
from uniframe_interface.arrays import KeyPath, Leaves, Tree, describe_key, path_text
from uniframe_interface.backends import NUMPY

from ..common import Request, Rows, UniframeError, completely
from ..files import PathLike
from ._base import Storage, has_overrides
from ._column_storage import ColumnStorage
from ._dict_column import append_to_all, group_by_part, routes_of
from ._persist import StoredParts, create_storage
from ._spec import Choices


def _flatten(children: Mapping[str, Any], prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Storage]]:
    for name, child in children.items():
        if isinstance(child, DictStorage) and not has_overrides(child):
            yield from (((*prefix, name, *path), part) for path, part in child.parts_by_path.items())
        elif isinstance(child, Mapping):
            yield from _flatten(child, (*prefix, name))
        elif isinstance(child, Storage):
            yield (*prefix, name), child
        else:
            raise TypeError(f"{path_text((*prefix, name))!r} must be a Storage or a dict of them, got {child!r:.60}")


def _space_of(node: Any) -> Space:
    return node.space if isinstance(node, Storage) else DictSpace({name: _space_of(node[name]) for name in node})


class DictStorage(ColumnStorage):
    """Storages of equal length side by side, under the keys of a dict, which may be nested.

    Args:
        storages: A storage for each key, or a further dict of them.

    Raises:
        ValueError: If the storages differ in length.

    Examples:
        >>> storage = ud.DictStorage({"obs": {"joints": ud.TensorStorage(np.zeros((4, 7)))}})
        >>> list(ud.StorageBatch(storage).keys())
        ['obs/joints']
    """

    def __init__(self, storages: Mapping[str, Any] | StoredParts) -> None:
        if isinstance(storages, StoredParts):
            self._arrange(storages.column.space, storages.storages)
            super().__init__(storages.column)
        else:
            parts = dict(_flatten(storages))
            self._arrange(_space_of(storages), parts)

    @classmethod
    def create(
        cls, space: Space, path: PathLike | None = None, *, storage: Choices = None, fps: float | None = None
    ) -> Any:
        """A new storage for each key, in the directory `path` or a temporary one. They are flushed together.

        `storage` is a name or a spec, or a dict of them by path; other keys are tensors. `fps` is for video.
        """
        return create_storage(cls, "dict", space, path, {"storage": storage, "fps": fps})

    @classmethod
    def from_parts(cls, space: Space, parts: Mapping[KeyPath, Storage]) -> "DictStorage":
        """The storage of `space`, which may hold tuples, whose leaves or subtrees lie in `parts`."""
        storage = cls.__new__(cls)
        storage._arrange(space, dict(parts))  # noqa: SLF001 (It is an instance of this class.)
        return storage

    @property
    def parts_by_path(self) -> Mapping[KeyPath, Storage]:
        """The storage of each leaf or subtree."""
        return self._parts

    def _arrange(self, space: Space, parts: dict[KeyPath, Storage]) -> None:
        lengths = {path_text(path): len(part) for path, part in parts.items()}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"expected one or more keys with equally many rows, got {lengths}")
        self.space = space
        self._parts = parts
        self._routes = routes_of(parts)
        self.backend = next((part.backend for part in parts.values() if part.backend is not NUMPY), NUMPY)

    def __len__(self) -> int:
        return min(map(len, self._parts.values()))

    def read(self, rows: Rows) -> Tree:
        return self.space.assemble(self._read_parts(dict.fromkeys(self._routes, rows)))

    def _read_parts(self, request: Request) -> Leaves:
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
                result.update({owner + leaf: value for leaf, value in self._parts[owner].read_leaves(wanted).items()})
        except UniframeError as error:
            error.key = path_text(owner)
            raise
        return result

    read_leaves = _read_parts

    @property
    def can_overwrite(self) -> bool:
        return all(part.can_overwrite for part in self._parts.values())

    def can_overwrite_leaf(self, path: KeyPath) -> bool:
        owner, leaf = self._routes[path]
        return self._parts[owner].can_overwrite_leaf(leaf)

    def write(self, rows: Rows, values: Tree) -> None:
        if not self.can_overwrite:
            raise TypeError(f"this {type(self).__name__} is read-only")
        self._write_parts(rows, self.space.split(values))

    def _write_parts(self, rows: Rows, leaves: Leaves) -> None:
        def write_parts() -> None:
            for owner, values in group_by_part(self._routes, leaves).items():
                self._parts[owner].write_leaves(rows, values)

        completely(write_parts)

    write_leaves = _write_parts

    def _check_rows_to_append(self, leaves: Leaves) -> Callable[[], None]:
        appends = {}
        for owner, values in group_by_part(self._routes, leaves).items():
            try:
                appends[owner] = self._parts[owner].prepare_append(values)
            except ValueError as error:
                raise ValueError(f"{describe_key(owner)} {error}") from None
        # A part with an `append` of its own may still refuse the rows, so it goes first.
        in_order = dict(sorted(appends.items(), key=lambda item: not has_overrides(self._parts[item[0]])))
        append = partial(append_to_all, self._parts, in_order)
        column = self._stored_column
        return append if column is None else partial(column.call_locked, append)

    def flush(self) -> None:
        def flush_parts() -> None:
            for part in self._parts.values():
                part.flush()

        if self._stored_column is None:
            completely(flush_parts)
        else:
            self._stored_column.flush()

    def origin_of(self, path: KeyPath, rows: Rows) -> tuple[Storage, Rows] | None:
        owner, leaf = self._routes[path]
        return self._parts[owner].origin_of(leaf, rows)

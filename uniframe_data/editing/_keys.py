"""What an edit does to the keys. Each change takes effect at once, so later ones use the new names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uniframe_interface import DictSpace, Rename, Space, TextSpace
from uniframe_interface.arrays import KeyPath, Pattern, describe_key, is_under, match_leaves, path_text
from uniframe_interface.spaces import LeafSpace, merge, nest

from ..batches import Batch, origin_of, read_leaves
from ..common import Rows, WriteError, naming_key
from ..convert import storage_for_copy
from ..datasets import COLUMNS
from ..files import Extent
from ..storages import Choice, Column, as_spec, copied_pieces, create_column, encoded_pieces, folder_name
from ._held import Held


def as_path(name: Pattern) -> KeyPath:
    path = name if isinstance(name, tuple) else tuple(str(name).split("/"))
    if not isinstance(name, str | tuple) or not path or not all(isinstance(part, str) and part for part in path):
        raise ValueError(f"a key's name is a path such as 'obs/embedding', got {name!r}")
    return path


class KeyChanges:
    """The manifest's `space` and its list of parts as they will be, and the columns that have been written."""

    def __init__(self, held: Held) -> None:
        self._held = held
        self.space = Space.from_json(held.manifest["space"])
        self.parts = {tuple(part["path"]): part for part in held.manifest["columns"]["state"]["parts"]}
        self.folders = held.state["folders"]
        self.annotations = list(held.state["annotations"])
        self.last_values = list(map(tuple, held.manifest.get("conversion", {}).get("last_values", ())))
        self.added: dict[str, bool] = {}  # For each new folder, whether it has rows for the episodes so far.
        self.extents: list[Extent] = []

    def _new_column(self, path: KeyPath, leaf: LeafSpace, storage: Choice) -> tuple[Space, Column]:
        try:
            space = merge(self.space, nest({path: leaf}))
        except ValueError as error:
            raise ValueError(f"{error}; drop it first, or choose another name") from None
        folder = self._held.folder.sub(COLUMNS).sub(folder_name(self.folders, path))
        self.folders += 1
        try:
            return space, create_column(as_spec(storage), leaf, folder, self._held.manifest["fps"])
        except ValueError as error:
            raise ValueError(f"{describe_key(path)}: {error}") from None

    def _take_in(self, path: KeyPath, space: Space, column: Column, has_rows: bool) -> None:
        self.space = space
        self.parts[path] = {"path": path, "folder": column.folder.path.name, **column.describe()}
        self.added[column.folder.path.name] = has_rows

    def add(self, path: KeyPath, values: Batch, storage: Choice | None) -> None:
        """`values` has one leaf, and a row for each step."""
        ((source, leaf),) = values.space.leaves.items()
        spec, may_copy = storage_for_copy(values, source, storage)
        space, column = self._new_column(path, leaf, spec)
        # Video and HDF5 are written an episode at a time. Anything else is one run, with one checksum.
        lengths = self._held.layout.lengths
        runs = np.split(np.arange(len(values)), lengths.cumsum()[:-1]) if column.defers or may_copy else [None]
        extents = self._held.folder.access.extents
        extents.clear()
        with naming_key(path_text(path)):
            for rows in runs if len(values) else ():
                rows = np.arange(len(values)) if rows is None else rows
                column.append_pieces(self._pieces(column, values, source, rows, may_copy), len(rows))
            if column.stored_rows() != len(values):
                raise WriteError("did not get a row for each step", self._held.root)
        self.extents += dict.fromkeys(extents)
        self._take_in(path, space, column, has_rows=True)

    def _pieces(self, column: Column, values: Batch, source: KeyPath, rows: Rows, may_copy: bool) -> Any:
        origin = origin_of(values, source, rows) if may_copy else None
        copied = None if origin is None else copied_pieces(column, *origin)
        return (
            encoded_pieces(column, lambda part: read_leaves(values, part)[source], rows) if copied is None else copied
        )

    def text_folder(self, path: KeyPath) -> str:
        """The folder of a key of text, which is made if there is none."""
        if path not in self.space.leaves:
            self._take_in(path, *self._new_column(path, TextSpace(), "tensor"), has_rows=False)
            self.annotations.append(self.parts[path]["folder"])
        if self.space.leaves[path] != TextSpace() or path not in self.parts:
            raise ValueError(f"{describe_key(path)} is {self.space.leaves[path].summary()}, not one text by itself")
        return self.parts[path]["folder"]

    def _leaves_of_parts(self) -> dict[KeyPath, list[KeyPath]]:
        return {part: [leaf for leaf in self.space.leaves if is_under(leaf, part)] for part in self.parts}

    def _inseparable(self, part: KeyPath) -> ValueError:
        return ValueError(f"the keys under {path_text(part)!r} are stored as one, so change them all or none")

    def drop(self, patterns: list[Pattern]) -> None:
        unwanted = set(match_leaves(self.space.leaves, patterns))
        if len(unwanted) == len(self.space.leaves):
            raise ValueError("a dataset needs at least one key")
        for part, leaves in self._leaves_of_parts().items():
            if unwanted & set(leaves) and not unwanted >= set(leaves):
                raise self._inseparable(part)
        self.space = self.space.with_only([leaf for leaf in self.space.leaves if leaf not in unwanted])
        remaining = self._leaves_of_parts()
        self.parts = {part: entry for part, entry in self.parts.items() if remaining[part]}
        self.last_values = [() if path in unwanted else path for path in self.last_values]

    def rename(self, names: Mapping[Any, Pattern]) -> None:
        rename = Rename({old: as_path(new) for old, new in names.items()})
        space = rename.output_space(self.space)
        new_of = {route.source: path for path, route in rename.leaf_routes(self.space).items()}
        if len(new_of) != len(space.leaves) or not isinstance(space, DictSpace):
            raise ValueError(f"{dict(names)} gives a key more than one name")
        parts = {}
        for part, leaves in self._leaves_of_parts().items():
            first = new_of[leaves[0]]
            new_part = first[: len(first) - len(leaves[0]) + len(part)]
            moved = [new_part + leaf[len(part) :] for leaf in leaves]
            if [leaf for leaf in space.leaves if is_under(leaf, new_part)] != moved or moved != list(
                map(new_of.get, leaves)
            ):
                raise self._inseparable(part)
            parts[new_part] = self.parts[part] | {"path": new_part}
        self.space = space
        self.parts = parts
        self.last_values = [new_of.get(path, ()) for path in self.last_values]

    def manifest_entries(self) -> dict[str, Any]:
        manifest = self._held.manifest
        columns = manifest["columns"] | {"state": {"parts": list(self.parts.values())}}
        entries = {"space": self.space.to_json(), "columns": columns}
        if self.last_values:
            entries["conversion"] = manifest["conversion"] | {"last_values": self.last_values}
        return entries

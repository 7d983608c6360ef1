"""The column whose parts lie in the subfolders of one folder, and are committed together."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from typing import Any, TypeAlias

from uniframe_interface import Space
from uniframe_interface.arrays import KeyPath, Leaves, Tree, describe_key, is_under, path_text

from ..common import Rows, completely, locked, naming_key
from ..files import Folder, Spool
from ._column import Column, Options, State
from ._encoding import Encoder, EpisodeEncoder, PieceQueues
from ._persist import create_column, restore_column
from ._spec import assign, subspace

# For each leaf, the path of the part that holds it, and its path within that part.
Routes: TypeAlias = dict[KeyPath, tuple[KeyPath, KeyPath]]


def routes_of(parts: Mapping[KeyPath, Any]) -> Routes:
    return {(*path, *leaf): (path, leaf) for path, part in parts.items() for leaf in part.space.leaves}


def group_by_part(routes: Routes, leaves: Leaves) -> dict[KeyPath, Leaves]:
    grouped: dict[KeyPath, Leaves] = {}
    for path, value in leaves.items():
        owner, leaf = routes[path]
        grouped.setdefault(owner, {})[leaf] = value
    return grouped


def append_to_all(parts: Mapping[KeyPath, Sized], appends: Mapping[KeyPath, Callable[[], None]]) -> None:
    """Runs the append of each part. After an interrupt, it runs those that had not taken effect."""
    lengths = {len(part) for part in parts.values()}
    if len(lengths) > 1:
        raise ValueError(f"the keys have {sorted(lengths)} rows, so new rows would not line up")

    def append_where_missing() -> None:
        for path, append in appends.items():
            if len(parts[path]) in lengths:
                append()

    completely(append_where_missing)


def folder_name(number: int, path: KeyPath) -> str:
    """Readable, and safe on every file system whatever the key is. The number keeps it unique."""
    return f"{number:02d}-{re.sub(r'[^A-Za-z0-9_.-]+', '_', '.'.join(path))[:60].rstrip('.')}"


class DictColumn(Column):
    """A column for each leaf or subtree, in `parts`. The columns of a dataset are one of these."""

    is_costly = True

    def __init__(self, folder: Folder, space: Space, options: Options, state: State) -> None:
        super().__init__("dict", folder, space, {}, state)
        self.parts: dict[KeyPath, Column] = {}
        self._folder_names: dict[KeyPath, str] = {}
        if state:
            self._restore_parts(state["parts"])
        else:
            self._create_parts(options)
        lengths = {path_text(path): len(part) for path, part in self.parts.items()}
        if not lengths or (len(set(lengths.values())) > 1 and not folder.access.is_edited):
            raise ValueError(f"expected one or more keys with equally many rows, got {lengths}")
        self._routes = routes_of(self.parts)
        if self._routes.keys() != space.leaves.keys():
            raise ValueError("the parts do not cover the space")
        self.is_lossy = any(part.is_lossy for part in self.parts.values())
        for part in self.parts.values():
            part.root = self

    def _restore_parts(self, entries: list[dict[str, Any]]) -> None:
        for entry in entries:
            path = tuple(entry["path"])
            self._folder_names[path] = entry["folder"]
            with naming_key(path_text(path)):
                self.parts[path] = restore_column(entry, subspace(self.space, path), self.folder.sub(entry["folder"]))

    def _create_parts(self, options: Options) -> None:
        if not self.space.leaves:
            raise ValueError("a row needs at least one key")
        for number, (path, spec) in enumerate(assign(self.space, options["storage"]).items()):
            self._folder_names[path] = folder_name(number, path)
            folder = self.folder.sub(self._folder_names[path])
            try:
                self.parts[path] = create_column(spec, subspace(self.space, path), folder, options["fps"])
            except ValueError as error:
                raise ValueError(f"{describe_key(path)}: {error}") from None

    def state(self) -> dict[str, Any]:
        names = self._folder_names
        return {
            "parts": [{"path": path, "folder": names[path], **part.describe()} for path, part in self.parts.items()]
        }

    def rewind(self, state: State) -> None:
        for part, entry in zip(self.parts.values(), state["parts"], strict=True):
            part.rewind(entry["state"])

    def __len__(self) -> int:
        return min(map(len, self.parts.values()))

    def stored_rows(self) -> int:
        return min(part.stored_rows() for part in self.parts.values())

    def leaf_columns(self) -> Iterator[Column]:
        for part in self.parts.values():
            yield from part.leaf_columns()

    def tidy(self) -> None:
        for part in self.parts.values():
            part.tidy()

    def settle(self) -> None:
        for part in self.parts.values():
            part.settle()

    def prepare(self, leaves: Leaves) -> Leaves:
        prepared: Leaves = {}
        for owner, values in group_by_part(self._routes, leaves).items():
            try:
                prepared.update({owner + leaf: value for leaf, value in self.parts[owner].prepare(values).items()})
            except ValueError as error:
                raise ValueError(f"{describe_key(owner)} {error}") from None
        return prepared

    def split_prepared(self, prepared: Leaves) -> dict[KeyPath, Leaves]:
        """Prepared leaves by part. They may lie at other paths within a part than its own leaves do."""
        found: dict[KeyPath, Leaves] = {}
        for path, value in prepared.items():
            owner = path if path in self.parts else next(owner for owner in self.parts if is_under(path, owner))
            found.setdefault(owner, {})[path[len(owner) :]] = value
        return found

    @locked
    def append(self, prepared: Leaves) -> None:
        """Holds the lock, so that a flush in another thread finds the keys equally long."""
        shares = self.split_prepared(prepared)
        append_to_all(self.parts, {path: partial(self.parts[path].append, share) for path, share in shares.items()})

    def episode_encoder(self, queues: PieceQueues) -> EpisodeEncoder:
        """An encoder for one episode, which queues the pieces of each part under its path."""
        return EpisodeEncoder({path: part.encoder for path, part in self.parts.items()}, queues)

    def encoder(self) -> Encoder:
        return _PartEncoders(self)

    def append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        spool = Spool(self.folder.access.root)
        for path, piece in pieces:
            spool.extend(path, [piece])
        for path, part in self.parts.items():
            part.append_pieces(spool.items(path), count)

    def _read(self, rows: Rows) -> Tree:
        leaves: Leaves = {}
        for path, part in self.parts.items():
            with naming_key(path_text(path)):
                leaves |= {path + leaf: value for leaf, value in part.space.split(part.read(rows)).items()}
        return self.space.assemble(leaves)

    @property
    def can_overwrite(self) -> bool:
        return all(part.can_overwrite for part in self.parts.values())

    def write(self, rows: Rows, values: Tree) -> None:
        if not self.can_overwrite:
            raise TypeError("this dict storage cannot be overwritten")

        def write_parts() -> None:
            for path, leaves in group_by_part(self._routes, self.space.split(values)).items():
                self.parts[path].write(rows, self.parts[path].space.assemble(leaves))

        completely(write_parts)


class _PartEncoders(Encoder):
    """Encodes for a DictColumn that is itself one part of a dataset. A piece is a path and a piece of that part."""

    def __init__(self, column: DictColumn) -> None:
        self._column = column
        self._encoders = {path: part.encoder() for path, part in column.parts.items()}

    def encode(self, leaves: Leaves) -> Iterable[Any]:
        shares = self._column.split_prepared(leaves).items()
        return [(path, piece) for path, share in shares for piece in self._encoders[path].encode(share)]

    def finish(self) -> Iterable[Any]:
        return [(path, piece) for path, encoder in self._encoders.items() for piece in encoder.finish()]

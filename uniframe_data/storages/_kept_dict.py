"""A dict storage whose parts lie in the subfolders of one folder, and are committed together."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from uniframe_interface.arrays import KeyPath, Leaves, Tree, describe_key, path_text

from ..common import Rows, locked, naming_key
from ..files import Spool
from ._dict import DictStorage
from ._kept import Encoder, KeptStorage
from ._persist import build, restore
from ._spec import assign, subspace


def _folder_name(number: int, path: KeyPath) -> str:
    """Readable, and safe on every file system whatever the key is. The number keeps it unique."""
    return f"{number:02d}-{re.sub(r'[^A-Za-z0-9_.-]+', '_', '.'.join(path))[:60].rstrip('.')}"


class _PartEncoders(Encoder):
    def __init__(self, storage: "KeptDict") -> None:
        self._storage = storage
        self._encoders = {path: part._encoder() for path, part in storage._kept.items()}

    def encode(self, leaves: Leaves) -> Iterable[Any]:
        shares = self._storage._shares(leaves).items()
        return [(path, piece) for path, share in shares for piece in self._encoders[path].encode(share)]

    def finish(self) -> Iterable[Any]:
        return [(path, piece) for path, encoder in self._encoders.items() for piece in encoder.finish()]


class KeptDict(DictStorage, KeptStorage, kind="dict"):
    _takes_trees = _needs_files = _is_costly = True

    def __init__(self, *arguments: Any) -> None:
        self._kept: dict[KeyPath, KeptStorage] = {}
        KeptStorage.__init__(self, *arguments)

    def _rewind(self, state: Mapping[str, Any]) -> None:
        if self._kept:
            for part, entry in zip(self._kept.values(), state["parts"], strict=True):
                part._rewind(entry["state"])
            return
        self._names: dict[KeyPath, str] = {}
        if state:
            self._restore_parts(state["parts"])
        else:
            self._build_parts()
        self._options = {}
        self._arrange(self.space, dict(self._kept))
        if self._routes.keys() != self.space.leaves.keys():
            raise ValueError("the parts do not cover the space")
        for part in self._kept.values():
            part._root = self

    def _restore_parts(self, entries: list[dict[str, Any]]) -> None:
        for entry in entries:
            path = tuple(entry["path"])
            self._names[path] = entry["folder"]
            with naming_key(path_text(path)):
                self._kept[path] = restore(entry, subspace(self.space, path), self._folder.sub(entry["folder"]))

    def _build_parts(self) -> None:
        if not self.space.leaves:
            raise ValueError("a row needs at least one key")
        for number, (path, spec) in enumerate(assign(self.space, self._options["storage"]).items()):
            name = self._names[path] = _folder_name(number, path)
            try:
                self._kept[path] = build(spec, subspace(self.space, path), self._folder.sub(name), self._options["fps"])
            except ValueError as error:
                raise ValueError(f"{describe_key(path)}: {error}") from None

    def _state(self) -> dict[str, Any]:
        parts = self._kept.items()
        return {"parts": [{"path": path, "folder": self._names[path], **part._describe()} for path, part in parts]}

    def _count(self) -> int:
        return min(part._count() for part in self._kept.values())

    def _leaf_storages(self) -> Iterator[KeptStorage]:
        for part in self._kept.values():
            yield from part._leaf_storages()

    def _tidy(self) -> None:
        for part in self._kept.values():
            part._tidy()

    def _admit(self, leaves: Leaves) -> Leaves:
        return self._prepare(leaves)

    @locked
    def _append_prepared(self, leaves: Leaves) -> None:
        """Holds the lock, so that a flush in another thread finds the keys equally long."""
        super()._append_prepared(leaves)

    def _encoder(self) -> Encoder:
        return _PartEncoders(self)

    def _append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        spool = Spool(self._folder.access.root)
        for path, piece in pieces:
            spool.extend(path, [piece])
        for path, part in self._kept.items():
            part._append_pieces(spool.items(path), count)

    def _read_kept(self, rows: Rows) -> Tree:
        return self.read(rows)

    @property
    def _is_lossy(self) -> bool:
        return any(part._is_lossy for part in self._kept.values())

    def flush(self) -> None:
        KeptStorage.flush(self)

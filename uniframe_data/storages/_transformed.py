"""Rows that are stored through an invertible transform, and read back in their own space."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from uniframe_interface import Flatten, Space, Transform
from uniframe_interface.arrays import Leaves, Tree
from uniframe_interface.backends import NUMPY

from ..common import Rows
from ..files import PathLike
from ._base import Storage
from ._kept import Encoder, KeptStorage
from ._persist import build, create, plain_options, restore
from ._spec import Choice, as_spec


class TransformedStorage(Storage):
    """Stores `transform.apply(rows)` in another storage, and reads through `transform.invert`."""

    @classmethod
    def create(  # type: ignore[override]
        cls,
        space: Space,
        path: PathLike | None = None,
        *,
        transform: Transform,
        storage: Choice = "tensor",
        fps: float | None = None,
    ) -> Any:
        """A new storage in the directory `path`, or in a temporary one. What the transform loses is lost."""
        return create(cls.spec(transform=transform, storage=storage, fps=fps), space, path)


class FlattenedStorage(Storage):
    """Stores all the leaves of a row as one vector, and reads them back apart."""

    @classmethod
    def create(
        cls, space: Space, path: PathLike | None = None, *, storage: Choice = "tensor", dtype: Any = None
    ) -> Any:
        """A new storage in the directory `path`, or in a temporary one. `dtype` is as for `Space.flatten`."""
        return create(cls.spec(storage=storage, dtype=dtype), space, path)


class _KeptTransformed(KeptStorage, TransformedStorage, kind="transformed"):
    _takes_trees = _needs_files = _is_costly = True

    def _make_transform(self) -> Transform:
        given = self._options["transform"]
        return given if isinstance(given, Transform) else Transform.from_json(given)

    def _configure(self) -> None:
        self._transform = self._make_transform()
        if not self._transform._can_invert:
            raise ValueError(f"{type(self._transform).__name__} has no inverse, so its rows could not be read back")
        self._stored_space = self._transform.output_space(self.space)

    def _rewind(self, state: Mapping[str, Any]) -> None:
        if hasattr(self, "_inner"):
            return self._inner._rewind(state["inner"]["state"])
        folder = self._folder.sub("stored")
        if state:
            self._inner: KeptStorage = restore(state["inner"], self._stored_space, folder)
        else:
            self._inner = build(as_spec(self._options["storage"]), self._stored_space, folder, self._options.get("fps"))
        self._options = plain_options(self._options)

    def _state(self) -> dict[str, Any]:
        return {"inner": self._inner._describe()}

    def __len__(self) -> int:
        return len(self._inner)

    def _count(self) -> int:
        return self._inner._count()

    def _leaf_storages(self) -> Iterator[KeptStorage]:
        return self._inner._leaf_storages()

    def _tidy(self) -> None:
        self._inner._tidy()

    def _forward(self, leaves: Leaves) -> Leaves:
        return self._stored_space.coerce(self._transform.apply(self.space.assemble(leaves), self.space), None)

    def _admit(self, leaves: Leaves) -> Leaves:
        return self._inner._prepare(self._forward(leaves))

    def _encoder(self) -> Encoder:
        return self._inner._encoder()

    def _append_prepared(self, leaves: Leaves) -> None:
        self._inner._append_prepared(leaves)

    def _append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        self._inner._append_pieces(pieces, count)

    def _read_kept(self, rows: Rows) -> Tree:
        return self._transform.invert(self._inner.read(rows), self.space)

    @property
    def can_overwrite(self) -> bool:
        return self._inner.can_overwrite

    def write(self, rows: Rows, values: Tree) -> None:
        self._inner.write(rows, self._stored_space.assemble(self._forward(self.space.split(NUMPY.convert(values)))))

    @property
    def _like(self) -> Any:
        return "tensor"  # Passing rows through the transform again might lose more.

    @property
    def _is_lossy(self) -> bool:
        return self._inner._is_lossy or not isinstance(self._transform, Flatten) or self._transform.dtype is not None


class _KeptFlattened(_KeptTransformed, FlattenedStorage, kind="flattened"):  # type: ignore[misc]
    def _make_transform(self) -> Transform:
        flatten = Flatten(dtype=self._options["dtype"])
        self._options["dtype"] = flatten.dtype
        return flatten

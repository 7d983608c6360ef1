"""Rows that are stored through an invertible transform, and read back in their own space."""

from collections.abc import Iterable, Iterator
from typing import Any

from uniframe_interface import Flatten, Space, Transform
from uniframe_interface.arrays import Leaves, Tree
from uniframe_interface.backends import NUMPY

from ..common import Rows
from ..files import Folder, PathLike
from ._column import Column, Options, State
from ._column_storage import ColumnStorage
from ._encoding import Encoder
from ._persist import create_column, create_storage, plain_options, restore_column
from ._spec import Choice, as_spec


class TransformedStorage(ColumnStorage):
    """Stores `transform.apply(rows)` in another storage, and reads through `transform.invert`.

    Raises:
        ValueError: From `create`, if the transform has no inverse.

    Examples:
        >>> storage = ud.TransformedStorage.create(ui.BoxSpace(0, 1, (2,)), transform=ui.Rescale(0, 255, "uint8"))
        >>> storage.append([[0.0, 1.0]])  # Each value takes one byte.
        >>> ud.StorageBatch(storage)[0].tolist()
        [0.0, 1.0]
    """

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
        return create_storage(cls, "transformed", space, path, {"transform": transform, "storage": storage, "fps": fps})


class FlattenedStorage(ColumnStorage):
    """Stores all the leaves of a row as one vector, and reads them back apart.

    Raises:
        ValueError: From `create`, if a leaf has no flat form, as text has none.

    Examples:
        >>> rows = {"position": np.zeros((4, 3)), "speed": np.ones(4)}
        >>> storage = ud.FlattenedStorage.create(ui.infer_space(rows, batched=True))
        >>> storage.append(rows)
        >>> ud.StorageBatch(storage)[0]["position"].tolist()
        [0.0, 0.0, 0.0]
    """

    @classmethod
    def create(
        cls, space: Space, path: PathLike | None = None, *, storage: Choice = "tensor", dtype: Any = None
    ) -> Any:
        """A new storage in the directory `path`, or in a temporary one. `dtype` is as for `Space.flatten`."""
        return create_storage(cls, "flattened", space, path, {"storage": storage, "dtype": dtype})


class TransformedColumn(Column):
    """Passes rows through a transform to another column, which lies in the subfolder `stored`."""

    is_costly = True

    def __init__(
        self, kind: str, folder: Folder, space: Space, options: Options, state: State, transform: Transform
    ) -> None:
        super().__init__(kind, folder, space, plain_options(options), state)
        if not transform.supports_inverse():
            raise ValueError(f"{type(transform).__name__} has no inverse, so its rows could not be read back")
        # What is stored depends only on the keys that the transform names.
        self._transform = transform.without_followers()
        stored_space = self._transform.output_space(space)
        inner_folder = folder.sub("stored")
        if state:
            self.inner = restore_column(state["inner"], stored_space, inner_folder)
        else:
            self.inner = create_column(as_spec(options["storage"]), stored_space, inner_folder, options.get("fps"))
        self.is_lossy = self.inner.is_lossy or not isinstance(transform, Flatten) or transform.dtype is not None

    def state(self) -> dict[str, Any]:
        return {"inner": self.inner.describe()}

    def rewind(self, state: State) -> None:
        self.inner.rewind(state["inner"]["state"])

    def __len__(self) -> int:
        return len(self.inner)

    def stored_rows(self) -> int:
        return self.inner.stored_rows()

    def leaf_columns(self) -> Iterator[Column]:
        return self.inner.leaf_columns()

    def tidy(self) -> None:
        self.inner.tidy()

    def settle(self) -> None:
        self.inner.settle()

    def _forward(self, leaves: Leaves) -> Leaves:
        return self.inner.space.coerce(self._transform.apply(self.space.assemble(leaves), self.space), None)

    def _admit(self, leaves: Leaves) -> Leaves:
        return self.inner.prepare(self._forward(leaves))

    def encoder(self) -> Encoder:
        return self.inner.encoder()

    def append(self, prepared: Leaves) -> None:
        self.inner.append(prepared)

    def append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        self.inner.append_pieces(pieces, count)

    def _read(self, rows: Rows) -> Tree:
        return self._transform.invert(self.inner.read(rows), self.space)

    @property
    def can_overwrite(self) -> bool:
        return self.inner.can_overwrite

    def write(self, rows: Rows, values: Tree) -> None:
        stored = self._forward(self.space.split(NUMPY.convert(values)))
        self.inner.write(rows, self.inner.space.assemble(stored))

    def equivalent(self) -> tuple[str, Options]:
        return "tensor", {}  # Passing rows through the transform again might lose more.


def transformed_column(folder: Folder, space: Space, options: Options, state: State) -> Column:
    given = options["transform"]
    transform = given if isinstance(given, Transform) else Transform.from_json(given)
    return TransformedColumn("transformed", folder, space, options, state, transform)


def flattened_column(folder: Folder, space: Space, options: Options, state: State) -> Column:
    flatten = Flatten(dtype=options["dtype"])
    return TransformedColumn("flattened", folder, space, {**options, "dtype": flatten.dtype}, state, flatten)

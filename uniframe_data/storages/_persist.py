"""Makes columns and the storages over them: new ones from a spec, and old ones from what a manifest says."""

import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from uniframe_interface import Space, Transform
from uniframe_interface.arrays import KeyPath
from uniframe_interface.spaces import CompositeSpace

from ..common import CorruptDataError, UnknownFormatError, uninterrupted
from ..files import Access, Folder, MemoryFolder, PathLike, absolute, prepare_destination, read_json
from ._column import DESCRIPTION_FILE, Column, Options
from ._spec import MEDIA, NAMES, StorageSpec, built_in_base, storage_named
from ._versions import STORAGE_FORMAT

_MAX_ROW_BYTES = 1 << 36
BAD_DESCRIPTION = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def _without_uses(saved: Any) -> Any:
    """A transform is the same storage option, whatever else it has been mapped over."""
    if isinstance(saved, dict):
        return {
            name: _without_uses(item) for name, item in saved.items() if name != "mapped_over" or "type" not in saved
        }
    return list(map(_without_uses, saved)) if isinstance(saved, list) else saved


def _plain(value: Any) -> Any:
    if isinstance(value, StorageSpec):
        return {"storage": value.name, "options": value.options}
    if isinstance(value, Transform):
        return _without_uses(value.without_followers().to_json())
    if hasattr(value, "to_json"):
        return value.to_json()
    if hasattr(value, "tolist"):
        return value.tolist()
    return float(value) if hasattr(value, "numerator") else str(value)


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options as a description holds them."""
    return json.loads(json.dumps(options, default=_plain))


def spec_from_plain(plain: Mapping[str, Any]) -> StorageSpec:
    options = dict(plain["options"])
    inner = options.get("storage")
    if isinstance(inner, dict) and inner.keys() == {"storage", "options"}:
        options["storage"] = spec_from_plain(inner)
    return storage_named(plain["storage"]).spec(**options)


@contextmanager
def described_in(path: PathLike) -> Iterator[None]:
    """Turns what a nonsensical description raises into an error that names its file."""
    try:
        yield
    except BAD_DESCRIPTION as error:
        raise CorruptDataError(f"does not describe its data: {type(error).__name__}: {error}", path) from None


def check_space(space: object) -> None:
    if not isinstance(space, Space):
        raise TypeError(f"expected a Space, got {space!r:.60}")


def create_column(spec: StorageSpec, space: Space, folder: Folder, fps: float | None = None) -> Column:
    """A new column, which has no files yet. `fps` is for those that take one and were not given one."""
    check_space(space)
    if isinstance(space, CompositeSpace) and not spec.takes_trees:
        return create_column(NAMES["dict"].spec(storage=spec, fps=fps), space, folder)
    if not spec.is_built_in:
        return MEDIA["custom"].new_column(folder, space, _custom_options(spec, fps), {})
    options = spec.parameters | dict(spec.options)
    if options.get("fps", 0) is None:
        options["fps"] = fps
    return MEDIA[spec.name].new_column(folder, space, options, {})


def _custom_options(spec: StorageSpec, fps: float | None) -> dict[str, Any]:
    options = dict(spec.options)
    base = built_in_base(spec.storage)
    takes_fps = base is not None and accepts(NAMES[base].create, fps=fps) and accepts(spec.storage.create, fps=fps)
    if takes_fps and fps is not None and options.get("fps") is None:
        options["fps"] = fps
    return {"name": spec.name, "options": options}


def restore_column(description: Mapping[str, Any], space: Space, folder: Folder) -> Column:
    """The column that gave this description. It looks at no file."""
    if description["storage"] not in MEDIA:
        raise UnknownFormatError(f"has the unknown storage {description['storage']!r}", folder.access.root)
    if any(leaf.row_bytes > _MAX_ROW_BYTES for leaf in space.leaves.values()):
        raise ValueError(f"a row of {space} is larger than the limit of {_MAX_ROW_BYTES} bytes")
    return MEDIA[description["storage"]].new_column(folder, space, description["options"], description["state"])


def accepts(function: Any, **options: Any) -> bool:
    """Whether a function takes these keyword arguments."""
    try:
        inspect.signature(function).bind_partial(**options)
    except TypeError:
        return False
    return True


def instantiate(cls: Any, base: Any, *arguments: Any, **options: Any) -> Any:
    """An instance of `cls`, from arguments for the constructor of the built-in class `base` that it derives from.

    A subclass's own constructor runs if it takes those arguments, or none.
    """
    if cls.__init__ is base.__init__ or _can_call(cls, arguments, options):
        return cls(*arguments, **options)
    storage = cls.__new__(cls)
    base.__init__(storage, *arguments, **options)
    if _can_call(cls, (), {}) and _can_call(base, (), {}):
        storage.__init__()
    return storage


def _can_call(cls: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    try:
        inspect.signature(cls.__init__).bind(None, *arguments, **options)
    except TypeError:
        return False
    return True


class StoredParts(NamedTuple):
    """What a DictStorage over a column is made from: that column, and a storage over each of its parts."""

    column: Any
    storages: dict[KeyPath, Any]


def storage_over(column: Any, subclass: type | None = None) -> Any:
    """The storage that reads and writes a column. It or its parts are of `subclass`, where that is of their kind."""
    base = MEDIA[column.kind].storage
    is_of_subclass = subclass is not None and built_in_base(subclass) == column.kind
    cls = subclass if is_of_subclass else base
    if column.kind != "dict":
        return instantiate(cls, base, column)
    parts = {path: storage_over(part, None if is_of_subclass else subclass) for path, part in column.parts.items()}
    return instantiate(cls, base, StoredParts(column, parts))


def _private_folder(in_memory: bool) -> Folder:
    folder = MemoryFolder() if in_memory else Folder.temporary()
    folder.access.allow_pickle = True  # It holds only what this program puts in.
    return folder


def create_storage(cls: type, kind: str, space: Space, path: PathLike | None, options: Options) -> Any:
    """What `create` returns: a storage in a new or empty directory, or else in memory or a temporary one."""
    spec = NAMES[kind].spec(**options)
    if path is None:
        in_memory = not MEDIA[kind].needs_files and options.get("packed", True)
        return storage_over(create_column(spec, space, _private_folder(in_memory)), cls)
    root = absolute(path)
    column = create_column(spec, space, Folder(Access(root, allow_pickle=True)))

    def write_description() -> None:
        prepare_destination(root, refusal="holds data already; load it, or choose another path")
        column.flush()

    uninterrupted(write_description)
    return storage_over(column, cls)


def create_in_memory(spec: StorageSpec, space: Space) -> Any | None:
    """A storage that has no files, or None unless it is of a built-in kind that needs none.

    A built-in one keeps its rows in a `MemoryColumn`, unless they are plain tensors.
    """
    base = built_in_base(spec.storage)
    if base is None or MEDIA[base].needs_files:
        return None
    if not spec.is_built_in:
        return spec.create(space)
    if base == "tensor":
        if not any(leaf.dtype.hasobject for leaf in space.leaves.values()):
            return spec.create(space)
        spec = spec.storage.spec()  # Text is on the host, whatever the device is.
    return storage_over(create_column(spec, space, _private_folder(in_memory=True)))


def load_column(root: Path, allow_pickle: bool = False, hwaccel: str | None = None) -> Column:
    """The column of a storage that was created at `root`."""
    description = read_json(root / DESCRIPTION_FILE)
    STORAGE_FORMAT.check(description, root / DESCRIPTION_FILE)
    with described_in(root / DESCRIPTION_FILE):
        folder = Folder(Access(root, allow_pickle=allow_pickle, hwaccel=hwaccel))
        column = restore_column(description, Space.from_json(description["space"]), folder)
    column.requires = description.get("requires", [])
    return column


def load_storage(cls: type, path: PathLike, allow_pickle: bool = False, hwaccel: str | None = None) -> Any:
    """What `load` returns."""
    root = absolute(path)
    column = load_column(root, allow_pickle, hwaccel)
    with described_in(root / DESCRIPTION_FILE):
        for part in column.leaf_columns():
            part.check_allowed()
            part.check_files()
    storage = storage_over(column, cls)
    if not isinstance(storage, cls) and column.kind != "dict":
        raise UnknownFormatError(f"holds a {column.kind} storage, not a {cls.__name__}", root)
    return storage

"""Makes kept storages, and restores them from their descriptions."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from uniframe_interface import Space
from uniframe_interface.spaces import CompositeSpace

from ..common import CorruptDataError, UnknownFormatError, uninterrupted
from ..files import Access, Folder, MemoryFolder, PathLike, absolute, prepare_destination, read_json
from ._base import Storage
from ._kept import DESCRIPTION_FILE, FORMAT_VERSION, KINDS, KeptStorage
from ._spec import NAMES, StorageSpec, storage_named

_MAX_ROW_BYTES = 1 << 36
BAD_DESCRIPTION = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def _plain(value: Any) -> Any:
    if isinstance(value, StorageSpec):
        return {"storage": value.name, "options": value.options}
    if hasattr(value, "to_json") or hasattr(value, "tolist"):
        return value.to_json() if hasattr(value, "to_json") else value.tolist()
    return float(value) if hasattr(value, "numerator") else str(value)


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options as a description holds them."""
    return json.loads(json.dumps(options, default=_plain))


def spec_from_plain(plain: Mapping[str, Any]) -> StorageSpec:
    options = dict(plain["options"])
    if isinstance(inner := options.get("storage"), dict) and inner.keys() == {"storage", "options"}:
        options["storage"] = spec_from_plain(inner)
    return storage_named(plain["storage"]).spec(**options)


def build(spec: StorageSpec, space: Space, folder: Folder, fps: float | None = None) -> KeptStorage:
    """A new storage. `fps` is for those that take one and were not given one."""
    if not isinstance(space, Space):
        raise TypeError(f"expected a Space, got {space!r:.60}")
    if not spec.is_built_in:
        return KINDS["custom"](folder, space, {"name": spec.name, "options": spec.options}, {})
    if isinstance(space, CompositeSpace) and not KINDS[spec.name]._takes_trees:
        return build(NAMES["dict"].spec(storage=spec, fps=fps), space, folder)
    options = spec.parameters | dict(spec.options)
    if options.get("fps", 0) is None:
        options["fps"] = fps
    return KINDS[spec.name]._class_for(space)(folder, space, options, {})


def restore(description: Mapping[str, Any], space: Space, folder: Folder) -> KeptStorage:
    if description["storage"] not in KINDS:
        raise UnknownFormatError(f"has the unknown storage {description['storage']!r}", folder.access.root)
    if any(leaf.row_bytes > _MAX_ROW_BYTES for leaf in space.leaves.values()):
        raise ValueError(f"a row of {space} is larger than the limit of {_MAX_ROW_BYTES} bytes")
    return KINDS[description["storage"]]._class_for(space)(folder, space, description["options"], description["state"])


@contextmanager
def described_in(path: PathLike) -> Iterator[None]:
    """Turns what a nonsensical description raises into an error that names its file."""
    try:
        yield
    except BAD_DESCRIPTION as error:
        raise CorruptDataError(f"does not describe its data: {type(error).__name__}: {error}", path) from None


def check_version(description: Mapping[str, Any], path: Path) -> None:
    if (version := description.get("version")) != FORMAT_VERSION:
        cause = f"has format version {version!r}, and this release reads version {FORMAT_VERSION}; upgrade uniframe"
        raise UnknownFormatError(cause, path)


def create(spec: StorageSpec, space: Space, path: PathLike | None) -> Any:
    """A storage by itself, in a new or empty directory, or else in memory or a temporary one."""
    if path is None:
        in_memory = not KINDS[spec.name]._needs_files and spec.options.get("packed", True)
        folder = MemoryFolder() if in_memory else Folder.temporary()
        folder.access.allow_pickle = True  # It holds only what this program puts in.
        return build(spec, space, folder)
    root = absolute(path)
    storage = build(spec, space, Folder(Access(root, allow_pickle=True)))

    def write_description() -> None:
        prepare_destination(root, refusal="holds data already; load it, or choose another path")
        storage.flush()

    uninterrupted(write_description)
    return storage


def load(expected: type[Storage], path: PathLike, allow_pickle: bool = False, hwaccel: str | None = None) -> Any:
    root = absolute(path)
    description = read_json(root / DESCRIPTION_FILE)
    check_version(description, root / DESCRIPTION_FILE)
    with described_in(root / DESCRIPTION_FILE):
        folder = Folder(Access(root, allow_pickle=allow_pickle, hwaccel=hwaccel))
        storage = restore(description, Space.from_json(description["space"]), folder)
        for part in storage._leaf_storages():
            part._check_allowed()
            part._check_files()
    if not isinstance(storage, expected) and storage._kind != "dict":
        raise UnknownFormatError(f"holds a {storage._kind} storage, not a {expected.__name__}", root)
    return storage

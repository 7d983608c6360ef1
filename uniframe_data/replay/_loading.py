"""Restores a saved buffer, a block at a time."""

import importlib.util
import os
import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from uniframe_interface import ComputeBackend, get_backend

from ..files import Folder, PathLike, writing
from ..samplers import Sampler
from ..storages import TensorStorage
from ..storages._persist import described_in, spec_from_plain
from ._blocks import (
    MANIFEST,
    SEGMENTS,
    check_pickle_allowed,
    ledger_columns,
    read_array,
    read_block,
    read_manifest,
    saved_space,
    spans_of,
)
from ._contents import Contents
from ._layout import next_of, wire_bytes
from ._saving import link_tree, save
from ._segments import SegmentColumn
from ._tables import END, HIGH, OLDEST

if TYPE_CHECKING:
    from ._buffer import ReplayBuffer

B = TypeVar("B", bound="ReplayBuffer")


def _state(root: Path, value: Any) -> Any:
    if isinstance(value, dict):
        return (
            read_array(root, value) if "block" in value else {k: _state(root, v) for k, v in value["entries"].items()}
        )
    return [_state(root, item) for item in value] if isinstance(value, list) else value


def _saved_backend(name: str, device: Any = None) -> ComputeBackend:
    if name in ("torch", "jax") and importlib.util.find_spec(name):
        return get_backend(name, device)
    if name != "numpy":
        warnings.warn(f"the buffer gave {name} arrays, but that backend is not here; it gives numpy's", stacklevel=4)
    return get_backend()


def _fill(contents: Contents, root: Path, manifest: Mapping[str, Any]) -> None:
    ledger, layout = contents.ledger, contents.layout
    tables = {name: read_array(root, entry) for name, entry in manifest["tables"].items()}
    for name in ("head", "streams", "tails"):
        getattr(ledger, name)[...] = tables[name]
    contents.grow_frames(int(ledger.head[HIGH]) + 2)
    own = {str(number): contents.columns[path] for number, path in enumerate(layout.leaves) if path in contents.columns}
    for name, column in (ledger_columns(ledger) | own).items():
        entry = manifest["columns"][name]
        for number, *_ in entry["state"]["segments"] if isinstance(column, SegmentColumn) else ():
            with writing(target := contents.memory.folder.path / str(int(number))):
                link_tree(root / SEGMENTS / target.name, target)
        column.set_state(entry["state"])
        for start, stop, block in spans_of(entry):
            column.restore(start, stop, read_block(root, block))
    if not 0 <= ledger.ids.start <= ledger.ids.stop <= ledger.ids.start + ledger.capacity:
        raise ValueError(f"the ids {ledger.ids} do not fit the capacity")
    ledger.rebuild()
    if tables["last"].shape == ledger.last.shape:
        ledger.last[...] = tables["last"]
    else:  # It was on a device, where observations are not compared.
        lengths = ledger.streams[:, END] - ledger.streams[:, OLDEST]
        newest = ledger.ids_of_rows(np.cumsum(lengths)[lengths > 0] - 1)
        for path, offset in layout.in_last.items() if len(newest) else ():
            data = wire_bytes(layout.leaves[path], contents.read({next_of(path): newest})[next_of(path)])
            rows = np.frombuffer(data, np.uint8).reshape(len(newest), -1)
            ledger.last[lengths > 0, offset : offset + rows.shape[1]] = rows


def load(
    kind: type[B],
    root: Path,
    backend: Any,
    device: Any,
    sampler: Sampler | None,
    path: PathLike | None,
    allow_pickle: bool,
) -> B:
    manifest, keeps_devices = read_manifest(root), backend is None and device is None
    if sampler is None and manifest.get("sampler") is None:
        raise ValueError(f"the sampler of {root} holds code, which is not saved; pass it as sampler=")
    with described_in(root / MANIFEST):
        saved, settings = manifest["backend"], {name: manifest[name] for name in ("n_step", "gamma", "frame_stack")}
        sampler = sampler or Sampler._from_json(manifest["sampler"])
        choices = manifest.get("choices", {"listed": []})
        storage = {p if isinstance(p, str) else tuple(p): spec_from_plain(spec) for p, spec in choices["listed"]}
        space, specs = saved_space(manifest) if "space" in manifest else (None, {})
    compute = _saved_backend(*saved) if keeps_devices else get_backend(backend or saved[0], device)
    buffer = kind._new_for_loading(
        manifest,
        backend=compute,
        sampler=sampler,
        storage=storage.get(()) if choices.get("is_single") else storage,
        path=root if path is None and manifest["is_mapped"] and os.access(root, os.W_OK) else path,
        **settings,
    )
    if space is not None:
        check_pickle_allowed(root, space.leaves, allow_pickle)
        if not keeps_devices or compute.name != saved[0]:
            specs = {p: TensorStorage.spec() if spec.storage is TensorStorage else spec for p, spec in specs.items()}
        contents = buffer._contents_for(space, specs, manifest["shares_frames"])
    with described_in(root / MANIFEST):
        if space is not None:
            _fill(contents, root, manifest)
            buffer._attach(contents)
            buffer._saves[manifest["save"]] = contents.tick(), contents.ledger.ids.stop
        buffer._sampling._rng.bit_generator.state = manifest["random"]
        sampler._restore(buffer._steps, buffer._sampling._state, _state(root, manifest["sampling"]))
    return buffer


def _unpickle(kind: type[B], files: dict[str, bytes], backend: ComputeBackend, sampler: bytes) -> B:
    folder = Folder.temporary()
    for name, content in files.items():
        folder.put(name, content)
    manifest = read_manifest(folder.path)
    is_same = manifest["backend"][0] in ("numpy", "torch", "jax")
    buffer = load(kind, folder.path, None if is_same else backend, None, pickle.loads(sampler), None, True)
    buffer._memory.within = folder  # A mapped buffer has its scratch directory there.
    return buffer


def reduce(buffer: "ReplayBuffer") -> tuple[Any, ...]:
    """A pickle is a copy of the buffer as it is now."""
    import cloudpickle

    folder = Folder.temporary()
    save(buffer, folder.path)
    files = {p.relative_to(folder.path).as_posix(): p.read_bytes() for p in folder.path.rglob("*") if p.is_file()}
    return _unpickle, (type(buffer), files, buffer.backend, cloudpickle.dumps(buffer.sampler))

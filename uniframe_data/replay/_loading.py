"""Restores a saved buffer, a block at a time."""

import importlib.util
import os
import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from uniframe_interface import ComputeBackend, get_backend

from ..batches import Batch
from ..files import Folder, PathLike, writing
from ..samplers import Sampler, sampler_from_json
from ..storages import TensorStorage, described_in, spec_from_plain
from ._blocks import (
    MANIFEST,
    SEGMENTS,
    check_pickle_allowed,
    index_columns,
    index_tables,
    read_array,
    read_block,
    read_manifest,
    saved_space,
    spans_of,
)
from ._layout import leaf_payload
from ._reading import core_of
from ._saving import link_tree, save
from ._segments import SegmentedSlots
from ._shared_memory import InSharedMemory
from ._store import StepStore
from ._tables import HIGH

B = TypeVar("B", bound=Batch)


def _state(root: Path, value: Any) -> Any:
    """A sampler's state, with its arrays read from their blocks."""
    if isinstance(value, list):
        return [_state(root, item) for item in value]
    if not isinstance(value, dict):
        return value
    if "block" in value:
        return read_array(root, value)
    return {name: _state(root, item) for name, item in value["entries"].items()}


def _saved_backend(name: str, device: Any = None) -> ComputeBackend:
    if name in ("torch", "jax") and importlib.util.find_spec(name):
        return get_backend(name, device)
    if name != "numpy":
        warnings.warn(f"the buffer gave {name} arrays, but that backend is not here; it gives numpy's", stacklevel=4)
    return get_backend()


def _fill(store: StepStore, root: Path, manifest: Mapping[str, Any]) -> None:
    index = store.index
    saved = {name: read_array(root, entry) for name, entry in manifest["tables"].items()}
    was_compared = saved["last"].shape == index.last.shape  # The host compares no observation of a device.
    for name, table in index_tables(index).items():
        if name != "last" or was_compared:
            table[...] = saved[name]
    store.grow_frames(int(index.head[HIGH]) + 2)
    own = {str(number): store.slots[path] for number, path in enumerate(store.layout.leaves) if path in store.slots}
    for name, column in (index_columns(index) | own).items():
        entry = manifest["columns"][name]
        for number, *_ in entry["state"]["segments"] if isinstance(column, SegmentedSlots) else ():
            target = store.memory.folder.path / str(int(number))
            with writing(target):
                link_tree(root / SEGMENTS / target.name, target)
        column.set_state(entry["state"])
        for start, stop, block in spans_of(entry):
            column.restore(start, stop, read_block(root, block))
    if not 0 <= index.ids.start <= index.ids.stop <= index.ids.start + index.capacity:
        raise ValueError(f"the ids {index.ids} do not fit the capacity")
    index.rebuild()
    if not was_compared:
        _note_newest_observations(store)


def _note_newest_observations(store: StepStore) -> None:
    """Gives the index each stream's newest next_obs, which the next step's obs is compared with."""
    index = store.index
    layout = store.layout
    if layout.shares:
        streams = np.flatnonzero(~index.has_ended())
        rows = index.tails[streams, -1].astype(np.int64)
    else:
        parts = index.stream_rows()
        streams = np.flatnonzero(parts.lengths)
        rows = index.ids_of_rows(parts.ends[streams] - 1) % index.capacity
    for path, offset in layout.in_last.items() if len(streams) else ():
        values = store.slots[path if layout.shares else layout.next_of(path)].get(rows)
        data = np.frombuffer(leaf_payload(layout.leaves[path], values), np.uint8).reshape(len(streams), -1)
        index.last[streams, offset : offset + data.shape[1]] = data


def _new_buffer(kind: Any, manifest: Mapping[str, Any], **options: Any) -> Any:
    if issubclass(kind, InSharedMemory):
        options["writers"] = manifest["streams"] // (manifest["num_envs"] or 1)
        options = {name: value for name, value in options.items() if name != "storage" or value}
        is_shared = manifest.get("is_shared", options["writers"] > 1)  # The first release did not say.
        if options.pop("path") or not is_shared:
            raise ValueError("only a SharedReplayBuffer's save loads as one; extend() a new one with another's rows")
    buffer = kind(manifest["capacity"], manifest["num_envs"], **options)
    core_of(buffer).stream_count = manifest["streams"]
    return buffer


def load(
    kind: type[B],
    root: Path,
    backend: Any,
    device: Any,
    sampler: Sampler | None,
    path: PathLike | None,
    allow_pickle: bool,
) -> B:
    """See `ReplayBuffer.load`."""
    manifest = read_manifest(root)
    keeps_devices = backend is None and device is None
    if sampler is None and manifest.get("sampler") is None:
        raise ValueError(f"the sampler of {root} holds code, which is not saved; pass it as sampler=")
    with described_in(root / MANIFEST):
        saved = manifest["backend"]
        settings = {name: manifest[name] for name in ("n_step", "gamma", "frame_stack")}
        settings |= {"roles": manifest["roles"]} if manifest.get("roles") else {}  # A subclass may not take any.
        sampler = sampler or sampler_from_json(manifest["sampler"])
        choices = manifest.get("choices", {"listed": []})
        storage = {p if isinstance(p, str) else tuple(p): spec_from_plain(spec) for p, spec in choices["listed"]}
        space, specs = saved_space(manifest) if "space" in manifest else (None, {})
        states = {leaf: manifest["columns"].get(str(number), {}).get("state", {}) for number, leaf in enumerate(specs)}
        in_segments = [leaf for leaf, state in states.items() if "segments" in state]
    compute = _saved_backend(*saved) if keeps_devices else get_backend(backend or saved[0], device)
    buffer = _new_buffer(
        kind,
        manifest,
        backend=compute,
        sampler=sampler,
        storage=storage.get(()) if choices.get("is_single") else storage,
        path=root if path is None and manifest["is_mapped"] and os.access(root, os.W_OK) else path,
        **settings,
    )
    core = core_of(buffer)
    if space is not None:
        check_pickle_allowed(root, space.leaves, allow_pickle)
        if not keeps_devices or compute.name != saved[0]:
            specs = {p: TensorStorage.spec() if spec.storage is TensorStorage else spec for p, spec in specs.items()}
        store = core.new_store(space, specs, manifest["shares_frames"], in_segments)
    with described_in(root / MANIFEST):
        if space is not None:
            _fill(store, root, manifest)
            core.attach(store)
            core.saves[manifest["save"]] = store.tick(), store.index.next_id
        buffer.sample_reader.rng.bit_generator.state = manifest["random"]
        buffer.sample_reader.restore(_state(root, manifest["sampling"]))
    return buffer


def _unpickle(kind: type[B], files: dict[str, bytes], backend: ComputeBackend, sampler: bytes) -> B:
    """Stored pickles name this function, so its module, name and arguments must stay."""
    folder = Folder.temporary()
    for name, content in files.items():
        folder.put(name, content)
    manifest = read_manifest(folder.path)
    is_same = manifest["backend"][0] in ("numpy", "torch", "jax")
    buffer = load(kind, folder.path, None if is_same else backend, None, pickle.loads(sampler), None, True)
    core_of(buffer).memory.within = folder  # A mapped buffer has its scratch directory there.
    return buffer


def reduce(buffer: Batch) -> tuple[Any, ...]:
    """A pickle is a copy of the buffer as it is now."""
    import cloudpickle

    folder = Folder.temporary()
    core = core_of(buffer)
    save(core, folder.path)
    files = {p.relative_to(folder.path).as_posix(): p.read_bytes() for p in folder.path.rglob("*") if p.is_file()}
    return _unpickle, (type(buffer), files, buffer.backend, cloudpickle.dumps(core.front.sample_reader.sampler))

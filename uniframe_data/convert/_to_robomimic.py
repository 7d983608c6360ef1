"""Writes a Batch as one HDF5 file in robomimic's layout."""

import json
import warnings
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from uniframe_interface import TextSpace
from uniframe_interface.arrays import KeyPath, describe_key
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace, NumericSpace

from ..batches import Batch, next_values, pictures, read_leaves
from ..common import DataWarning, spans, step_names
from ..datasets import to_plain
from ._numbering import TASK, Note, has_task_texts
from ._report import KeyReport, stored_bytes
from ._sources import Gathered
from ._workshop import Job, Workshop, build_whole

_FILE = "demo.hdf5"
_OF_THE_SOURCE = ("format", "version", "splits", "total")
_OF_THE_EPISODE = ("name", "num_samples")
_GYM_ENVIRONMENT = 2  # robomimic's number for an environment that it has no class of its own for.
_USUAL_NAMES = {
    "actions": step_names.ACTION,
    "rewards": step_names.REWARD,
    "dones": (*step_names.DONE, *step_names.TERMINATED),
}
_GROUPS = {"obs": step_names.OBSERVATION, "next_obs": step_names.NEXT_OBSERVATION}


def _name_of(path: KeyPath, is_picture: bool) -> str:
    """robomimic looks for observations one level below `obs` and `next_obs`."""
    path = tuple(part.removeprefix("/") for part in path)  # As in the name of a topic.
    dotted = ".".join(path).replace("/", ".")
    for group, spellings in _GROUPS.items():
        for spelling in spellings:
            if dotted == spelling:
                return f"{group}/{'image' if is_picture else 'flat'}"
            if dotted.startswith(f"{spelling}."):
                return f"{group}/{dotted.removeprefix(f'{spelling}.')}"
    return f"obs/{dotted}" if is_picture or dotted == "state" else "/".join(part.replace("/", ".") for part in path)


def _plan_names(source: Batch, note: Note) -> dict[str, KeyPath]:
    leaves = source.space.leaves
    cameras = pictures(source)
    chosen: dict[KeyPath, str] = {}
    for name, spellings in _USUAL_NAMES.items():
        found = next((each for each in (name, *spellings) if (each,) in leaves), None)
        if found is not None:
            chosen[found,] = name
    if "actions" not in chosen.values():
        raise ValueError(f"robomimic needs a key of actions, and there is none among {source.keys()}; use ui.Rename")
    names: dict[str, KeyPath] = {}
    for path, leaf in leaves.items():
        is_number = isinstance(leaf, NumericSpace) and leaf.dtype.kind in "biufc"
        if not is_number and not isinstance(leaf, TextSpace):
            raise ValueError(f"{describe_key(path)} is {leaf.summary()}, which robomimic cannot hold; leave it out")
        name = chosen.get(path) or _name_of(path, path in cameras)
        if name in names or any(part in ("", ".") for part in name.split("/")):
            raise ValueError(f"{describe_key(path)} cannot be called {name!r} in robomimic; rename it with ui.Rename")
        names[name] = path
    if cameras and any(stored_bytes(source, path) < len(source) * leaves[path].row_bytes / 4 for path in cameras):
        note("robomimic keeps pictures as gzipped arrays, which are exact, but far larger than video")
    return names


def _set_attributes(node: Any, metadata: dict[str, Any], note: Note) -> None:
    """What HDF5 has no type for is JSON text."""
    for name, value in metadata.items():
        try:
            is_plain = isinstance(value, str | bool | int | float | np.generic) or (
                isinstance(value, np.ndarray) and not value.dtype.hasobject
            )
            if value is not None:
                node.attrs[name] = value if is_plain else json.dumps(to_plain(value))
        except (TypeError, ValueError, OSError, RuntimeError) as error:
            note(f"the metadata {name!r} is not kept ({error})")


class _Demos:
    """Writes each episode as a file of its own, with one group."""

    def __init__(self, source: Batch, names: dict[str, KeyPath], note: Note) -> None:
        self._source = source
        self._note = note
        self.arrays = {name: (source.select(path), path) for name, path in names.items()}
        for name, path in names.items():
            following = next_values(source, [path]) if name.startswith("obs/") else None
            if following is not None and f"next_{name}" not in names:
                self.arrays[f"next_{name}"] = following, path

    def _create(self, demo: Any, name: str, leaf: LeafSpace, length: int) -> Any:
        dtype = h5py.string_dtype() if leaf.dtype.hasobject else leaf.dtype
        is_large = leaf.row_bytes > 4096
        packing = {"chunks": (1, *leaf.shape), "compression": "gzip"} if is_large else {}
        array = demo.create_dataset(name, (length, *leaf.shape), dtype, **packing)
        if getattr(leaf, "names", None):
            array.attrs["names"] = json.dumps(getattr(leaf, "names"))  # noqa: B009
        return array

    def write(self, episode: int, folder: Path) -> dict[str, int]:
        """Returns the bytes of each array."""
        start = int(self._source.episodes.starts[episode])
        length = int(self._source.episodes.lengths[episode])
        metadata = self._source.episodes.metadata(episode)
        if has_task_texts(self._source):
            metadata["task"] = read_leaves(self._source.select(TASK), np.array([start]))[TASK][0]
        if isinstance(metadata.get("task"), str):
            metadata.setdefault("ep_meta", json.dumps({"lang": metadata["task"]}))
        with h5py.File(folder / _FILE, "w") as file:
            demo = file.create_group("demo")
            kept = {name: value for name, value in metadata.items() if name not in _OF_THE_EPISODE}
            _set_attributes(demo, kept | {"num_samples": length}, self._note)
            for name, (batch, path) in self.arrays.items():
                array = self._create(demo, name, batch.space.leaves[path], length)
                for rows in spans(start, length, batch.space):
                    array[rows[0] - start : rows[-1] + 1 - start] = to_host(read_leaves(batch, rows)[path])
            return {name: demo[name].id.get_storage_size() for name in self.arrays}


def _join(gathered: Gathered, workshop: Workshop, note: Note) -> None:
    source = gathered.batch
    metadata = {name: value for name, value in source.metadata.items() if name not in _OF_THE_SOURCE}
    metadata.setdefault("env_args", json.dumps({"env_name": "", "type": _GYM_ENVIRONMENT, "env_kwargs": {}}))
    with h5py.File(workshop.result / _FILE, "w") as file:
        data = file.create_group("data")
        _set_attributes(data, metadata | {"total": len(source)}, note)
        for episode in range(len(source.episodes)):
            with h5py.File(workshop.staged / str(episode) / _FILE) as staged:
                file.copy(staged["demo"], data, f"demo_{episode}")
        for name, members in gathered.splits.items():
            file[f"mask/{name.replace('/', '.')}"] = np.array([f"demo_{episode}" for episode in members], "S")


def to_robomimic(gathered: Gathered, storage: Any, job: Job) -> list[KeyReport]:
    """Writes a file that appears whole or not at all, and reports on each key."""
    if storage:
        raise ValueError("robomimic keeps every key as an array, so there is no storage to choose")
    source = gathered.batch

    def build(workshop: Workshop) -> list[KeyReport]:
        names = _plan_names(source, job.notes.add)
        if gathered.side_files:
            job.notes.add(f"one HDF5 file has no place for the side files {list(gathered.side_files)}")
        job.notes.warn(stacklevel=5)
        later: list[str] = []
        sizes: list[dict[str, int]] = []
        workshop.stage(source.episodes.lengths.tolist(), _Demos(source, names, later.append).write, sizes.append)
        _join(gathered, workshop, later.append)
        if later:
            warnings.warn("; ".join(dict.fromkeys(later)), DataWarning, stacklevel=5)
        return [
            KeyReport(name, "hdf5", stored_bytes(source, path), sum(each[name] for each in sizes))
            for name, path in names.items()
        ]

    return build_whole(job, build, _FILE)

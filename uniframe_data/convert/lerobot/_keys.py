"""What each key becomes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from uniframe_interface import RaggedSpace, TextSpace
from uniframe_interface.arrays import KeyPath, describe_key, is_under
from uniframe_interface.spaces import LeafSpace

from ...batches import Batch
from ...batches._pictures import pictures
from ...storages import ImageStorage, VideoStorage
from ...storages._spec import Choices, StorageSpec, assign, chosen_nodes
from ...storages.arrow._build import check_fits_arrow
from .._numbering import Note
from ._language import LANGUAGE_TYPES
from ._video import copyable_runs

COUNTERS = ("frame_index", "episode_index", "index", "task_index")
_TIME_TOLERANCE = 1e-4


@dataclass
class Key:
    """`kind` is "video", "image" or "column". `spec` is how to encode what is not copied."""

    path: KeyPath
    name: str
    leaf: LeafSpace
    kind: str
    spec: StorageSpec | None = None
    is_copied: bool = False

    @property
    def is_depth(self) -> bool:
        return self.kind != "column" and self.leaf.dtype != np.uint8

    @property
    def is_language(self) -> bool:
        return self.name in LANGUAGE_TYPES and self.leaf == TextSpace()

    def feature(self) -> dict[str, Any]:
        leaf = self.leaf
        if self.is_language:
            return {"dtype": "language", "shape": [1], "names": None}
        if self.kind == "column":
            names = getattr(leaf, "names", None)
            dtype = "string" if isinstance(leaf, TextSpace) else leaf.dtype.name
            return {"dtype": dtype, "shape": list(leaf.shape or [1]), "names": names and list(names)}
        info: dict[str, Any] = {"is_depth_map": self.is_depth}
        if self.is_depth:
            info["depth_unit"] = getattr(leaf, "units", None) or ("m" if leaf.dtype.kind == "f" else "mm")
        return {"dtype": self.kind, "shape": list(leaf.shape), "names": ["height", "width", "channels"], "info": info}


def episode_rows(batch: Batch) -> list[range]:
    return [
        range(start, start + length)
        for start, length in zip(batch.episodes.starts, batch.episodes.lengths, strict=True)
    ]


def _is_on_the_clock(batch: Batch, fps: float) -> bool:
    rows = np.arange(len(batch))
    times = batch.select("timestamp")._read_leaves(rows).get(("timestamp",))
    expected = ((rows - batch._bounds(rows)[0]) / fps).astype(np.float32)
    return times is not None and times.size == len(rows) and np.allclose(times.ravel(), expected, 0, _TIME_TOLERANCE)


def _name_of(batch: Batch, path: KeyPath, fps: float, note: Note) -> str | None:
    """None for what LeRobot keeps in its own way."""
    name, leaves = ".".join(path).replace("/", "."), batch.space.leaves
    is_task = name == "task" and leaves[path] == TextSpace()
    is_counter = name in COUNTERS and {("episode_index",), ("index",)} <= set(leaves)
    if is_task or is_counter or (name == "timestamp" and _is_on_the_clock(batch, fps)):
        return None
    if name in (*COUNTERS, "timestamp", "task"):
        note(f"LeRobot has a {name!r} of its own, so the source's is 'source.{name}'")
        return f"source.{name}"
    return name


def _plan(batch: Batch, key: Key, spec: StorageSpec | None, is_picture: bool) -> None:
    leaf = key.leaf
    is_colour = leaf.dtype == np.uint8 and leaf.shape[2:] == (3,)
    is_depth = leaf.dtype in (np.uint16, np.float32) and leaf.shape[2:] == (1,)
    if spec is None or (spec.storage is VideoStorage and not spec.options):
        if is_colour and all(copyable_runs(batch._origin(key.path, np.array(rows))) for rows in episode_rows(batch)):
            key.kind, key.is_copied = "video", True
            return
        spec = spec or (ImageStorage.spec() if is_picture and (is_colour or is_depth) else None)
    if spec is None or spec.name == "tensor":
        check_fits_arrow(key.path, leaf)
        if (
            isinstance(leaf, RaggedSpace)
            or len(leaf.shape) > 5
            or not all(leaf.shape)
            or (leaf.dtype.hasobject and leaf.shape)
        ):
            raise ValueError(f"{describe_key(key.path)} is {leaf.summary()}, which LeRobot cannot hold; leave it out")
    elif (spec.storage is VideoStorage and is_colour) or (spec.storage is ImageStorage and (is_colour or is_depth)):
        key.kind, key.spec = spec.name, spec
    else:
        raise ValueError(
            f"{describe_key(key.path)}: LeRobot has tensors, colour or depth as image, and colour as video"
        )


def plan_keys(batch: Batch, storage: Choices, fps: float, note: Note) -> list[Key]:
    nodes, specs, shown = chosen_nodes(batch.space.leaves, storage), assign(batch.space, storage), pictures(batch)
    keys: dict[str, Key] = {}
    for path, leaf in batch.space.leaves.items():
        if (name := _name_of(batch, path, fps, note)) is not None:
            if name in keys or not name.strip(".") or "\\" in name:
                raise ValueError(f"{describe_key(path)} cannot be called {name!r} in LeRobot; rename it")
            keys[name] = Key(path, name, leaf, "column")
            _plan(batch, keys[name], specs.get(path) if any(is_under(path, n) for n in nodes) else None, path in shown)
            spec = keys[name].spec
            if keys[name].is_depth and spec is not None and spec.options not in ({}, {"format": "tiff"}):
                note(f"{dict(spec.options)} has no effect on {name!r}, since LeRobot keeps depth as TIFF")
            if batch._one_step_on([path]) is not None:
                note("LeRobot has no place for the observation after an episode's last step, which is not kept")
    return list(keys.values())

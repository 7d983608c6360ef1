"""What each key becomes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, RaggedSpace, TextSpace
from uniframe_interface.arrays import Host, KeyPath, describe_key, is_under
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace

from ...batches import Batch, next_values, origin_of, pictures, read_leaves
from ...storages import Choices, ImageStorage, StorageSpec, VideoStorage, assign, chosen_nodes
from ...storages.arrow.tables import check_fits_arrow
from .._numbering import EPISODE_INDEX, INDEX, Note, distinct_values, has_integers, has_listed_tasks, has_task_texts
from .._storages import is_from_video
from ._language import LANGUAGE_TYPES, language_array
from ._video import copyable_runs

COUNTERS = ("frame_index", "episode_index", "index", "task_index")
_TIME_TOLERANCE = 1e-4
_MOST_AXES = 5
_FRAME_INDEX = ("frame_index",)


@dataclass
class Key:
    """A key of the source, and how it is written.

    `kind` is "video", "image" or "column". `spec` is how to encode what is not copied.
    """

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

    @property
    def says_more_than_feature(self) -> bool:
        """Whether its space has what a feature of LeRobot cannot state, such as bounds or units."""
        leaf = self.leaf
        if self.kind != "column" or leaf.dtype.hasobject:
            return False
        return leaf != BoxSpace(None, None, leaf.shape, leaf.dtype, names=getattr(leaf, "names", None))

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


def _is_on_the_clock(batch: Batch, path: KeyPath, fps: float) -> bool:
    rows = np.arange(len(batch))
    times = to_host(read_leaves(batch.select(path), rows)[path])
    if times.dtype.kind not in "fiu" or times.size != len(rows):
        return False
    steps = rows - batch.episodes.starts.repeat(batch.episodes.lengths)
    if has_integers(batch, _FRAME_INDEX):  # An episode that was trimmed begins later, by as many frames.
        firsts = to_host(read_leaves(batch.select(_FRAME_INDEX), batch.episodes.starts)[_FRAME_INDEX])
        if _are_times_of(times, steps + firsts.ravel().repeat(batch.episodes.lengths), fps):
            return True
    return _are_times_of(times, steps, fps)


def _are_times_of(times: Host, frames: Host, fps: float) -> bool:
    return np.allclose(times.ravel(), (frames / fps).astype(np.float32), 0, _TIME_TOLERANCE)


def _is_rebuilt(batch: Batch, path: KeyPath, name: str, fps: float) -> bool:
    """Whether LeRobot's own key of this name will say what the source's does."""
    leaves = batch.space.leaves
    if name == "task":
        return leaves[path] == TextSpace()
    if name == "timestamp":
        return _is_on_the_clock(batch, path, fps)
    if name not in COUNTERS or not {EPISODE_INDEX, INDEX} <= leaves.keys():
        return False
    # Without texts, the numbers are all that tells the tasks apart.
    return name != "task_index" or has_task_texts(batch) or has_listed_tasks(batch)


def _name_of(batch: Batch, path: KeyPath, fps: float, note: Note) -> str | None:
    """None for what LeRobot keeps in its own way."""
    name = ".".join(part.removeprefix("/") for part in path).replace("/", ".")
    if _is_rebuilt(batch, path, name, fps):
        return None
    if name in (*COUNTERS, "timestamp", "task"):
        note(f"LeRobot has a {name!r} of its own, so the source's is 'source.{name}'")
        return f"source.{name}"
    return name


def _check_column(key: Key) -> None:
    leaf = key.leaf
    check_fits_arrow(key.path, leaf)
    is_array_of_text = leaf.dtype.hasobject and leaf.shape
    if isinstance(leaf, RaggedSpace) or len(leaf.shape) > _MOST_AXES or not all(leaf.shape) or is_array_of_text:
        raise ValueError(f"{describe_key(key.path)} is {leaf.summary()}, which LeRobot cannot hold; leave it out")


def _check_texts(batch: Batch, path: KeyPath, name: str | None) -> None:
    """Texts are quick to read, so one that cannot be written is found before any video is encoded."""
    texts = list(distinct_values(batch, path))
    try:
        for text in texts:
            text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{describe_key(path)} holds {error.object!r:.60}, which is not Unicode text") from None
    if name in LANGUAGE_TYPES:
        language_array(name, texts)


def _choose_kind(batch: Batch, key: Key, spec: StorageSpec | None, is_picture: bool) -> None:
    leaf = key.leaf
    is_colour = leaf.dtype == np.uint8 and leaf.shape[2:] == (3,)
    is_depth = leaf.dtype in (np.uint16, np.float32) and leaf.shape[2:] == (1,)
    if spec is None or (spec.storage is VideoStorage and not spec.options):
        if is_colour and all(copyable_runs(origin_of(batch, key.path, np.array(rows))) for rows in episode_rows(batch)):
            key.kind = "video"
            key.is_copied = True
            return
        if spec is None and is_from_video(batch, key.path):
            spec = VideoStorage.spec(lossless=True)
        elif spec is None and is_picture and (is_colour or is_depth):
            spec = ImageStorage.spec()
    if spec is None or spec.name == "tensor":
        _check_column(key)
    elif (spec.storage is VideoStorage and is_colour) or (spec.storage is ImageStorage and (is_colour or is_depth)):
        key.kind = spec.name
        key.spec = spec
    else:
        raise ValueError(
            f"{describe_key(key.path)}: LeRobot has tensors, colour or depth as image, and colour as video"
        )


def _encode_unaligned_cameras(batch: Batch, keys: list[Key], note: Note) -> None:
    """In v2.1 one timestamp finds a row's frame in all its videos, so these must begin equally far before the rows."""
    cameras = [key for key in keys if key.kind == "video"]
    for rows in episode_rows(batch) if len(cameras) > 1 else ():
        each = [copyable_runs(origin_of(batch, key.path, np.array(rows))) if key.is_copied else None for key in cameras]
        if len({runs[0].skip if runs else 0 for runs in each}) > 1:
            for key in (key for key in cameras if key.is_copied):
                key.is_copied = False
                key.spec = VideoStorage.spec(lossless=True)
            note("the cameras' keyframes lie apart, so v2.1 needs their trimmed videos encoded anew, without loss")
            return


def plan_keys(batch: Batch, storage: Choices, fps: float, is_v3: bool, note: Note) -> list[Key]:
    """What each key becomes. Whatever LeRobot cannot hold is refused here."""
    named = chosen_nodes(batch.space.leaves, storage)
    specs = assign(batch.space, storage)
    picture_paths = pictures(batch)
    keys: dict[str, Key] = {}
    for path, leaf in batch.space.leaves.items():
        spec = specs.get(path) if any(is_under(path, node) for node in named) else None
        name = _name_of(batch, path, fps, note)
        if leaf == TextSpace() and origin_of(batch, path, np.array([0])) is not None:  # A computed key may be slow.
            _check_texts(batch, path, name)
        if name is None:
            if spec is not None and spec.name != "tensor":
                raise ValueError(f"{describe_key(path)} is one of LeRobot's own columns, and takes no storage")
            continue
        if name in keys or not name.strip(".") or "\\" in name:
            raise ValueError(f"{describe_key(path)} cannot be called {name!r} in LeRobot; rename it with ui.Rename")
        key = Key(path, name, leaf, "column")
        _choose_kind(batch, key, spec, path in picture_paths)
        if spec is None and key.kind == "video" and not key.is_copied:
            note(f"the video of {name!r} cannot be copied, and is encoded anew without loss, which takes more room")
        if key.is_depth and key.spec is not None and key.spec.options not in ({}, {"format": "tiff"}):
            note(f"{dict(key.spec.options)} has no effect on {name!r}, since LeRobot keeps depth as TIFF")
        if next_values(batch, [path]) is not None:
            note("LeRobot has no place for the observation after an episode's last step, which is not kept")
        keys[name] = key
    if not is_v3:
        _encode_unaligned_cameras(batch, list(keys.values()), note)
    return list(keys.values())

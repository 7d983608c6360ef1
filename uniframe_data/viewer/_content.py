"""What the page is told of a dataset."""

import functools
import math
from typing import Any

import numpy as np

from uniframe_interface.arrays import KeyPath, is_numeric, path_text
from uniframe_interface.image_codecs import encode

from ..batches import Batch, as_rgb, first_origin
from ..common import UniframeError
from ..convert import stored_bytes
from ..storages import storage_names
from ._checks import COUNTERS, Finding, check_episode
from ._frames import cameras, read_key

EPISODES_PER_PAGE = 200
_MOST_PLOTS = 12
_MOST_LINES = 64
_MOST_POINTS = 4000
_LONGEST_TEXT = 300
_FIRST_PLOTTED = ("state", "qpos", "proprio", "action", "reward", "obs")
_MEDIA = {"ArrowColumn": "parquet", "ZarrColumn": "zarr", "NpzStorage": "npz", "DepthVideo": "video"}


def _storage_name(batch: Batch, path: KeyPath) -> str:
    origin = first_origin(batch, path)
    if origin is None or type(origin).__name__.endswith("Text"):
        return "computed"
    named = (name for name, kind in storage_names().items() if isinstance(origin, kind))
    return _MEDIA.get(type(origin).__name__) or next(named, None) or str(batch.metadata.get("format", "custom"))


def _rank(path: KeyPath) -> int:
    """States and actions are plotted first, and deeply nested keys later."""
    by_name = next((rank for rank, word in enumerate(_FIRST_PLOTTED) if word in path_text(path)), 99)
    return by_name + 10 if len(path) > 2 else by_name


class PageContent:
    """Answers the page's requests. Cameras and episodes go by number, so no name from a request is looked up."""

    def __init__(self, batch: Batch, title: str) -> None:
        self._batch = batch
        self._title = title
        self._cameras = cameras(batch)
        plotted = [
            path
            for path, leaf in batch.space.leaves.items()
            if is_numeric(leaf.dtype) and path not in self._cameras and path_text(path) not in COUNTERS
            if 0 < math.prod(leaf.shape) <= 16 * _MOST_LINES
        ]
        self._plotted = sorted(plotted, key=_rank)[:_MOST_PLOTS]
        self.checks = functools.lru_cache(4096)(self._checks)

    def dataset(self) -> dict[str, Any]:
        batch = self._batch
        keys = [
            [path_text(path), leaf.summary(), _storage_name(batch, path), stored_bytes(batch, path)]
            for path, leaf in batch.space.leaves.items()
        ]
        counts = {"steps": len(batch), "episodes": len(batch.episodes), "pageSize": EPISODES_PER_PAGE}
        stated = {"format": batch.metadata.get("format"), "fps": batch.metadata.get("fps")}
        return {"title": self._title, "keys": keys, "cameras": list(map(path_text, self._cameras))} | counts | stated

    def _task(self, number: int) -> str:
        task = self._batch.episodes.metadata(number).get("task")
        if task is None and ("task",) in self._batch.space.leaves and self._batch.episodes.lengths[number]:
            task = read_key(self._batch, ("task",), self._batch.episodes.starts[number : number + 1])[0]
        return "" if task is None else str(task)[:_LONGEST_TEXT]

    def page(self, page: int) -> list[Any]:
        lengths = self._batch.episodes.lengths
        numbers = range(len(lengths))[page * EPISODES_PER_PAGE :][:EPISODES_PER_PAGE]
        return [[number, int(lengths[number]), self._task(number)] for number in numbers]

    def episode(self, number: int) -> dict[str, Any]:
        episode = self._batch.episode(number)
        rows = np.arange(0, len(episode), len(episode) // _MOST_POINTS + 1)
        plots = []
        for path in self._plotted if len(rows) else ():
            leaf = episode.space.leaves[path]
            values = read_key(episode, path, rows).reshape(len(rows), -1)
            values = values[:, :_MOST_LINES].real.astype(float).T
            declared = getattr(leaf, "names", None) if len(leaf.shape) == 1 else None
            names = list(declared or map(str, range(len(values))))[:_MOST_LINES]
            lines = [[value if math.isfinite(value) else None for value in line] for line in values.tolist()]
            plots.append({"key": path_text(path), "names": names, "lines": lines})
        metadata = {name: str(value)[:_LONGEST_TEXT] for name, value in episode.episodes.metadata(0).items()}
        return {
            "length": len(episode),
            "task": self._task(number),
            "steps": rows.tolist(),
            "plots": plots,
            "metadata": metadata,
        }

    def _checks(self, number: int) -> list[Finding]:
        try:
            return check_episode(self._batch.episode(number))
        except UniframeError as error:
            return [Finding(error.key or "", f"cannot be read: {error.cause}")]

    def frame(self, number: int, step: int, camera: int) -> bytes:
        episode = self._batch.episode(number)
        if step >= len(episode):
            raise IndexError(f"episode {number} has no step {step}")
        return encode(as_rgb(read_key(episode, self._cameras[camera], np.array([step]))[0]), "jpeg", 92)

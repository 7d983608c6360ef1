"""Writes the table of one episode, encodes the video that cannot be copied, and measures its statistics."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from uniframe_interface import DictSpace
from uniframe_interface.arrays import KeyPath
from uniframe_interface.backends import to_host

from ...batches import AssembledNode, Batch, Origin, Source, from_arrays, node_of, origin_of, read_leaves
from ...common import Rows, spans
from ...storages import ImageStorage, VideoStorage
from ...storages.arrow.tables import encode_pictures, encoded_files, to_arrow
from .._numbering import TASK, TASK_INDEX, TaskNumbers, has_integers, has_task_texts, task_list
from ._keys import COUNTERS, Key
from ._language import language_array
from ._statistics import statistics
from ._video import Run, copyable_runs

TABLE = "rows.parquet"
OWN_FEATURES = {
    name: {"dtype": dtype, "shape": [1], "names": None}
    for name, dtype in ({"timestamp": "float32"} | dict.fromkeys(COUNTERS, "int64")).items()
}
_GROUP_BYTES = 256 << 20
_FRAMES_FOR_STATISTICS = 16


def _default_encoding(key: Key) -> dict[str, Any]:
    """LeRobot's own, where AV1 takes the size. In the other codecs every frame is a keyframe, so that none is open."""
    options = key.spec.options if key.spec else {}
    suits_av1 = all(side >= 64 and side % 2 == 0 for side in key.leaf.shape[:2]) and not options.get("lossless")
    codec = options.get("codec") or ("av1" if suits_av1 else "h264")
    return {"codec": codec, "gop": 2 if codec == "av1" else 1}


class EpisodeWriter:
    """Fills an episode's folder in the workshop. What `write` returns is plain JSON, and all that a later run needs."""

    def __init__(self, source: Batch, keys: list[Key], fps: float, tasks: TaskNumbers, is_v3: bool) -> None:
        self._source = source
        self._keys = keys
        self._fps = fps
        self._tasks = tasks
        self._is_v3 = is_v3
        self._listed_tasks = task_list(source)
        self._columns = [key for key in keys if key.kind != "video"]
        self.cameras = [key for key in keys if key.kind == "video"]
        sources: dict[KeyPath, Source] = {(key.name,): Source(node_of(source), key.path) for key in keys}
        self._renamed = Batch(AssembledNode(node_of(source), DictSpace({key.name: key.leaf for key in keys}), sources))

    def _rows(self, episode: int) -> Rows:
        return self._source.episodes.parts.rows(episode)

    def _values(self, key: Key, rows: Rows) -> Any:
        return to_host(read_leaves(self._source.select(key.path), rows)[key.path])

    def _array(self, key: Key, rows: Rows, encoded: set[str]) -> Any:
        if key.is_language:
            return language_array(key.name, self._values(key, rows).tolist())
        if key.kind == "column":
            values = self._values(key, rows)
            return to_arrow(values.reshape(-1) if key.leaf.shape == (1,) else values, key.leaf)
        options = dict(key.spec.options) if key.spec else {}
        stored, stored_rows = origin_of(self._source, key.path, rows) or (None, rows)
        may_copy = not options and not key.is_depth
        files = stored.encoded_pictures(stored_rows) if may_copy and isinstance(stored, ImageStorage) else None
        if files is not None:
            return encoded_files(files)
        encoded.add(key.name)
        if options and not key.is_depth:
            pictures = ImageStorage.create(key.leaf, **options)
            pictures.append(self._values(key, rows))
            return encoded_files(pictures.encoded_pictures(np.arange(len(rows))))
        return encoded_files(encode_pictures(self._values(key, rows), "tiff" if key.is_depth else "png"))

    def _task_texts(self, episode: int, rows: Rows) -> list[str]:
        if has_task_texts(self._source):
            return read_leaves(self._source.select(TASK), rows)[TASK].tolist()
        if self._listed_tasks and has_integers(self._source, TASK_INDEX):
            numbers = to_host(read_leaves(self._source.select(TASK_INDEX), rows)[TASK_INDEX]).ravel().tolist()
            if all(number in self._listed_tasks for number in numbers):
                return [self._listed_tasks[number] for number in numbers]
        task = self._source.episodes.metadata(episode).get("task")
        return [task if isinstance(task, str) else ""] * len(rows)

    def _tasks_of_episode(self, episode: int, used: list[str]) -> list[str]:
        """The source's own list, which may also have the texts of annotations, unless the rows contradict it."""
        listed = self._source.episodes.metadata(episode).get("tasks")
        if not isinstance(listed, list) or not all(isinstance(text, str) for text in listed):
            return used
        return listed if set(used) <= set(listed) <= self._tasks.by_text.keys() else used

    def _encode(self, key: Key, rows: Rows, folder: Path) -> None:
        options: dict[str, Any] = {"fps": self._fps, **_default_encoding(key), **(key.spec.options if key.spec else {})}
        video = VideoStorage.create(key.leaf, folder, **options)
        for span in spans(int(rows[0]), len(rows), key.leaf):
            video.append(self._values(key, span))
        video.flush()

    def runs(self, key: Key, episode: int, folder: Path) -> list[Run]:
        """The packets of one camera: the source's, or those that `write` has encoded into `folder`."""
        rows = self._rows(episode)
        origin: Origin = origin_of(self._source, key.path, rows)
        if not key.is_copied:
            origin = VideoStorage.load(folder / f"camera-{self.cameras.index(key)}"), np.arange(len(rows))
        runs = copyable_runs(origin)
        if runs is None:
            cause = "LeRobot needs H.264, HEVC or AV1, in a size that the codec takes as it is"
            raise ValueError(f"key {key.name!r}: {cause}")
        return runs

    def _own_columns(self, episode: int, texts: list[str], folder: Path) -> dict[str, Any]:
        rows = self._rows(episode)
        frames = rows - rows[0]
        # In v2.1 a timestamp is a time in the video, which may begin with frames that the rows only depend on.
        skipped = self.runs(self.cameras[0], episode, folder)[0].skip if self.cameras and not self._is_v3 else 0
        codes = np.array([self._tasks.number(text) for text in texts])
        counters = dict(zip(COUNTERS, (frames, np.full(len(rows), episode), rows, codes), strict=True))
        return {"timestamp": ((frames + skipped) / self._fps).astype(np.float32)} | counters

    def _write_table(self, rows: Rows, own: dict[str, Any], path: Path, encoded: set[str]) -> dict[str, int]:
        """Returns the bytes of each column."""
        sizes = Counter[str]()
        space = self._source.space.with_only([key.path for key in self._columns])
        with ExitStack() as stack:
            writer = None
            for span in spans(0, len(rows), space, _GROUP_BYTES):
                columns = {key.name: self._array(key, rows[span], encoded) for key in self._columns}
                table = pa.table(columns | {name: values[span] for name, values in own.items()})
                writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema, compression="snappy"))
                writer.write_table(table)
                sizes.update({name: table[name].nbytes for name in table.column_names})
        return sizes

    def write(self, episode: int, folder: Path) -> dict[str, Any]:
        rows = self._rows(episode)
        encoded = {key.name for key in self.cameras if not key.is_copied}
        for number, key in enumerate(self.cameras):
            if not key.is_copied:
                self._encode(key, rows, folder / f"camera-{number}")
        texts = self._task_texts(episode, rows)
        own = self._own_columns(episode, texts, folder)
        sizes = self._write_table(rows, own, folder / TABLE, encoded)
        features = {key.name: key.feature() for key in self._keys}
        stats = statistics(self._renamed.episode(episode), features, _FRAMES_FOR_STATISTICS)
        stats |= statistics(from_arrays(own), OWN_FEATURES, _FRAMES_FOR_STATISTICS)
        used = list(dict.fromkeys(texts))
        tasks = self._tasks_of_episode(episode, used)
        return {"used_tasks": used, "tasks": tasks, "stats": stats, "sizes": sizes, "encoded": sorted(encoded)}

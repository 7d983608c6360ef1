"""Has each episode written by itself, and then puts them together with the metadata, as v3.0 or as v2.1."""

import math
import shutil
import warnings
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from ...batches import Batch
from ...common import DataWarning
from ...formats import open_dataset
from .._numbering import Note, TaskNumbers
from .._report import KeyReport, psnr_between, stored_bytes
from .._side_files import write_side_files
from .._sources import Gathered
from .._workshop import Job, Workshop, build_whole
from . import _meta as meta
from ._episodes import OWN_FEATURES, TABLE, EpisodeWriter
from ._keys import Key, plan_keys
from ._layout import FILE_MEGABYTES, data_path, place
from ._statistics import statistics
from ._video import VideoFiles, codec_of

_DEFAULT_FPS = 30
_FRAMES_FOR_STATISTICS = 512


class _Export:
    """One export, from its finished episodes to the dataset."""

    def __init__(self, gathered: Gathered, storage: Any, note: Note, is_v3: bool) -> None:
        self._is_v3 = is_v3
        self._tasks = TaskNumbers(note)
        self._tasks.add(gathered.batch)
        self._source = self._tasks.with_annotations(gathered.batch)
        self._fps = _rate(self._source, note)
        self._keys = plan_keys(self._source, storage, self._fps, is_v3, note)
        self._description = meta.Description(self._source, self._keys, gathered.splits, note)
        self._writer = EpisodeWriter(self._source, self._keys, self._fps, self._tasks, is_v3)
        self._written: list[dict[str, Any]] = []
        self._videos: dict[str, VideoFiles] = {}

    def _recall(self, written: dict[str, Any]) -> None:
        for text in written["used_tasks"]:
            self._tasks.number(text)
        self._written.append(written)

    def _join_tables(self, workshop: Workshop) -> list[int]:
        """Returns the number of each episode's file."""
        numbers: list[int] = []
        room = 0
        with ExitStack() as stack:
            for episode, written in enumerate(self._written):
                staged = workshop.staged / str(episode) / TABLE
                begins_file = room <= 0 or not self._is_v3
                numbers.append((numbers[-1] if numbers else -1) + begins_file)
                path = workshop.result / data_path(numbers[-1], self._is_v3)
                path.parent.mkdir(parents=True, exist_ok=True)
                if not self._is_v3:
                    shutil.copyfile(staged, path)
                    continue
                with pq.ParquetFile(staged) as table:
                    if begins_file:
                        stack.close()
                        writer = stack.enter_context(pq.ParquetWriter(path, table.schema_arrow, compression="snappy"))
                        room = FILE_MEGABYTES["data"] << 20
                    for group in range(table.num_row_groups):
                        writer.write_table(table.read_row_group(group))
                room -= sum(written["sizes"].values())
        return numbers

    def _join_videos(self, key: Key, workshop: Workshop) -> list[dict[str, Any]]:
        """Returns each episode's columns for this camera."""
        files = VideoFiles(workshop.result, key.name, Fraction(self._fps).limit_denominator(1001), self._is_v3)
        self._videos[key.name] = files
        places = []
        with ExitStack() as stack:
            stack.callback(files.close)
            for episode in range(len(self._written)):
                runs = self._writer.runs(key, episode, workshop.staged / str(episode))
                if not self._is_v3 and len(runs[-1].packets) > runs[-1].skip + runs[-1].length:
                    self._description.note_spare_frames()
                places.append(files.add(runs))
        return places

    def _entries(self, workshop: Workshop) -> list[dict[str, Any]]:
        """Puts the tables and videos in their places, and returns the rows of v3.0's table of episodes."""
        episodes = self._source.episodes
        entries = []
        for episode, number in enumerate(self._join_tables(workshop)):
            start, length = int(episodes.starts[episode]), int(episodes.lengths[episode])
            entry = {"episode_index": episode, "tasks": self._written[episode]["tasks"], "length": length}
            entry |= {f"data/{name}": value for name, value in place(number).items()}
            entries.append(entry | {"dataset_from_index": start, "dataset_to_index": start + length})
        for key in self._writer.cameras:
            for entry, columns in zip(entries, self._join_videos(key, workshop), strict=True):
                entry |= columns
        for entry, written in zip(entries, self._written, strict=True):
            stats = written["stats"]
            entry |= {f"stats/{key}/{name}": value for key in stats for name, value in stats[key].items()}
        return entries

    def _features(self) -> dict[str, Any]:
        features = {key.name: key.feature() for key in self._keys}
        for name, files in self._videos.items():
            stream = files.stream
            if stream is not None:
                settings = {"height": stream.height, "width": stream.width, "codec": codec_of(stream), "channels": 3}
                settings |= {"pix_fmt": files.pixel_format(), "fps": self._fps}
                settings |= {} if self._is_v3 else {"is_depth_map": False}
                features[name]["info"] |= {f"video.{setting}": value for setting, value in settings.items()}
                features[name]["info"]["has_audio"] = False
        return features | OWN_FEATURES

    def _write_meta(self, root: Path, entries: list[dict[str, Any]]) -> Batch:
        """Returns the dataset as it now reads."""
        tasks = list(self._tasks.by_text)
        if self._is_v3:
            meta.write_episodes(root, entries)
            meta.write_tasks(root, tasks)
        else:
            meta.write_v2_lists(root, entries, [written["stats"] for written in self._written], tasks)
        features = self._features()
        self._description.write(root, self._fps, len(tasks), features, self._is_v3)
        result = open_dataset(root)
        # v2.1 has no such file of its own, but GR00T reads it.
        meta.write_json(root / "meta/stats.json", statistics(result, features, _FRAMES_FOR_STATISTICS))
        return result

    def _report(self, key: Key, result: Batch) -> KeyReport:
        is_video = key.kind == "video"
        size = (
            self._videos[key.name].total_bytes if is_video else sum(each["sizes"][key.name] for each in self._written)
        )
        is_copied = key.kind != "column" and not any(key.name in each["encoded"] for each in self._written)
        is_lossy = (
            key.spec is not None and (is_video or bool(key.spec.options)) and not key.spec.options.get("lossless")
        )
        psnr = psnr_between(self._source.select(key.path), result.select((key.name,))) if is_lossy else None
        return KeyReport(key.name, key.kind, stored_bytes(self._source, key.path), size, is_copied, psnr)

    def run(self, workshop: Workshop) -> list[KeyReport]:
        workshop.stage(self._source.episodes.lengths.tolist(), self._writer.write, self._recall)
        result = self._write_meta(workshop.result, self._entries(workshop))
        slow = [name for name, files in self._videos.items() if files.has_open_keyframes]
        if slow:
            remedy = "the storage video:codec=av1 encodes them anew, with loss"
            warnings.warn(f"{slow} are copied exactly, but LeRobot will seek slowly in them; {remedy}", DataWarning, 6)
        return [self._report(key, result) for key in self._keys]


def _rate(source: Batch, note: Note) -> float:
    fps = source.metadata.get("fps")
    if not fps:
        note(f"the source states no frame rate, so it is {_DEFAULT_FPS}; pass fps to choose")
        return _DEFAULT_FPS
    if math.isclose(fps, round(fps)):
        return round(fps)
    whole = max(round(fps), 1)
    note(f"LeRobot reads a dataset of {fps:g} fps, but adds video only to one of a whole rate; fps={whole} states one")
    return float(fps)


def to_lerobot(gathered: Gathered, storage: Any, job: Job, is_v3: bool) -> list[KeyReport]:
    """Writes a dataset that appears whole or not at all, and reports on each key."""

    def build(workshop: Workshop) -> list[KeyReport]:
        export = _Export(gathered, storage, job.notes.add, is_v3)
        job.notes.warn(stacklevel=5)
        write_side_files(gathered.side_files, workshop.result)
        return export.run(workshop)

    return build_whole(job, build)

"""Puts a LeRobot dataset's tables, videos and tasks together."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface.spaces import LeafSpace

from ...common import CorruptDataError, UniframeError, UnknownFormatError, naming_key, some_of
from ...storages import CodedText, DictStorage, EpisodeText, ImageStorage, Storage, VideoStorage, picture_space
from ...storages.arrow.tables import Table, is_encoded, open_column
from ...storages.video import Clip, Frames, frames_in
from .._base import DATA_FAULTS, DatasetParts, OpenRequest
from ._depth import DepthVideo
from ._meta import Meta, only_text
from ._rows import EpisodeRows, RowFinder
from ._values import as_whole
from ._videos import VideoFinder

_BOOKKEEPING = ("data/", "videos/", "meta/", "stats", "dataset_from_index", "dataset_to_index")


def splits_of(request: OpenRequest, meta: Meta, numbers: list[int]) -> dict[str, list[int]]:
    splits = {}
    for name, span in meta.splits().items():
        members = [position for position, number in enumerate(numbers) if number in span]
        if members:
            splits[name] = members
        if span.stop > numbers[-1] + 1 or not members:
            outcome = f"has only {len(members)} of them" if members else "has none of them and is left out"
            request.note(f"the split {name!r} declares episodes {span.start}:{span.stop}, but {outcome}")
    for name, listed in meta.extras["splits"].items():
        members = [position for position, number in enumerate(numbers) if number in listed]
        if members:
            splits.setdefault(name, members)
    return splits


def _note_counts(request: OpenRequest, meta: Meta, rows: dict[int, EpisodeRows], total_episodes: int) -> None:
    lengths = {number: found.range.length for number, found in rows.items()}
    wrong = [number for number, length in lengths.items() if meta.length(number) not in (None, length)]
    if wrong:
        request.note(f"the declared length of episodes {some_of(wrong)} is not their number of rows, which is used")
    totals = {"total_episodes": total_episodes}
    if len(rows) == total_episodes:
        totals["total_frames"] = sum(lengths.values())
    for name, count in totals.items():
        if as_whole(meta.info.get(name, count)) != count:
            request.note(f"{name} is {meta.info[name]!s:.40}, but there are {count}")


def _note_disorder(request: OpenRequest, rows: dict[int, EpisodeRows]) -> None:
    """Each row still gets its own frame, but windows and transitions follow the order of the file."""
    renumbered = {number: found.frame_numbers for number, found in rows.items() if found.frame_numbers is not None}
    disordered = [number for number, frames in renumbered.items() if (np.diff(frames) < 0).any()]
    if disordered:
        request.note(f"frame_index goes backwards in episodes {some_of(disordered)}, whose rows keep the file's order")


def _declare(request: OpenRequest, meta: Meta, key: str, storage: Storage) -> Storage:
    """Adds what the metadata knows to the space, and notes where it contradicts the data."""
    space = storage.space
    feature = meta.features.get(key)
    if feature is None or not isinstance(space, BoxSpace):
        return storage
    declared = feature.get("shape")
    declared = tuple(declared) if isinstance(declared, list) else space.shape
    if isinstance(storage, ImageStorage | VideoStorage | DepthVideo):
        height, width, channels = space.shape
        resized = request.video_size is not None and not isinstance(storage, ImageStorage)
        fits = resized or declared in (space.shape, (channels, height, width), (height, width))
        if isinstance(storage, ImageStorage):
            storage.space = picture_space(space.shape, space.dtype, only_text(meta.settings(key).get("depth_unit")))
    else:
        fits = declared == space.shape or (declared == (1,) and math.prod(space.shape) == 1)
        storage.space = BoxSpace(None, None, space.shape, space.dtype, names=meta.names(key, space.shape))
        exported = meta.extras["spaces"].get(key)
        if isinstance(exported, LeafSpace) and (exported.shape, exported.dtype) == (space.shape, space.dtype):
            storage.space = exported
    if not fits:
        request.note(f"{key!r} is declared with shape {list(declared)}, but has {list(space.shape)}")
    return storage


def _open_video(request: OpenRequest, meta: Meta, key: str, frames: Frames) -> Storage:
    video = VideoStorage(frames, request.video_size)
    settings = meta.settings(key)
    if not (settings.get("is_depth_map") or settings.get("video.is_depth_map")):
        return video
    if video.space.kind != "depth":
        request.note(f"{key!r} is declared as depth, but its video holds 8-bit pictures, which are given as they are")
        return video
    return DepthVideo(video, meta, key)


def episode_task(meta: Meta, number: int) -> str | None:
    """An episode's task, if it lists only one."""
    entry = meta.episodes.get(number, {})
    return only_text(entry.get("tasks", entry.get("task")))


def _without_bookkeeping(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if not name.startswith(_BOOKKEEPING)}


class _EpisodeMetadata:
    """Gives the metadata of an episode by its position."""

    def __init__(self, meta: Meta, numbers: list[int], tasks: Storage | None, lengths: list[int]) -> None:
        self._numbers = np.array(numbers)
        entries = (meta.episodes.get(number, {}) for number in numbers)
        if meta.is_v3:  # Most of its columns say where things are, and need not go to each worker.
            entries = (_without_bookkeeping(entry) for entry in entries)
        self._entries = list(entries)
        self._extras = meta.extras["episodes"]
        self._tasks = tasks
        self._lengths = lengths
        self._starts = np.cumsum(lengths) - lengths

    def __call__(self, number: int) -> dict[str, Any]:
        task = {} if self._tasks is None else {"task": self._tasks.read(self._starts[number : number + 1])[0]}
        own_number = int(self._numbers[number])
        stated = _without_bookkeeping(self._entries[number]) | self._extras.get(own_number, {})
        return stated | {"episode_index": own_number, "length": self._lengths[number]} | task


def _columns(request: OpenRequest, meta: Meta, rows: dict[int, EpisodeRows], cameras: list[str]) -> list[str]:
    """The columns in the order of the declared features, without those that only some files have."""
    footers = {found.range.footer.file.path: found.range.footer for found in rows.values()}
    present = dict.fromkeys(name for footer in footers.values() for name in footer.types if name not in cameras)
    for name in meta.features:
        if footers and name not in present and name not in cameras:
            request.note(f"the declared key {name!r} is in no table, and is left out")
    for name in list(present) if request.keys is None else ():
        lacking = [path for path, footer in footers.items() if name not in footer.types]
        if lacking:
            remedy = 'to read the episodes that have it, name it in keys= and pass missing="skip"'
            request.note(f"{name!r} is left out, because {some_of(lacking, 3)} lack it; {remedy}")
            del present[name]
    return [name for name in present if not name.startswith("__index_level_")]


class Opening:
    """The steps of opening, which share what was found so far."""

    def __init__(self, request: OpenRequest, meta: Meta) -> None:
        self.request = request
        self.meta = meta
        finder = RowFinder(request, self.meta)
        self.splits = splits_of(request, self.meta, finder.numbers)
        self.chosen = [finder.numbers[at] for at in request.choose_episodes(len(finder.numbers), self.splits)]
        found = finder.find(self.chosen)
        self.rows = {number: value for number, value in found.items() if isinstance(value, EpisodeRows)}
        self.faults = {number: value for number, value in found.items() if isinstance(value, UniframeError)}
        if not self.rows:
            request.drop_incomplete(self.chosen, self.faults)
        _note_counts(request, self.meta, self.rows, len(finder.numbers))
        _note_disorder(request, self.rows)
        self.videos = VideoFinder(request, self.meta, finder)
        self.clips: dict[str, dict[int, list[Clip]]] = {}

    def _declared_cameras(self) -> list[str]:
        """The keys that are read from videos. The files overrule "image" and "video" where only one kind is there."""
        meta = self.meta
        if not meta.features:
            return self.videos.cameras_on_disk()
        types = next(iter(self.rows.values())).range.footer.types
        cameras = []
        for key in meta.features:
            has_pictures = key in types and is_encoded(types[key])
            if meta.kind(key) == "video" and (not has_pictures or self.videos.has_files(key, self.chosen)):
                cameras.append(key)
            elif meta.kind(key) == "image" and key not in types and self.videos.has_files(key, self.chosen):
                self.request.note(f"{key!r} is declared as images, but is in videos")
                cameras.append(key)
        return cameras

    def _has_coded_tasks(self) -> bool:
        """Whether the list of tasks has a text for the task_index of every row."""
        texts, path = self.meta.tasks
        if not texts or any(rows.task_numbers is None for rows in self.rows.values()):
            return False
        used = {number for rows in self.rows.values() for number in rows.task_numbers or ()}
        unknown = sorted(used - texts.keys())
        if unknown:
            self.meta.pass_over(CorruptDataError(f"has no text for task_index {some_of(unknown)}", path), path.name)
        return not unknown

    def choose_keys(self) -> list[str]:
        request = self.request
        meta = self.meta
        declared = self._declared_cameras()
        self.columns = _columns(request, meta, self.rows, declared)
        self.cameras = [key for key in declared if self.videos.has_files(key, self.chosen)]
        for key in declared:
            if key not in self.cameras:
                request.note(f"the declared video {key!r} has no files, and is left out")
        stored = self.columns + self.cameras
        available = [key for key in meta.features if key in stored] + stored
        self.has_coded_tasks = self._has_coded_tasks()
        self.has_listed_tasks = all(episode_task(meta, number) is not None for number in self.rows)
        if self.has_coded_tasks or self.has_listed_tasks:
            available.append("task")
        elif "task_index" in self.columns and "task" not in self.columns:
            request.note(f"there is no key 'task', because {meta.tasks[1].name} or a task_index is missing")
        return [path[0] for path in request.choose_keys((key,) for key in dict.fromkeys(available))]

    def complete_episodes(self, keys: list[str]) -> list[int]:
        for key in keys:
            if key in self.cameras:
                found = self.videos.find(key, self.rows)
                self.clips[key] = {number: value for number, value in found.items() if isinstance(value, list)}
                self.faults |= {number: value for number, value in found.items() if isinstance(value, UniframeError)}
            elif key in self.columns:
                for number, rows in self.rows.items():
                    if key not in rows.range.footer.types:
                        self.faults[number] = CorruptDataError("lacks this column", rows.range.footer.file.path, key)
        return self.request.drop_incomplete(self.chosen, self.faults)

    def contents(self, keys: list[str], numbers: list[int]) -> DatasetParts:
        def frames_of_camera(key: str) -> Frames:
            clips = [clip for number in numbers for clip in self.clips[key][number]]
            return frames_in(clips, self.request.hwaccel, trusts_tables=not self.request.is_thorough)

        pieces = [self.rows[number].range for number in numbers]
        lengths = [piece.length for piece in pieces]
        return self.assemble(self.meta, keys, numbers, lengths, Table(pieces), frames_of_camera, list(self.splits))

    def assemble(
        self,
        meta: Meta,
        keys: list[str],
        numbers: list[int],
        lengths: list[int],
        table: Table,
        frames_of_camera: Callable[[str], Frames],
        splits: list[str],
    ) -> DatasetParts:
        """The dataset of these episodes, which may be more than were opened here."""
        request = self.request
        tasks: Storage | None = None
        if self.has_coded_tasks:
            tasks = CodedText(open_column(table, "task_index", meta.root, request.note), *meta.tasks)
        elif self.has_listed_tasks:
            tasks = EpisodeText([episode_task(meta, number) or "" for number in numbers], lengths)

        def open_key(key: str) -> Storage:
            if key in self.clips:
                return _open_video(request, meta, key, frames_of_camera(key))
            if key in self.columns or tasks is None:
                return open_column(table, key, meta.root, request.note, meta.kind(key) in ("image", "video"))
            return tasks

        parts: dict[str, Storage] = {}
        for key in keys:
            try:
                with naming_key(key):
                    parts[key] = _declare(request, meta, key, open_key(key))
            except DATA_FAULTS as error:
                if request.keys is not None:
                    raise
                if isinstance(error, UnknownFormatError):
                    request.note(f"{key!r} is left out, because it {error.cause}")
                else:
                    meta.pass_over(error, repr(key))
        describe = _EpisodeMetadata(meta, numbers, tasks, lengths)
        return DatasetParts(DictStorage(parts), lengths, describe, meta.of_dataset() | {"splits": splits})

"""A bare video file, and folders of videos or of pictures."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from uniframe_interface.arrays import KeyPath

from ..common import CorruptDataError, MissingFileError, ReadError, UniframeError, naming_key, run_parallel, some_of
from ..files import Snapshot, SourceFile, files_below, is_remote
from ..storages import ImageStorage, ListedBlobs, Storage, VideoStorage
from ..storages.video import HEAD_BYTES, VIDEO_SUFFIXES, Clip, index_of, is_video, whole_clip
from ._base import DATA_FAULTS, DatasetParts, Format, OpenRequest, side_by_side
from ._media_files import PICTURE_SUFFIXES, Files, MediaFolder, is_named_as_video
from ._media_pattern import Step


def _describe(names: list[str], number: int) -> dict[str, Any]:
    return {"name": names[number]}


def _step_text(step: Step | int) -> str:
    return str(step) if isinstance(step, int) else "_".join(map(str, step))


def _measure_ahead(measure: Callable[[Any], object], files: Mapping[Step, Path]) -> None:
    """Fetches what measuring will read. What is wrong with a file comes up again then."""
    with suppress(*DATA_FAULTS):
        measure(files)


def _assemble(
    request: OpenRequest,
    files: Files,
    measure: Callable[[Mapping[Step, Path]], tuple[Sequence[Any], Any]],
    open_key: Callable[[list[Any]], Storage],
) -> DatasetParts:
    """`measure` gives a key's frame numbers, and what `open_key` needs of that episode."""
    names = ["/".join(name) or request.path.name for name in files]
    episodes = list(files.values())
    chosen = request.choose_episodes(len(episodes))
    keys = request.choose_keys(dict.fromkeys((key,) for number in chosen for key in episodes[number]))
    faults: dict[int, UniframeError] = {}
    measured: dict[int, dict[KeyPath, tuple[Sequence[Any], Any]]] = {}
    if is_remote(request.path):
        wanted = [episodes[number][key[0]] for number in chosen for key in keys if key[0] in episodes[number]]
        run_parallel(functools.partial(_measure_ahead, measure), wanted, waits=True)
    for number, key in itertools.product(chosen, keys):
        try:
            with naming_key(key[0]):
                if key[0] not in episodes[number]:
                    raise MissingFileError(f"{names[number]} has no files of it", request.path)
                frames, _ = measured.setdefault(number, {})[key] = measure(episodes[number][key[0]])
                other, (expected, _) = next(iter(measured[number].items()))
                if frames != expected:
                    odd = some_of(list(map(_step_text, sorted(set(frames) ^ set(expected)))), 3)
                    cause = f"{names[number]} has the frames {odd} of only one of it and {other[0]!r}"
                    raise MissingFileError(f"{cause} ({len(frames)} and {len(expected)} frames)", request.path)
        except ReadError:
            raise
        except UniframeError as error:
            faults.setdefault(number, error)
    if len(episodes) == 1 and faults:
        raise faults[0]
    chosen = request.drop_incomplete(chosen, faults)
    parts = {}
    for key in keys:
        with naming_key(key[0]):
            parts[key] = open_key([measured[number][key][1] for number in chosen])
    lengths = [len(measured[number][keys[0]][0]) for number in chosen]
    return DatasetParts(
        side_by_side(parts), lengths, functools.partial(_describe, [names[number] for number in chosen])
    )


def _open_videos(request: OpenRequest, files: Files, lengths: dict[Path, int]) -> DatasetParts:
    """Fills `lengths` with the frame count of each file that it opens."""
    rates = set()

    def measure(segments: Mapping[Step, Path]) -> tuple[range, list[Clip]]:
        clips = []
        for _, path in sorted(segments.items()):
            clip = whole_clip(SourceFile.at(path))
            index = index_of(clip.file)
            if index.damage:
                request.note(f"{path.name} {index.damage}")
            rates.add(index.fps)
            lengths[path] = clip.length
            clips.append(clip)
        return range(sum(clip.length for clip in clips)), clips

    def open_key(episodes: list[list[Clip]]) -> Storage:
        clips = list(itertools.chain.from_iterable(episodes))
        sizes = {index_of(clip.file).picture.shown_size: clip.file.path for clip in clips}
        if len(sizes) > 1 and request.video_size is None:
            listed = some_of([f"{size} in {path}" for size, path in sizes.items()], 2)
            raise CorruptDataError(f"the frames differ in size ({listed}); pass video_size=", request.path)
        return VideoStorage(clips, request.video_size, request.hwaccel)

    contents = _assemble(request, files, measure, open_key)
    contents.metadata["fps"] = rates.pop() if len(rates) == 1 else None
    contents.format = "video"
    return contents


def _open_pictures(request: OpenRequest, files: Files) -> DatasetParts:
    snapshot = Snapshot(request.path)
    is_swapped = bool(request.option("swap_red_blue"))

    def measure(pictures: Mapping[Step, Path]) -> tuple[list[Step], list[Path]]:
        steps = sorted(pictures)
        whole = [int(step[0]) for step in steps if len(step) == 1 and str(step[0]).isdecimal()]
        gaps = [number for number, after in itertools.pairwise(whole) if after > number + 1]
        if 0 < len(gaps) < len(whole) - 1:  # Otherwise they are every n-th frame, or times.
            request.note(f"in {pictures[steps[0]].parent}, frames are missing after {some_of(gaps, 3)}")
        for path in pictures.values():
            if not SourceFile.at(path).size:
                raise CorruptDataError("is empty", path)
        return steps, [pictures[step] for step in steps]

    def open_key(episodes: list[list[Path]]) -> Storage:
        paths = [str(path) if isinstance(path, Path) else path for paths in episodes for path in paths]
        return ImageStorage(ListedBlobs(paths, snapshot), None, not is_swapped)

    contents = _assemble(request, files, measure, open_key)
    contents.format = "images"
    return contents


def _open(request: OpenRequest, are_videos: bool) -> DatasetParts:
    lengths: dict[Path, int] = {}
    if are_videos and not request.path.is_dir():
        return _open_videos(request, {(): {"video": {(): request.path}}}, lengths)
    folder = MediaFolder(request, are_videos)
    length_of = lengths.get if folder.are_videos else lambda path: 1
    try:
        if folder.are_videos:
            contents = _open_videos(request, folder.files, lengths)
        else:
            contents = _open_pictures(request, folder.files)
    except MissingFileError as error:
        # Files seem to be missing, too, when their names were misread.
        doubt = folder.doubt(length_of)
        if doubt:
            error.cause += f"; {doubt}"
        raise
    doubt = folder.doubt(length_of)
    if doubt:
        request.note(doubt)
    return contents


def _has_video(path: Path) -> bool:
    if path.is_dir():
        return any(map(is_named_as_video, files_below(path, *VIDEO_SUFFIXES)))
    return is_video(SourceFile.at(path).read(0, HEAD_BYTES), path.suffix.lower())


def _has_pictures(path: Path) -> bool:
    return any(files_below(path, *PICTURE_SUFFIXES))


VIDEO = Format("video", _has_video, functools.partial(_open, are_videos=True))
IMAGES = Format("images", _has_pictures, functools.partial(_open, are_videos=False))

"""A bare video file, and folders of videos or of pictures."""

import functools
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from uniframe_interface._trees import KeyPath

from .._errors import CorruptDataError, MissingFileError, UniframeError, UnknownFormatError, naming_key, some_of
from ..files._source import SourceFile, files_below, natural_order, walk
from ..storages import ImageStorage, Storage, VideoStorage
from ..storages._blobs import ListedBlobs
from ..storages.video._frames import index_of
from ..storages.video._headers import VIDEO_SUFFIXES, is_video
from ..storages.video._storage import Clip, whole_clip
from ._base import Contents, Format, OpenRequest, side_by_side
from ._media_names import sort_folders, split_frame_name, split_video_name

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")

Files = dict[tuple[str, ...], dict[str, dict[str, Path]]]  # By episode, key and frame.


def _sort_files(request: OpenRequest, suffixes: tuple[str, ...], default_key: str) -> Files:
    found: Files = {}
    patterns = request.option("episode_groups")
    for path in walk(request.path, *suffixes):
        folders, frame, label = list(path.parts[len(request.path.parts) : -1]), "", ""
        if default_key == "video":
            folders += split_video_name(path.stem)
        else:
            frame, label = split_frame_name(path.stem)
        if parts := sort_folders(folders, patterns):
            key = ".".join(filter(None, [*parts[1], label])) or default_key
            if (other := found.setdefault(parts[0], {}).setdefault(key, {}).setdefault(frame, path)) is not path:
                raise CorruptDataError(f"has the same episode, camera and number as {other}", path)
    if not found:
        raise UnknownFormatError(f"holds no {default_key} files", request.path)
    # Names such as "pick_0001.png" and "place_0001.png" in different episodes are no cameras.
    if all(len(keys) == 1 for keys in found.values()) and len({key for keys in found.values() for key in keys}) > 1:
        found = {episode: {default_key: next(iter(keys.values()))} for episode, keys in found.items()}
    return dict(sorted(found.items(), key=lambda item: natural_order("/".join(item[0]))))


def _describe(names: list[str], number: int) -> dict[str, Any]:
    return {"name": names[number]}


def _assemble(
    request: OpenRequest,
    files: Files,
    measure: Callable[[Mapping[str, Path]], tuple[list[Any], Any]],
    open_key: Callable[[list[Any]], Storage],
) -> Contents:
    """`measure` gives a key's frame numbers, and what `open_key` needs of that episode."""
    names, episodes = ["/".join(name) or request.path.name for name in files], list(files.values())
    chosen = request.choose_episodes(len(episodes))
    keys = request.choose_keys(dict.fromkeys((key,) for number in chosen for key in episodes[number]))
    faults: dict[int, UniframeError] = {}
    measured: dict[int, dict[KeyPath, tuple[list[Any], Any]]] = {}
    for number, key in itertools.product(chosen, keys):
        try:
            with naming_key(key[0]):
                if key[0] not in episodes[number]:
                    raise MissingFileError(f"{names[number]} has no files of it", request.path)
                frames, _ = measured.setdefault(number, {})[key] = measure(episodes[number][key[0]])
                other, (expected, _) = next(iter(measured[number].items()))
                if frames != expected:
                    odd = some_of(sorted(set(frames) ^ set(expected), key=natural_order), 3)
                    cause = f"{names[number]} has the frames {odd} of only one of it and {other[0]!r}"
                    raise MissingFileError(f"{cause} ({len(frames)} and {len(expected)} frames)", request.path)
        except UniframeError as error:
            faults.setdefault(number, error)
    if len(episodes) == 1 and faults:
        raise faults[0]
    chosen, parts = request.drop_incomplete(chosen, faults), {}
    for key in keys:
        with naming_key(key[0]):
            parts[key] = open_key([measured[number][key][1] for number in chosen])
    lengths = [len(measured[number][keys[0]][0]) for number in chosen]
    return Contents(side_by_side(parts), lengths, functools.partial(_describe, [names[number] for number in chosen]))


def _open_videos(request: OpenRequest) -> Contents:
    rates = set()

    def measure(files: Mapping[str, Path]) -> tuple[list[Any], Clip]:
        clip = whole_clip(SourceFile.at(files[""]))
        rates.add(index_of(clip.file).fps)
        return list(range(clip.length)), clip

    def open_key(clips: list[Clip]) -> Storage:
        sizes = {index_of(clip.file).picture.shown_size: clip.file.path for clip in clips}
        if len(sizes) > 1 and request.video_size is None:
            listed = some_of([f"{size} in {path}" for size, path in sizes.items()], 2)
            raise CorruptDataError(f"the frames differ in size ({listed}); pass video_size=", request.path)
        return VideoStorage(clips, request.video_size, request.hwaccel)

    alone: Files = {(): {"video": {"": request.path}}}
    files = _sort_files(request, VIDEO_SUFFIXES, "video") if request.path.is_dir() else alone
    contents = _assemble(request, files, measure, open_key)
    contents.metadata["fps"] = rates.pop() if len(rates) == 1 else None
    return contents


def _open_pictures(request: OpenRequest) -> Contents:
    def measure(files: Mapping[str, Path]) -> tuple[list[Any], list[Path]]:
        frames = sorted(files, key=lambda frame: float(frame) if frame[:1].isdigit() and _is_number(frame) else -1)
        whole = [int(frame) for frame in frames if frame.isdecimal()]
        gaps = [number for number, after in itertools.pairwise(whole) if after > number + 1]
        if 0 < len(gaps) < len(whole) - 1:  # Otherwise they are every n-th frame, or times.
            request.note(f"in {files[frames[0]].parent}, frames are missing after {some_of(gaps, 3)}")
        for path in files.values():
            if not SourceFile.at(path).size:
                raise CorruptDataError("is empty", path)
        return [frame.lstrip("0") or "0" for frame in frames], [files[frame] for frame in frames]

    def open_key(episodes: list[list[Path]]) -> Storage:
        return ImageStorage(ListedBlobs([str(p) if isinstance(p, Path) else p for paths in episodes for p in paths]))

    return _assemble(request, _sort_files(request, _PICTURE_SUFFIXES, "image"), measure, open_key)


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()


def _has_video(path: Path) -> bool:
    return any(files_below(path, *VIDEO_SUFFIXES)) if path.is_dir() else is_video(SourceFile.at(path).read(0, 12))


VIDEO = Format("video", _has_video, _open_videos)
IMAGES = Format("images", lambda path: any(files_below(path, *_PICTURE_SUFFIXES)), _open_pictures)

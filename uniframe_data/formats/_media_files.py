"""Finds the pictures or the videos in a folder, and sorts them by episode, key and step."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from ..common import CorruptDataError, UnknownFormatError, some_of
from ..files import SourceFile, walk
from ..storages.video import HEAD_BYTES, VIDEO_SUFFIXES, is_video
from ._base import OpenRequest
from ._media_names import NameGuess, episode_order
from ._media_pattern import PathPattern, Place, Step, step_of

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
_UNREAD_SUFFIXES = (".gif", ".exr", ".pgm", ".ppm", ".pfm", ".jp2", ".jxl", ".heic", ".avif", ".dng")
_ALSO_TEXT_SUFFIXES = (".ts", ".mts")  # TypeScript, and lists of time stamps.
_SOUND_SUFFIXES = (".m4a", ".mka", ".ogg", ".opus", ".wma")
_MOST_SNIFFED = 16

Files = dict[tuple[str, ...], dict[str, dict[Step, Path]]]  # By episode, key and step.


def is_named_as_video(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in _ALSO_TEXT_SUFFIXES:
        return suffix in VIDEO_SUFFIXES
    head = SourceFile.at(path).read(0, HEAD_BYTES)
    return not head or b"\0" in head


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


class MediaFolder:
    """The files of a folder that make up the dataset: either its videos or its pictures."""

    def __init__(self, request: OpenRequest, are_videos: bool) -> None:
        self._request = request
        self._guess: NameGuess | None = None
        self.are_videos = are_videos
        depth = len(request.path.parts)
        self._paths = {"/".join(path.parts[depth:]): path for path in walk(request.path)}
        template = request.option("pattern")
        self._places = self._guessed_places() if template is None else self._told_places(PathPattern(template))
        self.files = self._sorted_files()

    def _guessed_places(self) -> dict[str, Place]:
        is_wanted = is_named_as_video if self.are_videos else _is_picture
        names = [name for name, path in self._paths.items() if is_wanted(path)]
        self._guess = NameGuess(names, self.are_videos, self._request.option("episode_groups"))
        places = self._guess.places
        if not places:
            raise UnknownFormatError(f"holds no {'video' if self.are_videos else 'image'} files", self._request.path)
        self._note_other_media(set(names))
        if self.are_videos:
            return places
        numbered = {name: place for name, place in places.items() if place.step}
        if not numbered:
            return self._in_order_of_names(places)
        if len(numbered) < len(places):
            without = [name for name in places if name not in numbered]
            self._request.note(f"the pictures {some_of(without, 3)} have no number, and are left out")
        return numbered

    def _in_order_of_names(self, places: Mapping[str, Place]) -> dict[str, Place]:
        stems = {name: self._paths[name].stem for name in places}
        ranks = {stem: rank for rank, stem in enumerate(sorted(set(stems.values())))}
        return {name: place._replace(step=step_of(str(ranks[stems[name]]))) for name, place in places.items()}

    def _note_other_media(self, used: set[str]) -> None:
        by_suffix = defaultdict(list)
        for name, path in self._paths.items():
            if name not in used:
                by_suffix[path.suffix.lower()].append(name)
        pictures = [name for suffix in PICTURE_SUFFIXES for name in by_suffix.pop(suffix, ())]
        if len(pictures) > len(used) + 1:  # More than a thumbnail for each video.
            self._request.note(f'the pictures {some_of(pictures, 3)} are left out; format="images" reads them instead')
        for suffix, names in by_suffix.items():
            if suffix in _UNREAD_SUFFIXES:
                self._request.note(f"{some_of(names, 3)} are left out, since {suffix} files are not read")
            elif self.are_videos and suffix not in _SOUND_SUFFIXES:
                videos = [name for name in names[:_MOST_SNIFFED] if _holds_video(self._paths[name])]
                if videos:
                    remedy = "rename them, or name them with pattern="
                    self._request.note(
                        f"the videos {some_of(videos, 3)} have no video's suffix and are left out; {remedy}"
                    )

    def _told_places(self, pattern: PathPattern) -> dict[str, Place]:
        places = {}
        for name, path in self._paths.items():
            is_media = _is_picture(path) or is_named_as_video(path)
            place = pattern.place(name) if is_media or not pattern.template.endswith(("*", "}")) else None
            if place is not None:
                places[name] = place
        if not places:
            cause = f"no file fits pattern={pattern.template!r}; it holds {some_of(list(self._paths), 4)}"
            raise UnknownFormatError(cause, self._request.path)
        pictures = [name for name in places if _is_picture(self._paths[name])]
        if 0 < len(pictures) < len(places):
            raise ValueError(f"pattern={pattern.template!r} fits both pictures and videos; end it with one suffix")
        self.are_videos = not pictures
        is_wanted = is_named_as_video if self.are_videos else _is_picture
        unused = [name for name, path in self._paths.items() if name not in places and is_wanted(path)]
        if unused:
            self._request.note(f"{some_of(unused, 3)} do not fit pattern={pattern.template!r}, and are left out")
        return places

    def _sorted_files(self) -> Files:
        default_key = "video" if self.are_videos else "image"
        found: Files = {}
        for name, place in self._places.items():
            steps = found.setdefault(place.episode, {}).setdefault(place.key or default_key, {})
            if place.step in steps:
                cause = f"has the same episode, camera and number as {steps[place.step]}; tell them apart with pattern="
                raise CorruptDataError(cause, self._paths[name])
            steps[place.step] = self._paths[name]
        return {episode: found[episode] for episode in sorted(found, key=episode_order)}

    def doubt(self, length_of: Callable[[Path], int | None]) -> str | None:
        """Words for the other readings of the names, if any fits. `length_of` gives a file's frames, where known."""

        def fits(places: Mapping[str, Place]) -> bool:
            lengths: dict[tuple[str, ...], dict[str, int]] = defaultdict(lambda: defaultdict(int))
            for name, place in places.items():
                lengths[place.episode][place.key] += length_of(self._paths[name]) or 0
            return all(len(set(keys.values()) - {0}) <= 1 for keys in lengths.values())

        return None if self._guess is None else self._guess.doubt(fits)


def _holds_video(path: Path) -> bool:
    return path.is_file() and is_video(SourceFile.at(path).read(0, HEAD_BYTES))

"""Joins the scans of a log's files into a Batch for each topic."""

import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface.arrays import KeyPath, is_float
from uniframe_interface.spaces import nest

from ..batches import TIME, Batch, Channels, Episodes, StorageBatch
from ..common import CorruptDataError, Parts, Rows, UniframeError, UnknownFormatError
from ..files import SourceFile
from ..storages import DictStorage, Storage, TensorStorage
from ._clouds import cloud_keys
from ._column import Blocks, LogColumn, PickedRows
from ._kinds import POINT_CLOUDS, RAW_PICTURES, is_status, short_name, video_codec
from ._payloads import FileNumbers, Payloads
from ._pictures import FIRST, RawPictures, encoded_pictures
from ._recordings import Recording, recordings_in
from ._scan import KEYFRAME, PLACE, Scan, Wanted, scan
from ._stamps import described, stamp_paths, stamps_of
from ._video import LogVideo
from .containers import Connection

IMAGE = ("image",)
Keys = dict[KeyPath, Storage]


def _order_of(times: Rows, lengths: Rows) -> Rows | None:
    """The rows with each recording in the order of its times, unless they are so already."""
    backward = np.flatnonzero(times[1:] < times[:-1]) + 1
    if np.isin(backward, lengths.cumsum()).all():
        return None
    return np.lexsort((times, np.arange(len(lengths)).repeat(lengths)))


def _picked(keys: Keys, rows: Rows | None) -> Keys:
    return keys if rows is None else {path: PickedRows(storage, rows) for path, storage in keys.items()}


def _read_all(storage: Storage) -> Rows:
    return storage.read(np.arange(len(storage)))


def in_time_order(keys: Keys, episodes: Episodes) -> Batch:
    """One Batch of these keys, among which is the time."""
    keys = _picked(keys, _order_of(_read_all(keys[TIME]), episodes.lengths))
    return StorageBatch(DictStorage.from_parts(nest({path: each.space for path, each in keys.items()}), keys), episodes)


def _declare_quaternions(keys: Keys) -> None:
    children: dict[KeyPath, list[Storage]] = {}
    for path, storage in keys.items():
        children.setdefault(path[:-1], []).append(storage)
    for parent, storages in children.items():
        parts = [keys.get((*parent, name)) for name in "xyzw"]
        is_alone = len(storages) == 4 + (not parent)
        if is_alone and all(part and isinstance(part.space, BoxSpace) and is_float(part.space.dtype) for part in parts):
            for part in filter(None, parts):
                part.space = part.space.declaring(kind="quaternion")  # type: ignore[attr-defined]


class _Topic:
    """One topic of all the files. `notes` collects what is odd about it."""

    def __init__(self, name: str, scans: list[list[Scan]], hwaccel: str | None) -> None:
        self._hwaccel = hwaccel
        self._scans = [each for of_recording in scans for each in of_recording if each.topics.get(name)]
        self._abouts = [each.topics[name] for each in self._scans]
        self._blocks = [block for about in self._abouts for block in about["blocks"]]
        self.type = self._abouts[0]["type"]
        self.lengths = np.array([sum(_rows_in(each.topics.get(name)) for each in recording) for recording in scans])
        self.notes = list(dict.fromkeys(note for about in self._abouts for note in about["notes"]))
        self.notes += [] if is_status(name) else described(block["oddities"] for block in self._blocks)
        self.lacks_joints = any(about["lacks_joints"] for about in self._abouts)

    def _check(self) -> None:
        for about, each in zip(self._abouts, self._scans, strict=True):
            if about["error"]:
                raise UnknownFormatError(about["error"], each.log.path)
            if short_name(about["type"]) != short_name(self.type):
                raise ValueError(f"it has the two types {self.type} and {about['type']}")
        misfits = sum(about["misfits"] for about in self._abouts)
        if misfits and not self._blocks:
            raise ValueError(f"its messages do not fit the definition of {self.type}")
        if misfits:
            self.notes.append(f"{misfits} of its messages do not fit the definition of {self.type}, and are left out")

    def _columns(self, blocks: Blocks) -> Keys:
        by_path = [{tuple(path): piece for path, piece in block["pieces"]} for block in self._blocks]
        paths = dict.fromkeys(path for each in by_path for path, piece in each.items() if not piece.get("is_empty"))
        self.lacks_joints |= len({str(p["names"]) for each in by_path for p in each.values() if "names" in p}) > 1
        return {path: LogColumn(blocks, [each.get(path) for each in by_path]) for path in paths}

    def _video(self, keys: Keys, payloads: Payloads, codec: str, sizes: Rows, is_keyframe: Any) -> Keys:
        if any("do not fit" in note for note in self.notes):
            raise ValueError("some of its messages are damaged, so the frames after them would be wrong")
        rows = np.arange(len(payloads))
        order = _order_of(_read_all(keys[TIME]), self.lengths)
        recordings = np.split(rows if order is None else order, self.lengths.cumsum()[:-1])
        recordings = [each[np.maximum.accumulate(is_keyframe[each])] for each in recordings]
        self.lengths = np.array(list(map(len, recordings)))
        if not self.lengths.any():
            raise ValueError(f"its {codec} video has no keyframe")
        if self.lengths.sum() < len(rows):
            self.notes.append(f"{len(rows) - self.lengths.sum()} frames before its first keyframe are left out")
        video = LogVideo(payloads, codec, [each for each in recordings if len(each)], sizes, is_keyframe, self._hwaccel)
        return _picked(keys, np.concatenate(recordings)) | {IMAGE: video}

    def _with_bulk(self, keys: Keys, blocks: Blocks) -> Keys:
        places = keys.pop(PLACE)
        keyframes = keys.pop(KEYFRAME, None)
        connections = [_connection(*about["connection"]) for about in self._abouts]
        sources = [(each.log, connection) for each, connection in zip(self._scans, connections, strict=True)]
        payloads = Payloads(sources, FileNumbers(blocks), places)
        if short_name(self.type) in POINT_CLOUDS:
            return keys | cloud_keys(payloads, keys)
        if short_name(self.type) in RAW_PICTURES:
            return keys | {IMAGE: RawPictures(payloads, keys, self.notes)}
        named = keys.get(("format",)) or keys.get(("encoding",))
        format = "" if named is None else str(named.read(FIRST)[0])
        codec = video_codec(format)
        if codec is None or keyframes is None:
            return keys | {IMAGE: encoded_pictures(payloads, format)}
        sizes = _read_all(places)[:, -1]
        if connections[0].encoding == "json":  # There the size is that of the text.
            sizes = np.array([len(payloads.fetch(np.array([row]))[0]) for row in range(len(payloads))])
        return self._video(keys, payloads, codec, sizes, _read_all(keyframes) == 1)

    def keys(self, time: str) -> Keys:
        self._check()
        if not self._blocks:
            return {TIME: TensorStorage(np.zeros(0, np.int64))}
        numbers = np.arange(len(self._abouts)).repeat([len(about["blocks"]) for about in self._abouts])
        blocks = Blocks(Parts([block["rows"] for block in self._blocks]), [s.cache for s in self._scans], numbers)
        keys = self._columns(blocks)
        _declare_quaternions(keys)
        keys = self._with_bulk(keys, blocks) if PLACE in keys else keys
        if self.lacks_joints:
            self.notes.append("not every message names every joint")
        if time == "header":
            plain = [path for path, each in keys.items() if isinstance(each.space, BoxSpace) and not each.space.shape]
            stamp = [np.nan_to_num(_read_all(keys[path])) for path in stamp_paths(plain)]
            if not stamp:
                raise ValueError('its messages have no stamp, which time="header" needs')
            keys[TIME] = TensorStorage(stamps_of(*stamp))
        return keys


def _connection(topic: str, type_name: str, encoding: str, language: str, definition: str) -> Connection:
    return Connection(topic, type_name, encoding, language, bytes.fromhex(definition))


def _rows_in(about: dict[str, Any] | None) -> int:
    return sum(block["rows"] for block in about["blocks"]) if about else 0


def _describe(recordings: list[str], number: int) -> dict[str, Any]:
    return {"name": recordings[number]}


def _scan_all(recordings: list[Recording], wanted: Wanted, note: Callable[[str], None]) -> list[list[Scan]]:
    scans: list[list[Scan]] = [[] for _ in recordings]
    for recording, found in zip(recordings, scans, strict=True):
        for path in recording.files:
            try:
                found.append(scan(SourceFile.at(path), wanted))
            except (CorruptDataError, UnknownFormatError) as error:
                if not wanted.skips_damage:
                    raise
                note(f"a file is skipped ({error})")
                continue
            for text in dict.fromkeys(found[-1].notes):
                note(f"{path.name} {text}")
    return scans


def open_logs(
    root: Path,
    topics: Iterable[str] | None,
    time: str,
    definitions: Mapping[str, str],
    skips_damage: bool,
    hwaccel: str | None,
    note: Callable[[str], None],
) -> Channels:
    """A topic that is asked for by name must be there and readable."""
    recordings = recordings_in(root, note)
    named = None if topics is None else tuple(dict.fromkeys(topics))
    wanted = Wanted(named and tuple(sorted(named)), tuple(sorted(definitions.items())), skips_damage)
    scans = _scan_all(recordings, wanted, note)
    known = sorted({name for recording in scans for each in recording for name in each.topics})
    for name in named or ():
        if name not in known:
            raise KeyError(f"{root} has no topic {name!r}; its topics are {known}")
    describe = functools.partial(_describe, [recording.name for recording in recordings])
    batches = {}
    unreadable: dict[str, UniframeError] = {}
    for name in known if named is None else named:
        topic = _Topic(name, scans, hwaccel)
        try:
            keys = topic.keys(time)
            batches[name] = in_time_order(keys, Episodes(topic.lengths, describe))
        except (ValueError, CorruptDataError, UnknownFormatError) as error:
            kind = CorruptDataError if isinstance(error, CorruptDataError) else UnknownFormatError
            unreadable[name] = kind(getattr(error, "cause", str(error)), getattr(error, "path", root), name)
            if named is not None:
                raise unreadable[name] from None
            note(f"{name} is left out: {unreadable[name].cause}")
            continue
        batches[name].metadata |= {"type": topic.type, "notes": topic.notes, "lacks_joints": topic.lacks_joints}
        for text in topic.notes:
            note(f"{name}: {text}")
    return Channels(batches, unreadable)

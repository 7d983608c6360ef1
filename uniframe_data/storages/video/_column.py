"""The video column: runs of frames, one after another in fragmented MP4 files."""

import functools
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface.arrays import Host, Leaves, empty

from ...common import CorruptDataError, Rows, WriteError, locked
from ...files import INDEXES, Folder, GrowingArray, SourceFile, crc32, is_remote, shelved, writing
from .._column import Column, Options, State
from .._encoding import Encoder
from ._fragments import Cut, Sample, Track, WholeFile, fragment
from ._frames import Frames, index_of
from ._hardware import check_hwaccel, choose_device, is_automatic
from ._index import FRAME, PACKET, PacketIndex, Picture, Stream, entries_of
from ._settings import Settings

# `size` is that of the file once it held this clip. `notes` is the size of its .json, or 0 for a file copied whole.
_CLIP = np.dtype([(name, "<i8") for name in ("file", "start", "length", "size", "notes", "notes_checksum")])
_PACKET = np.dtype([("offset", "<i8"), ("size", "<u4"), ("frame", "<u4"), ("entry", "?"), ("skippable", "?")])
_FILE_BYTES = 1 << 30
_FILE_FRAMES = 1 << 18


def _name(number: Any, suffix: str = "mp4") -> str:
    return f"{number:06d}.{suffix}"


class VideoColumn(Column):
    """Numbered video files, and the table `clips.npy`, which lists the rows in order as runs of their frames."""

    is_costly = True
    defers = True
    space: BoxSpace

    def __init__(self, folder: Folder, space: BoxSpace, options: Options, state: State) -> None:
        options = dict(options)
        # The device is a matter of this machine, so it is not recorded.
        self._hwaccel = check_hwaccel(options.pop("hwaccel", folder.access.hwaccel))
        self._settings = Settings.for_frames(space.shape, space.dtype, **options)
        super().__init__("video", folder, space, json.loads(json.dumps(options, default=float)), state)
        self.is_lossy = not self._settings.lossless or self._settings.quantiser is not None
        self._copies: dict[SourceFile, tuple[int, int]] = {}  # The number and the checksum of each file copied whole.
        if not state:
            self._try_out()
        self.rewind(state)

    @property
    def can_overwrite(self) -> bool:
        return False

    def use_hardware(self, hwaccel: str) -> None:
        self._hwaccel = check_hwaccel(hwaccel)
        self._try_out()

    def _try_out(self) -> None:
        """Encodes one frame, since only that shows whether the encoder takes the options."""
        from ._encoder import VideoEncoder

        if self._settings.lossless and not is_automatic(self._hwaccel or "auto"):
            choose_device(self._hwaccel, "decode", self._settings.codec)
        encoder = VideoEncoder(self._settings, self._hwaccel, None)
        frame = np.zeros((1, *self.space.shape), np.uint16 if self._settings.quantiser else self.space.dtype)
        try:
            encoder.encode({(): frame})
            encoder.finish()
        except WriteError as error:
            raise ValueError(f"{error.cause}; check the options {self.options}") from None

    def rewind(self, state: State) -> None:
        self._clips = GrowingArray(self.folder, "clips.npy", (), _CLIP, state.get("clips", 0))
        self._rows = int(state.get("rows", 0))
        self._file_count = int(state.get("files", 0))
        self._reader: Frames | None = None
        self._identity = secrets.token_hex(8)  # Copies of this column in other processes have the same.
        self._copies.clear()
        if not 0 <= self._file_count <= self._clips.count:
            raise ValueError(f"{self._clips.count} clips cannot lie in {self._file_count} files")

    def state(self) -> dict[str, Any]:
        return {"rows": self._rows, "clips": self._clips.count, "files": self._file_count}

    def stored_rows(self) -> int:
        return self._rows

    def _last_clips(self) -> dict[int, Any]:
        """The last clip of each file, which says how much of the file counts."""
        clips = self._clips.array()[::-1]
        numbers, positions = np.unique(clips["file"], return_index=True)
        whole = not self.folder.access.partial
        if whole and (numbers.tolist() != list(range(self._file_count)) or clips["length"].sum() != self._rows):
            raise CorruptDataError("does not fit the rows and the files", self.folder.path / self._clips.name)
        if len(clips) and min(int(clips[field].min()) for field in _CLIP.names or ()) < 0:
            raise CorruptDataError("holds a negative number", self.folder.path / self._clips.name)
        return dict(zip(numbers.tolist(), clips[positions], strict=True))

    def _packets(self, clip: Any) -> GrowingArray:
        return GrowingArray(self.folder, _name(clip["file"], "npy"), (), _PACKET, int(clip["start"] + clip["length"]))

    def tables(self) -> list[GrowingArray]:
        return [self._clips, *(self._packets(clip) for clip in self._last_clips().values() if clip["notes"])]

    def sizes(self) -> dict[str, int]:
        sizes = super().sizes()
        for number, clip in self._last_clips().items():
            sizes[_name(number, "mp4" if clip["notes"] else "video")] = int(clip["size"])
            sizes |= {_name(number, "json"): int(clip["notes"])} if clip["notes"] else {}
        return sizes

    def tidy(self) -> None:
        """A file that was taken whole is never cut, since it may be a link to someone else's."""
        for table in self.tables():
            table.tidy_header()
        sizes = {table.name: table.offset for table in self.tables()} | self.sizes()
        self.folder.tidy({name: sys.maxsize if name.endswith(".video") else size for name, size in sizes.items()})

    def has_links(self) -> bool:
        """Whether files that it took whole are shared with another dataset."""
        return any(self.folder.is_linked(name) for name in self.sizes() if name.endswith(".video"))

    def _admit(self, leaves: Leaves) -> Leaves:
        quantiser = self._settings.quantiser
        return leaves if quantiser is None else {(): quantiser.to_codes(leaves[()])}

    def encoder(self) -> Encoder:
        from ._encoder import VideoEncoder

        return VideoEncoder(self._settings, self._hwaccel, self.folder.path)

    def copied_pieces(self, source: Frames, rows: Rows, link: bool = False) -> Iterator[Any]:
        """Pieces that hold these frames of another video without encoding them again, or with `link` copying them."""
        from .packets import copied_pieces

        rate = self._settings.rate
        device = os.stat(self.folder.access.root).st_dev if link else None
        return (piece for run in source.runs(rows) for piece in copied_pieces(*run, rate, device))

    def append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        self._reader = None
        before = self._rows
        track: Track | None = None
        clip: Any = None
        cut: Cut | None = None  # Of the track that is being added.
        next_cut: Cut | None = None
        for piece in pieces:
            if isinstance(piece, Cut):
                next_cut = piece
            elif isinstance(piece, Track | WholeFile):
                self._end_clip(clip, cut)
                cut, next_cut = next_cut, None
                track = piece if isinstance(piece, Track) else None
                clip = self._copy(piece) if isinstance(piece, WholeFile) else None
            elif track is not None:
                clip = self._begin_clip(track) if clip is None else clip
                self._add_fragment(clip, piece)
        self._end_clip(clip, cut)
        if self._rows - before != count:
            raise WriteError(f"the encoder gave {self._rows - before} frames for {count} rows", self.folder.path)

    def _end_clip(self, clip: Any, cut: Cut | None) -> None:
        if clip is None:
            return
        clips = np.stack([clip] if cut is None else [clip, clip])
        if cut is not None:  # An empty clip after it says where the file's frames end.
            clips["start"] += cut.skip, clip["length"]
            clips["length"] = cut.length, 0
        self._clips.append(clips)
        self._rows += int(clips["length"].sum())

    def _begin_clip(self, track: Track) -> Any:
        """An empty clip at the end of the last file, if the track fits there, or else in a new one."""
        wanted = {"stream": track.stream.to_json(), "picture": track.picture}
        clip = self._clips.array()[-1, ...].copy() if self._clips.count else np.zeros((), _CLIP)
        clip["start"] += clip["length"]
        clip["length"] = 0
        has_room = clip["notes"] and clip["size"] < _FILE_BYTES and clip["start"] < _FILE_FRAMES
        if has_room and not self.folder.is_linked(_name(clip["file"])):
            notes = self._notes(clip)
            if json.dumps(wanted) == json.dumps({name: notes[name] for name in wanted}):
                self.folder.note_extent(_name(clip["file"], "json"), 0, int(clip["notes"]), int(clip["notes_checksum"]))
                self.folder.note_extent(_name(clip["file"]), 0, *notes["header"])
                return clip
        number = self._file_count
        text = json.dumps(wanted | {"header": [len(track.header), crc32(track.header)]})
        self._file_count += 1
        self.folder.put(_name(number), track.header)
        self.folder.put(_name(number, "json"), text.encode())
        return np.array((number, 0, 0, len(track.header), len(text), crc32(text.encode())), _CLIP)

    def _add_fragment(self, clip: Any, samples: list[Sample]) -> None:
        packets = self._packets(clip)
        start = int(clip["start"])
        data = fragment(samples, packets.count, start, self._settings.rate.denominator)
        clip["size"] = self.folder.append(_name(clip["file"]), int(clip["size"]), data)
        table = np.array([(0, len(s.data), start + s.frame, s.is_entry, s.is_skippable) for s in samples], _PACKET)
        table["offset"] = clip["size"] - np.cumsum(table["size"][::-1], dtype=np.int64)[::-1]
        packets.append(table)
        clip["length"] += len(samples)

    def _copy(self, whole: WholeFile) -> Any:
        size = whole.file.size
        if whole.file not in self._copies:
            name = _name(self._file_count, "video")
            with writing(self.folder.path / name):
                (self.folder.path / name).unlink(missing_ok=True)  # What a failed write left may be a link.
            if not (whole.may_link and self.folder.link(name, whole.file.path)):
                with whole.file.open() as source, self.folder.open(name) as target:
                    shutil.copyfileobj(source, target)
                    target.truncate(size)
            self._copies[whole.file] = self._file_count, self.checksum(name, 0, size)
            self._file_count += 1
        number, checksum = self._copies[whole.file]
        self.folder.note_extent(_name(number, "video"), 0, size, checksum)
        return np.array((number, whole.start, whole.length, size, 0, 0), _CLIP)

    def _notes(self, clip: Any) -> dict[str, Any]:
        source = self.folder.source(_name(clip["file"], "json"), int(clip["notes"]))
        text = source.read()
        if crc32(text) != clip["notes_checksum"]:
            raise CorruptDataError("does not have its checksum", source.path)
        return json.loads(text)

    def _index_tables(self, clip: Any) -> tuple[Host, Host]:
        table = self._packets(clip).array()
        order = table["frame"].argsort(kind="stable")
        if not self.folder.access.partial and not np.array_equal(table["frame"][order], np.arange(len(table))):
            raise CorruptDataError("does not give each frame one packet", self.folder.path / _name(clip["file"], "npy"))
        packets = np.zeros(len(table), PACKET)
        frames = np.zeros(len(table), FRAME)
        for field in PACKET.names or ():
            packets[field] = table[field]
        frames["packet"] = order
        frames["time"] = np.arange(len(table)) / float(self._settings.rate)
        frames["entry"] = entries_of(order, np.flatnonzero(table["entry"]))
        return packets, frames

    def _load_index(self, clip: Any, file: SourceFile) -> PacketIndex:
        notes = self._notes(clip)
        identity = "column", file, clip.item(), self._identity
        packets, frames = shelved(identity, lambda: self._index_tables(clip))
        stream = Stream.from_json(notes["stream"])
        picture = Picture(*notes["picture"])
        return PacketIndex(file, file, stream, picture, float(self._settings.rate), packets, frames, False, {})

    def _index(self, last_clips: dict[int, Any], files: dict[int, SourceFile], number: int) -> PacketIndex:
        clip = last_clips[number]
        if number not in files:
            name = _name(number, "mp4" if clip["notes"] else "video")
            file = self.folder.source(name, int(clip["size"]))
            files[number] = file if clip["notes"] else SourceFile.at(self.folder.path / name)
        if not clip["notes"]:
            return index_of(files[number])
        # A path, a size and an inode may all come round again, so the key also has what only this reader has.
        return INDEXES.get((files[number], self._token), lambda: self._load_index(clip, files[number]))

    def frames(self) -> Frames:
        """The reader of all the rows."""
        self.settle()
        return self._open_frames()

    @locked
    def _open_frames(self) -> Frames:
        if self._reader is None:
            clips = self._clips.array()
            self._token = object()
            dtype = np.dtype(np.uint16) if self._settings.quantiser else self.space.dtype
            index = functools.partial(self._index, self._last_clips(), {})
            columns = clips["file"], clips["start"], clips["length"]
            self._reader = Frames(*columns, index, self.space.shape, dtype, self._hwaccel, self._settings.codec)
            self._reader.is_remote = is_remote(self.folder.path)
        return self._reader

    def check_files(self) -> None:
        super().check_files()
        choose_device(self._hwaccel, "decode", self._settings.codec)

    def _read(self, rows: Rows) -> Host:
        return self._finish_pixels(self.frames().read(rows))

    def depths(self) -> Host | None:
        """The depth that each pixel code stands for, if pixels are codes."""
        return None if self._settings.quantiser is None else self._settings.quantiser.table(self.space.dtype)

    def _finish_pixels(self, pixels: Host) -> Host:
        table = self.depths()
        if table is None:
            return pixels
        out = empty(pixels.shape, self.space.dtype)
        for codes, target in zip(pixels, out, strict=True):  # take() widens its indices to 64 bits.
            table.take(codes, out=target, mode="clip")
        return out

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_reader": None}

"""The files of a zarr store, in a directory or a zip archive."""

import struct
import zipfile
import zlib
from pathlib import Path

from ..._errors import CorruptDataError, UnknownFormatError
from ...files._pool import INDEXES
from ...files._source import SourceFile, children, files_below, is_there


class Directory:
    def __init__(self, root: Path) -> None:
        self.root = root

    def origin(self, name: str) -> str:
        return str(self.root / name)

    def has(self, name: str) -> bool:
        return is_there(self.root / name)

    def read(self, name: str, start: int = 0, count: int | None = None) -> bytes:
        """A negative `start` counts from the end."""
        file = SourceFile.at(self.root / name)
        start = max(0, start + file.size) if start < 0 else min(start, file.size)
        return file.read(start, None if count is None else min(count, file.size - start))

    def folders(self, name: str) -> list[str]:
        folder = self.root / name
        return [child for child, is_folder in children(folder) if is_folder] if folder.is_dir() else []

    def files(self, name: str) -> set[str]:
        depth = len((self.root / name).parts)
        return {"/".join(path.parts[depth:]) for path in files_below(self.root / name) if path.exists()}


class _Listing:
    """The place, the packed size, the size, the method and the checksum of each member."""

    def __init__(self, file: SourceFile) -> None:
        try:
            with file.open() as handle, zipfile.ZipFile(handle) as archive:
                entries = [entry for entry in archive.infolist() if not entry.filename.startswith("__MACOSX/")]
        except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error) as error:
            raise CorruptDataError(f"is no whole zip file; was its download cut short? ({error})", file.path) from None
        # A store is often zipped with its folder.
        marks = [entry.filename.partition("meta/episode_ends/") for entry in entries]
        prefix = min((before for before, found, _ in marks if found), key=len, default="")
        self.members = {
            e.filename.removeprefix(prefix): (e.header_offset, e.compress_size, e.file_size, e.compress_type, e.CRC)
            for e in entries
            if not e.filename.endswith("/")
        }
        self.nbytes = 300 * len(self.members)


class Archive:
    def __init__(self, file: SourceFile) -> None:
        self._file = file

    @property
    def _members(self) -> dict[str, tuple[int, int, int, int, int]]:
        return INDEXES.get((self._file, "members"), lambda: _Listing(self._file)).members

    def origin(self, name: str) -> str:
        return f"{self._file.path}[{name}]"

    def has(self, name: str) -> bool:
        return name in self._members

    def read(self, name: str, start: int = 0, count: int | None = None) -> bytes:
        header, packed, size, method, checksum = self._members[name]
        if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnknownFormatError(f"has the zip method {method}; unpack the archive", self.origin(name))
        try:
            if not 0 <= header <= header + packed <= self._file.size:
                raise ValueError("it lies outside the file")
            offset = header + 30 + sum(struct.unpack("<HH", self._file.read_often(header + 26, 4)))
            start = max(0, start + size) if start < 0 else min(start, size)
            if method == zipfile.ZIP_STORED and count is not None:
                return self._file.read_often(offset + start, min(count, size - start, packed))
            data = self._file.read_often(offset, packed)
            data = data if method == zipfile.ZIP_STORED else zlib.decompressobj(-15).decompress(data, size + 1)
            if zlib.crc32(data) != checksum:
                raise ValueError("it does not have its checksum")
        except (ValueError, zlib.error, struct.error) as error:
            raise CorruptDataError(f"is damaged: {error}", self.origin(name)) from None
        return data[start:][:count]

    def folders(self, name: str) -> list[str]:
        return sorted({file.partition("/")[0] for file in self.files(name) if "/" in file})

    def files(self, name: str) -> set[str]:
        return {member[len(name) + 1 :] for member in self._members if member.startswith(f"{name}/")}


Store = Directory | Archive

"""The files of a zarr store, in a directory or a zip archive."""

import lzma
import struct
import zipfile
import zlib
from pathlib import Path

from ...common import CorruptDataError, MissingFileError, UnknownFormatError
from ...files import INDEXES, SourceFile, children, files_below, is_remote, is_there
from ._survey import Survey

_ENCRYPTED = -1  # In place of a zip method.
_GROUP_FILES = (".zgroup", "zarr.json")


class Directory:
    """A store whose files are those of a folder, local or remote."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.is_remote = is_remote(root)

    def origin(self, name: str) -> str:
        return str(self.root / name)

    def has(self, name: str) -> bool:
        return is_there(self.root / name)

    def survey(self, name: str) -> Survey | None:
        """What tells later whether an array's files have changed. A remote file has a version for that."""
        return Survey(self.root / name) if isinstance(self.root, Path) else None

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


def _root_of(names: list[str]) -> str:
    """A store is often zipped with its folder."""
    marks = (name.partition("meta/episode_ends/") for name in names)
    roots = [before for before, found, _ in marks if found]
    roots = roots or [name[: name.rfind("/") + 1] for name in names if name.rpartition("/")[2] in _GROUP_FILES]
    return min(roots, key=len, default="")


class _Listing:
    """The place, the packed size, the size, the method and the checksum of each member."""

    def __init__(self, file: SourceFile) -> None:
        try:
            with file.open() as handle, zipfile.ZipFile(handle) as archive:
                entries = [entry for entry in archive.infolist() if not entry.filename.startswith("__MACOSX/")]
        except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error) as error:
            raise CorruptDataError(f"is no whole zip file; was its download cut short? ({error})", file.path) from None
        self.prefix = _root_of([entry.filename for entry in entries])
        self.members = {}
        for entry in entries:
            if entry.filename.startswith(self.prefix) and not entry.filename.endswith("/"):
                method = _ENCRYPTED if entry.flag_bits & 1 else entry.compress_type
                member = entry.header_offset, entry.compress_size, entry.file_size, method, entry.CRC
                self.members[entry.filename.removeprefix(self.prefix)] = member
        self.nbytes = 300 * len(self.members)


class Archive:
    """A store whose files are the members of a zip file."""

    def __init__(self, file: SourceFile) -> None:
        self.is_remote = file.is_remote
        self._file = file

    @property
    def _listing(self) -> _Listing:
        return INDEXES.get((self._file, "members"), lambda: _Listing(self._file))

    @property
    def _members(self) -> dict[str, tuple[int, int, int, int, int]]:
        return self._listing.members

    def survey(self, name: str) -> None:
        """Each read checks the archive itself."""

    def _read_with_zipfile(self, name: str) -> bytes:
        with self._file.open() as handle:
            try:
                with zipfile.ZipFile(handle) as archive:
                    return archive.read(self._listing.prefix + name)
            except (zipfile.BadZipFile, lzma.LZMAError, EOFError, ValueError, OSError) as error:
                if isinstance(error, OSError) and "Invalid data stream" not in str(error):  # As bz2 reports damage.
                    raise
                raise CorruptDataError(f"is damaged: {error}", self.origin(name)) from None

    def origin(self, name: str) -> str:
        return f"{self._file.path}[{name}]"

    def has(self, name: str) -> bool:
        return name in self._members

    def read(self, name: str, start: int = 0, count: int | None = None) -> bytes:
        if name not in self._members:
            raise MissingFileError("the file is missing", self.origin(name))
        header, packed, size, method, checksum = self._members[name]
        if method in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            return self._read_with_zipfile(name)[start:][:count]
        if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            what = "is encrypted" if method == _ENCRYPTED else f"has the zip method {method}"
            raise UnknownFormatError(f"{what}; unpack the archive", self.origin(name))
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
        except (ValueError, OverflowError, zlib.error, struct.error) as error:
            raise CorruptDataError(f"is damaged: {error}", self.origin(name)) from None
        return data[start:][:count]

    def folders(self, name: str) -> list[str]:
        files = self.files(name) if name else self._members
        return sorted({file.partition("/")[0] for file in files if "/" in file})

    def files(self, name: str) -> set[str]:
        return {member[len(name) + 1 :] for member in self._members if member.startswith(f"{name}/")}


Store = Directory | Archive

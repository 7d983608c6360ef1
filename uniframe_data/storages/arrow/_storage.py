"""The storage over whole parquet or Arrow files."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from ...common import CorruptDataError, DataWarning, UnknownFormatError, naming_key
from ...files import PathLike, SourceFile
from .._dict import DictStorage


class ArrowStorage(DictStorage):
    """The columns of parquet or Arrow IPC files, as keys. Columns of encoded pictures are decoded."""

    @classmethod
    def open(cls, paths: PathLike | Sequence[PathLike], columns: Sequence[str] | None = None) -> "ArrowStorage":
        """Reads one file, or several end to end; by default, all the columns of the first."""
        from ._columns import open_column
        from ._file import opened
        from ._table import Footer, Range, Table

        footers = []
        for file in map(SourceFile.at, [paths] if isinstance(paths, str | os.PathLike) else paths):
            with opened(file) as handle:
                footers.append(Footer.of(file, handle))
        if not footers:
            raise ValueError("name at least one file")
        table = Table([Range(footer, 0, sum(footer.group_lengths)) for footer in footers])
        storages = {}
        notes: list[str] = []
        for name in footers[0].types if columns is None else columns:
            if lacking := [footer for footer in footers if name not in footer.types]:
                raise CorruptDataError(f"is none of the columns {list(lacking[0].types)}", lacking[0].file.path, name)
            try:
                with naming_key(name):
                    storages[name] = open_column(table, name, Path(footers[0].file.path).parent, notes.append)
            except UnknownFormatError as error:
                if columns is not None:
                    raise
                notes.append(f"{name!r} is left out, because it {error.cause}")
        if notes:
            warnings.warn(f"{footers[0].file.path}: {'; '.join(notes)}", DataWarning, stacklevel=2)
        return cls(storages)

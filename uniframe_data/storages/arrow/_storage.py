"""The storage over whole parquet or Arrow files."""

import os
import warnings
from collections.abc import Sequence

from ...common import CorruptDataError, DataWarning, UnknownFormatError, naming_key, some_of
from ...files import PathLike, SourceFile, locate
from .._dict import DictStorage


class ArrowStorage(DictStorage):
    """The columns of parquet or Arrow IPC files, as keys. Columns of encoded pictures are decoded.

    Raises:
        MissingFileError: From `open`, if a file is not there.
        CorruptDataError: From `open`, if a file is damaged.

    Examples:
        >>> import pyarrow.parquet
        >>> pyarrow.parquet.write_table(pyarrow.table({"reward": [0.0, 0.5]}), "rewards.parquet")
        >>> ud.StorageBatch(ud.ArrowStorage.open("rewards.parquet"))[:]["reward"].tolist()
        [0.0, 0.5]
    """

    @classmethod
    def open(cls, paths: PathLike | Sequence[PathLike], columns: Sequence[str] | None = None) -> "ArrowStorage":
        """Reads one file, or several end to end; by default, the columns that they all have. A path may be a URL."""
        from .tables import Footer, Range, Table, open_column, opened

        locations = [locate(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        if not locations:
            raise ValueError("name at least one file")
        footers = []
        for file in map(SourceFile.at, locations):
            with opened(file) as handle:
                footers.append(Footer.of(file, handle))
        table = Table([Range(footer, 0, sum(footer.group_lengths)) for footer in footers])
        names = [columns] if isinstance(columns, str) else columns
        if names is None:
            names = list(dict.fromkeys(name for footer in footers for name in footer.types))
        storages = {}
        notes: list[str] = []
        for name in names:
            lacking = [footer for footer in footers if name not in footer.types]
            if lacking and columns is not None:
                raise CorruptDataError(f"is none of the columns {list(lacking[0].types)}", lacking[0].file.path, name)
            if lacking:
                files = some_of([footer.file.path for footer in lacking], 3)
                notes.append(f"{name!r} is left out, because it is not in {files}")
                continue
            try:
                with naming_key(name):
                    storages[name] = open_column(table, name, locations[0].parent, notes.append)
            except UnknownFormatError as error:
                if columns is not None:
                    raise
                notes.append(f"{name!r} is left out, because it {error.cause}")
        if notes:
            warnings.warn(f"{footers[0].file.path}: {'; '.join(notes)}", DataWarning, stacklevel=2)
        return cls(storages)

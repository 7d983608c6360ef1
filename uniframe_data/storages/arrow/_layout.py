"""Where the rows of a table lie: in ranges of files, of which some may not have been looked at yet."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...common import Parts, Rows, groups, run_parallel
from ...files import SourceFile
from ._file import TableFile

_REMOTE_PIECE_ROWS = 8192  # Row groups that begin within as many rows are fetched together.


@dataclass(frozen=True)
class Footer:
    """What a file says of itself."""

    file: SourceFile
    types: dict[str, Any]
    group_lengths: list[int]
    value_counts: dict[str, int]
    with_nulls: frozenset[str]
    repeated_names: frozenset[str]

    @staticmethod
    def of(file: SourceFile, table: TableFile) -> "Footer":
        types = {field.name: field.type for field in table.schema}
        return Footer(file, types, table.group_lengths, table.value_counts(), table.with_nulls(), table.repeated_names)

    @staticmethod
    def of_lengths(file: SourceFile, group_lengths: list[int]) -> "Footer":
        """One that says nothing of the columns. It is all that reading needs once they have been checked."""
        return Footer(file, {}, group_lengths, {}, frozenset(), frozenset())


class Range(NamedTuple):
    """Consecutive rows of one file."""

    footer: Footer
    start: int
    length: int


class Layout:
    """Pieces of rows, end to end. Piece i begins at row `starts[i]` of the file that `look(files[i])` describes.

    The pieces of one `unit` are read together: those of a whole file, or of some row groups of a remote one.
    """

    def __init__(
        self, files: Rows, starts: Rows, lengths: Rows, units: Rows, look: Callable[[int], Footer], is_remote: bool
    ) -> None:
        self.files = files
        self.starts = starts
        self.parts = Parts(lengths)
        self.units = units
        self.look = look
        self.is_remote = is_remote

    @staticmethod
    def of_files(lengths: Rows, look: Callable[[int], Footer], is_remote: bool) -> "Layout":
        """Whole files with these numbers of rows, which `look` must check."""
        numbers = np.arange(len(lengths))
        return Layout(numbers, np.zeros_like(numbers), lengths, numbers, look, is_remote)

    @staticmethod
    def of_ranges(pieces: Sequence[Range]) -> "Layout":
        footers = {piece.footer.file: piece.footer for piece in pieces}
        numbers = {file: number for number, file in enumerate(footers)}
        cuts = [_unit_starts(footer) for footer in footers.values()]
        units: dict[tuple[int, int], int] = {}
        table = []
        for piece in pieces:
            number = numbers[piece.footer.file]
            for place, start, length in _cut_at(cuts[number], piece):
                table.append((number, start, length, units.setdefault((number, place), len(units))))
        files, starts, lengths, unit_of = np.array(table, np.int64).T
        # The types serve only to open the columns, and would make a pickle large.
        bare = [Footer.of_lengths(file, each.group_lengths) for file, each in footers.items()]
        return Layout(files, starts, lengths, unit_of, bare.__getitem__, bare[0].file.is_remote)

    def by_file(self, rows: Rows) -> Iterator[tuple[Footer, Rows, Rows]]:
        """For each file that holds some of `rows`: its footer, their positions in `rows`, and their rows in it."""
        pieces = self.parts.find(rows)
        in_file = rows - self.parts.starts[pieces] + self.starts[pieces]
        shares = list(groups(self.files[pieces]))
        if self.is_remote:
            run_parallel(self.look, [number for number, _ in shares], waits=True)
        return ((self.look(number), positions, in_file[positions]) for number, positions in shares)


def _unit_starts(footer: Footer) -> Rows | None:
    """The rows at which the units of a file begin, if it has several."""
    if not footer.file.is_remote:
        return None
    starts = Parts(footer.group_lengths).starts
    return starts[np.diff(starts // _REMOTE_PIECE_ROWS, prepend=-1) > 0]


def _cut_at(cuts: Rows | None, piece: Range) -> Iterator[tuple[int, int, int]]:
    """The unit in its file, the first row and the length of each part of a range."""
    if cuts is None or not piece.length:
        yield 0, piece.start, piece.length
        return
    stop = piece.start + piece.length
    first = int(cuts.searchsorted(piece.start, "right")) - 1
    bounds = [piece.start, *cuts[first + 1 : cuts.searchsorted(stop)].tolist(), stop]
    for step in range(len(bounds) - 1):
        yield first + step, bounds[step], bounds[step + 1] - bounds[step]

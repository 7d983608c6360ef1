"""Files, groups or stores of arrays whose format does not say where the episodes are."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from uniframe_interface.arrays import path_text

from ..common import UniframeError
from ..common import step_names as names
from ._base import DATA_FAULTS, DatasetParts, OpenRequest
from ._cut import Cut
from ._flat import arrays_of, cut_group, open_flat
from ._groups import Group, Medium, open_groups
from ._marks import MARK_REMEDY, UndecidedError, names_marks
from ._numbered import split_numbered
from ._pairing import find_pairing

Scan = Callable[[Sequence[int]], Mapping[int, Group | UniframeError]]


def has_usual_flags(keys: Sequence[str]) -> bool:
    """Whether these are the keys of D4RL."""
    return {"observations", "actions"} <= set(keys) and bool({"terminals", "timeouts"} & set(keys))


def says_how_to_cut(request: OpenRequest) -> bool:
    options = request.options
    return names_marks(request) or any(
        options.get(name) is not None for name in ("leading_axes", "max_episode_steps", "cut_at_jumps")
    )


class Containers:
    """`count` containers, of which `scan` describes those with the given numbers.

    Each is one episode, unless its arrays show several. Only those that are needed are scanned. `finish` sees the
    ones that are about to be opened.
    """

    def __init__(
        self,
        request: OpenRequest,
        count: int,
        scan: Scan,
        medium: Medium,
        finish: Callable[[list[Group]], None] | None = None,
    ) -> None:
        self.is_flat = False
        self._finish = finish
        self._request = request
        self._count = count
        self._scan = scan
        self._medium = medium
        self._found: dict[int, Group | UniframeError] = {}
        self._cuts: dict[int, Cut] = {}

    def groups(self, numbers: Sequence[int]) -> dict[int, Group]:
        """Those of these containers that can be read."""
        self._found.update(self._scan([number for number in numbers if number not in self._found]))
        found = {number: self._found[number] for number in numbers}
        return {number: group for number, group in found.items() if isinstance(group, Group)}

    def first(self) -> Group | None:
        """The first container, or one of the next few if that cannot be read."""
        return next((group for number in range(min(self._count, 3)) for group in self.groups([number]).values()), None)

    def _holds_several(self, numbers: Sequence[int]) -> bool:
        for number, group in self.groups(numbers).items():
            if number not in self._cuts:
                try:
                    self._cuts[number] = cut_group(self._request, group, self._medium, self._count > 1)
                except DATA_FAULTS as error:
                    if self._count == 1 or isinstance(error, UndecidedError):
                        raise
                    self._found[number] = error
        return any(not self._cuts[number].is_one_episode for number in numbers if number in self._cuts)

    def open(self, is_flat: bool = False, are_episodes: bool = False) -> DatasetParts:
        """With `is_flat` the containers are known to hold many episodes; with `are_episodes`, one each."""
        request = self._request
        is_told = says_how_to_cut(request)
        contents = None if is_told else self._open_numbered()
        if contents is None:
            contents = self._open(is_flat or names_marks(request), are_episodes and not is_told)
        sample = next((group for group in self._found.values() if isinstance(group, Group)), None)
        if sample is not None and request.options.get("pairing") is None:
            contents.pairing = find_pairing(contents, sample)
        return contents

    def _open_numbered(self) -> DatasetParts | None:
        first = self.first()
        numbered = first and split_numbered(self._request, first)
        if not first or not numbered:
            return None
        episodes: list[Group | UniframeError] = []
        groups = self.groups(range(self._count))
        for number in range(self._count):
            split = split_numbered(self._request, groups[number]) if number in groups else None
            episodes += split[0] if split else [self._found[number]]
        contents = self._open_episodes(dict(enumerate(episodes)), self._request.choose_episodes(len(episodes)))
        contents.metadata = self._medium.describe(first.file, first.name, numbered[1])
        return contents

    def _open(self, is_flat: bool, are_episodes: bool) -> DatasetParts:
        # The first container shows what `episodes=` counts, without the others being fetched.
        if not is_flat and (are_episodes or not self._holds_several(range(min(1, self._count)))):
            chosen = self._request.choose_episodes(self._count)
            if not self._holds_several(chosen) or are_episodes:
                self._note_marks(chosen)
                return self._open_episodes(self._found, chosen)
        self.is_flat = True
        everything = range(self._count)
        self._holds_several(everything)
        if self._finish:
            self._finish(list(self.groups(everything).values()))
        found = {number: self._found[number] for number in everything}
        return open_flat(self._request, found, self._cuts, self._medium)

    def _note_marks(self, chosen: Sequence[int]) -> None:
        groups = self.groups(chosen)
        several = [number for number in groups if not self._cuts[number].is_one_episode]
        if several:
            self._request.note(
                f"{groups[several[0]].label} is read as one episode, though its arrays mark "
                f"{len(self._cuts[several[0]].lengths)}; to cut it, pass leading_axes=, {MARK_REMEDY}"
            )
        for number in groups:
            for note in self._cuts[number].notes if number not in several else ():
                self._request.note(note)

    def _open_episodes(self, found: Mapping[int, Group | UniframeError], chosen: Sequence[int]) -> DatasetParts:
        found = {number: found[number] for number in chosen}
        groups = [group for group in found.values() if isinstance(group, Group)]
        for group in groups:
            self._read_termination(group)
        if self._finish:
            self._finish(groups)
        return open_groups(self._request, chosen, found, self._medium)

    def _read_termination(self, group: Group) -> None:
        for path, array in group.arrays.items():
            if path_text(path) in names.TERMINATED and not array.shape:
                value = arrays_of(group, self._medium).read(path)
                group.terminated = bool(value) if value.dtype.kind in "biuf" and np.isin(value, (0, 1)) else None

"""Finds where episodes end, from the flags, ids, lengths or offsets that are stored beside the steps."""

import itertools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, match_leaves, path_text

from ..common import CorruptDataError, Rows, UnknownFormatError, positive
from ..common import step_names as names
from ._base import OpenRequest

MARK_OPTIONS = ("end_flags", "continue_flags", "start_flags", "episode_ids", "episode_lengths", "episode_offsets")
MARK_REMEDY = "end_flags=, start_flags=, episode_ids=, episode_lengths= or episode_offsets="
END_FLAGS = (*names.DONE, *names.TERMINATED, *names.TRUNCATED)
MOST_COMPARED = 1 << 22  # The most values of an observation that are read only to check a guess.
_MARK_NAMES = {*END_FLAGS, *names.LAST_STEP, *names.FIRST_STEP, *names.EPISODE_ID, *names.LENGTHS, *names.OFFSETS}
MARK_FOLDERS = ("next", "meta", "metadata", "collector", "data", "episodes", "steps")
_SUGGESTIVE = re.compile(
    r"(^|[\W_])(dones?|termina\w+|truncat\w+|timeouts?|resets?|boundar\w+|episodes?|eps?|traj\w*|rollouts?)($|[\W_])"
    r"|(^|[\W_])(demo|trial|run|game|seq|sequence|path)s?_(ids?|idx|index|indices|num|number|names?|starts?|ends?)$"
    r"|^(is_)?(ends?|starts?|first|last|splits?|cuts?)$",
    re.IGNORECASE,
)
_NUMBERING = re.compile(r"(id|idx|index|indices|num|number|no|name|episode|traj|trajectory|rollout)s?$", re.IGNORECASE)
_COUNTING = re.compile(r"(len|length|size|count|step)s?$", re.IGNORECASE)
# These are 0 where an episode ends.
_CONTINUING = re.compile(r"(not|non)_?(done|terminal)s?|masks?|discounts?|cont|continues?", re.IGNORECASE)
_STEP_TYPES = ("step_type", "step_types")  # As dm_env and TF-Agents number them: 0 is first, 1 between and 2 last.


class UndecidedError(UnknownFormatError):
    """The data can be read in two ways, and the caller has to choose. Skipping the file would not do."""


@dataclass
class Arrays:
    """The arrays of one file or store. `read` gives one of them whole."""

    shapes: Mapping[KeyPath, tuple[int, ...]]
    read: Callable[[KeyPath], Host]
    where: object

    def named(self, usual: tuple[str, ...]) -> list[KeyPath]:
        """The arrays that have one of these names, at the top or in a folder that holds such things."""
        found = [path for path in self.shapes if is_usual_place(path) and path[-1].lower() in usual]
        return sorted(found, key=lambda path: (path[0] != "next", len(path)))

    def with_successors(self) -> list[tuple[KeyPath, KeyPath]]:
        """The observations whose next values are stored too, each with those, the smallest first."""
        pairs = []
        for path, shape in self.shapes.items():
            tops = names.NEXT_OBSERVATION if path[0] in names.OBSERVATION else (f"next_{path[0]}",)
            is_observation = not is_mark(path) and path[0] not in (*names.ACTION, *names.REWARD) and all(shape)
            for following in (("next", *path), *((top, *path[1:]) for top in tops)):
                if is_observation and self.shapes.get(following) == shape:
                    pairs.append((path, following))
        return sorted(pairs, key=lambda pair: math.prod(self.shapes[pair[0]]))


def is_usual_place(path: KeyPath) -> bool:
    return all(folder in MARK_FOLDERS for folder in path[:-1])


def is_mark(path: KeyPath) -> bool:
    return is_usual_place(path) and (path[-1].lower() in _MARK_NAMES or path[-1].lower() in _STEP_TYPES)


def _is_suggestive(path: KeyPath) -> bool:
    """Whether the name speaks of episodes, also in camel case."""
    return is_mark(path) or _SUGGESTIVE.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path[-1])) is not None


def names_marks(request: OpenRequest) -> bool:
    """Whether the caller says how episodes end."""
    return any(request.options.get(name) is not None for name in MARK_OPTIONS)


def lengths_between(is_last: Host, limit: int | None = None) -> Rows:
    """The last row ends an episode too, and so does every `limit`-th row of one."""
    if not len(is_last):
        return np.zeros(0, np.int64)
    lengths = np.diff(np.append(np.flatnonzero(is_last[:-1]) + 1, len(is_last)), prepend=0)
    if limit is None:
        return lengths
    pieces = -(-lengths // limit)
    cut = np.full(pieces.sum(), limit)
    cut[np.cumsum(pieces) - 1] = lengths - (pieces - 1) * limit
    return cut


def _is_binary(values: Host) -> bool:
    return values.dtype.kind in "biuf" and bool(((values == 0) | (values == 1)).all())


def is_whole(values: Host) -> bool:
    if values.dtype.kind == "f":
        return bool((np.abs(values) < 2**53).all() and (values == np.round(values)).all())
    return values.dtype.kind in "iu"


def _before(is_first: Host) -> Host:
    return np.append(is_first[1:], True)


def _before_changes(values: Host) -> Host:
    values = values.reshape(len(values), -1)
    return np.append((values[1:] != values[:-1]).any(1), True)


def _quoted(paths: list[KeyPath]) -> str:
    return " and ".join(repr(path_text(path)) for path in paths)


class EndFinder:
    """Works out the last step of each episode among `steps` rows, which run through `streams` envs in turn.

    With `every_flag_ends`, the format itself says that each end flag ends an episode. With `is_one_of_many`, the rows
    are those of one file among others, which is likely to be one episode. `notes` gathers what looked like a boundary
    and was not used.
    """

    def __init__(
        self,
        request: OpenRequest,
        arrays: Arrays,
        steps: int,
        streams: int = 1,
        every_flag_ends: bool = False,
        is_one_of_many: bool = False,
    ) -> None:
        self._is_one_of_many = is_one_of_many
        self.notes: list[str] = []
        self.has_only_terminations = False
        self._request = request
        self._arrays = arrays
        self._steps = steps
        self._every_flag_ends = every_flag_ends
        self._seen: set[KeyPath] = set()
        self._is_complete = every_flag_ends  # Whether the marks cover time limits too.
        self._stream_ends = np.zeros(steps, bool)
        if steps:
            self._stream_ends[steps // streams - 1 :: steps // streams] = True

    def lengths(self) -> Rows:
        limit = self._request.option("max_episode_steps")
        if limit is not None:
            positive("max_episode_steps", limit)
        given = {option: self._request.option(option) for option in MARK_OPTIONS}
        cuts_at_jumps = None if names_marks(self._request) else self._request.option("cut_at_jumps")
        if not self._steps:
            return np.zeros(0, np.int64)
        if names_marks(self._request):
            return lengths_between(self._from_options(given) | self._stream_ends, limit)
        is_last = self._from_usual_names()
        if cuts_at_jumps:
            is_last = is_last | self._jumps(is_asked=True)
        lengths = lengths_between(is_last, limit)
        if cuts_at_jumps is None and not self._is_complete and (len(lengths) > 1 or not self._is_one_of_many):
            self._note_jumps(lengths)
        self._note_other_marks(lengths)
        return lengths

    def _from_options(self, given: dict[str, Any]) -> Host:
        is_last = np.zeros(self._steps, bool)
        for option, value in given.items():
            if value is None:
                continue
            if option == "episode_lengths" and not isinstance(value, str):
                ends = self._from_lengths(np.asarray(value))
                if ends is None:
                    raise ValueError(f"episode_lengths are whole numbers that add up to the {self._steps} steps")
                is_last |= ends
                continue
            for path in match_leaves(self._arrays.shapes, value):
                ends = self._read_as(option, path)
                if ends is None:
                    shape = self._arrays.shapes[path]
                    cause = f"of shape {shape} does not give {option} for {self._steps} steps"
                    raise CorruptDataError(cause, self._arrays.where, path_text(path))
                is_last |= ends
        return is_last

    def _is_per_step(self, path: KeyPath) -> bool:
        return self._arrays.shapes[path][:1] == (self._steps,)

    def _read_as(self, option: str, path: KeyPath) -> Host | None:
        """The last steps, if the array can be what the option describes."""
        if option in ("episode_lengths", "episode_offsets"):
            values = self._arrays.read(path)
            return self._from_lengths(values) if option == "episode_lengths" else self._from_offsets(path, values)
        if not self._is_per_step(path):
            return None
        return self._from_steps(option, path, self._arrays.read(path).reshape(self._steps, -1))

    def _from_steps(self, option: str, path: KeyPath, values: Any) -> Host | None:
        """`values` have a row for each step."""
        if option == "episode_ids":
            return _before_changes(values)
        if values.dtype.kind not in "biuf":
            return None
        if option == "continue_flags":
            return ~values.all(1)
        if option == "start_flags" and path[-1].lower() in _STEP_TYPES:
            return _before(~values.any(1))
        flags = values.all(1) if self._every_flag_ends else values.any(1)
        return _before(flags) if option == "start_flags" else flags

    def _ending_at(self, stops: Rows) -> Host:
        is_last = np.zeros(self._steps, bool)
        is_last[stops[stops > 0] - 1] = True
        return is_last

    def _from_lengths(self, lengths: Host) -> Host | None:
        lengths = lengths.reshape(-1)
        if not lengths.size or not is_whole(lengths) or lengths.min() < 0 or lengths.max() > self._steps:
            return None
        if len(lengths) == 1 and lengths[0] and self._steps % int(lengths[0]) == 0:  # One length for all.
            lengths = lengths.repeat(self._steps // int(lengths[0]))
        stops = np.cumsum(lengths.astype(np.int64))
        return self._ending_at(stops) if stops[-1] == self._steps else None

    def _from_offsets(self, path: KeyPath, offsets: Host) -> Host | None:
        """Offsets are first rows, last rows, the rows after those, or pairs that begin with the first row."""
        if not is_whole(offsets) or offsets.ndim > 2 or offsets.shape[1:] not in ((), (1,), (2,)):
            return None
        offsets = offsets.astype(np.int64)
        if offsets.shape[1:] == (2,):
            gaps = set((np.append(offsets[1:, 0], self._steps) - offsets[:, 1]).tolist())
            if gaps not in ({0}, {1}) or offsets[0, 0]:
                return None
            offsets = np.append(offsets[:, 0], self._steps)
        offsets = offsets.reshape(-1)
        if (np.diff(offsets, prepend=0) < 0).any() or offsets.max(initial=0) > self._steps:
            return None
        if "end" not in path[-1].lower() or not len(offsets) or offsets[-1] == self._steps:
            return self._ending_at(offsets)
        return self._ending_at(offsets + 1) if offsets[-1] == self._steps - 1 else None

    def _complete_marks(self) -> dict[KeyPath, Host]:
        """What each array says that marks every episode."""
        found = {}
        for option, usual in (
            ("end_flags", names.LAST_STEP),
            ("start_flags", names.FIRST_STEP),
            ("episode_ids", names.EPISODE_ID),
            ("episode_lengths", names.LENGTHS),
            ("episode_offsets", names.OFFSETS),
        ):
            for path in self._arrays.named(usual):
                is_table = option in ("episode_lengths", "episode_offsets")
                if path in found or (is_table and (self._is_per_step(path) or not self._arrays.shapes[path])):
                    continue
                if option == "episode_offsets" and self._is_one_of_many and not _SUGGESTIVE.search(path[-1]):
                    continue
                if option.endswith("flags") and not (self._is_per_step(path) and _is_binary(self._arrays.read(path))):
                    continue
                ends = self._read_as(option, path)
                if ends is not None:
                    found[path] = ends | self._stream_ends
        for path in self._arrays.named(_STEP_TYPES):
            if path[0] != "next" and self._arrays.shapes[path] in ((self._steps,), (self._steps, 1)):
                kinds = self._arrays.read(path).reshape(-1)
                if kinds.dtype.kind in "iu" and np.isin(kinds, (0, 1, 2)).all() and (kinds == 1).any():
                    found[path] = _before(kinds == 0) | self._stream_ends
        self._seen.update(found)
        return found

    def _end_flags(self) -> dict[KeyPath, Host]:
        paths = [path for path in self._arrays.named(END_FLAGS) if self._is_per_step(path)]
        self._seen.update(paths)
        if paths and paths[0][0] == "next":  # TorchRL's own flags at the top are those of the step before.
            paths = [path for path in paths if path[0] == "next"]
        flags = {path: self._read_as("end_flags", path) for path in paths}
        return {path: values for path, values in flags.items() if values is not None}

    def _counter_resets(self) -> Host:
        """The steps after which a count of steps begins again."""
        for path in self._arrays.named(names.STEP_COUNTER):
            if path[0] != "next" and self._arrays.shapes[path] in ((self._steps,), (self._steps, 1)):
                counts = self._arrays.read(path).reshape(-1)
                if is_whole(counts) and counts.min() in (0, 1):
                    is_reset = counts[1:] == counts.min()
                    is_next = np.diff(counts.astype(np.int64)) == 1
                    if is_next.any() and (is_reset | is_next | self._stream_ends[:-1]).all():
                        return np.append(is_reset, True)
        return np.zeros(self._steps, bool)

    def _from_usual_names(self) -> Host:
        marks = self._complete_marks()
        flags = self._end_flags()
        if self._every_flag_ends:
            return np.any([self._stream_ends, self._counter_resets(), *marks.values(), *flags.values()], 0)
        # An array that is never set, or never changes, contradicts nothing.
        telling = {path: ends for path, ends in marks.items() if (ends != self._stream_ends).any()}
        for (path, ends), (other, other_ends) in itertools.pairwise(telling.items()):
            if (ends != other_ends).any():
                counts = f"{ends.sum()} and {other_ends.sum()} episodes"
                cause = f"{_quoted([path, other])} end episodes at different rows ({counts}); name one with"
                raise UndecidedError(f"{cause} {MARK_REMEDY}", self._arrays.where)
        if telling:
            self._is_complete = True
            path, is_last = next(iter(telling.items()))
            self._note_flags_inside(flags, is_last, path)
            return is_last
        resets = self._counter_resets()
        is_last = self._stream_ends | resets
        limits = [values for path, values in flags.items() if path[-1].lower() in names.TRUNCATED]
        has_limits = bool(resets[:-1].any()) or any(values.any() for values in limits)
        for path, values in flags.items():
            is_last |= self._without_runs(path, values, has_limits and path[-1].lower() not in names.TRUNCATED)
        self._is_complete = has_limits
        is_pure = all(path[-1].lower() in names.TERMINATED for path in flags)
        self.has_only_terminations = bool(flags) and is_pure and not has_limits
        return is_last

    def _without_runs(self, path: KeyPath, flags: Host, has_limits: bool) -> Host:
        """Some envs go on after a success, and set the flag on every step from there."""
        if self._is_one_of_many and flags[flags.argmax() :].all():
            return self._stream_ends
        is_repeated = flags & np.append(flags[1:], False) & ~self._stream_ends
        if flags.all() or is_repeated.sum() < 2 or is_repeated.sum() < 0.4 * flags.sum():
            return flags
        name = path_text(path)
        if is_repeated.sum() <= flags.sum() / 2:
            self.notes.append(
                f"{name!r} is often set on two steps in a row, which gives episodes of one step; "
                f"pass end_flags={name!r} if that is right, and episode_lengths= if not"
            )
            return flags
        ends = np.zeros_like(flags) if has_limits else flags & ~is_repeated
        if (ends | self._stream_ends)[:-1].any() or has_limits or not flags[-1]:
            where = "only at the time limits" if has_limits else "where such a run ends"
            self.notes.append(
                f"{name!r} is set on runs of steps, so episodes end {where}; "
                f"name it in end_flags= to end one at each of those steps"
            )
        return ends

    def _note_flags_inside(self, flags: dict[KeyPath, Host], is_last: Host, used: KeyPath) -> None:
        # A flag that stays set to the end of its episode is no boundary.
        inside = [path for path, values in flags.items() if (values & ~is_last & ~np.roll(values, -1)).any()]
        if inside:
            self.notes.append(
                f"episodes follow {path_text(used)!r}, though {_quoted(inside)} is also set inside them; "
                f"choose with {MARK_REMEDY}"
            )

    def _jumps(self, is_asked: bool) -> Host:
        """The steps whose stored next observation is not that of the next row. Unless asked, only small ones count."""
        is_jump = np.zeros(self._steps, bool)
        pairs = [pair for pair in self._arrays.with_successors() if self._is_per_step(pair[0])]
        if is_asked and not pairs:
            raise ValueError(f"cut_at_jumps needs stored next observations, which {self._arrays.where} lacks")
        for path, following in pairs[:1]:
            if is_asked or math.prod(self._arrays.shapes[path]) <= MOST_COMPARED:
                obs = self._arrays.read(path).reshape(self._steps, -1)[1:]
                next_obs = self._arrays.read(following).reshape(self._steps, -1)[:-1]
                is_jump[:-1] = ((obs != next_obs) & (obs == obs)).any(1)
        return is_jump

    def _note_jumps(self, lengths: Rows) -> None:
        count = (self._jumps(is_asked=False) & ~self._ending_at(np.cumsum(lengths))).sum()
        # With more, the rows are in no order, or the next observation is of another kind.
        if 0 < count < self._steps / 3:
            self.notes.append(
                f"{count} steps end no episode, yet their next observation is not the next row's; "
                "if the env was reset there, pass cut_at_jumps=True"
            )

    def _note_other_marks(self, lengths: Rows) -> None:
        is_last = self._ending_at(np.cumsum(lengths))
        unused = []
        for path, shape in self._arrays.shapes.items():
            if path in self._seen or not shape or shape[1:] not in ((), (1,), (2,)):
                continue
            if _CONTINUING.fullmatch(path[-1]):
                self._note_continue_flags(path, is_last)
            elif self._holds_other_lengths(path, is_last) or (
                _is_suggestive(path) and self._suggests_other_ends(path, is_last)
            ):
                unused.append(path)
        if unused:
            self.notes.append(
                f"{_quoted(unused)} may mark episodes, but was not used, and there are {len(lengths)} of them; "
                f"say where they end with {MARK_REMEDY}"
            )

    def _note_continue_flags(self, path: KeyPath, is_last: Host) -> None:
        # Each of DrQ's many files has a discount, which is not worth a read.
        if not self._is_per_step(path) or (self._is_one_of_many and path[-1].lower().startswith("discount")):
            return
        ends = self._read_as("continue_flags", path)
        if ends is None or (ends[1:] & ends[:-1]).sum() > ends.sum() / 4:  # Runs of zeros are padding.
            return
        is_first = np.roll(is_last, 1)
        if (ends & ~is_last & ~is_first).any():
            name = path_text(path)
            self.notes.append(f"{name!r} is 0 inside episodes; if they end there, pass continue_flags={name!r}")

    def _holds_other_lengths(self, path: KeyPath, is_last: Host) -> bool:
        """Whether these are counts that add up to the steps."""
        shape = self._arrays.shapes[path]
        if not _COUNTING.search(path[-1]) or not 1 < shape[0] < self._steps - 1:
            return False
        ends = self._from_lengths(self._arrays.read(path))
        return ends is not None and bool((ends & ~is_last).any())

    def _suggests_other_ends(self, path: KeyPath, is_last: Host) -> bool:
        values = self._arrays.read(path)
        if values.shape == (self._steps,) and isinstance(values[0], str) and _NUMBERING.search(path[-1]):
            changes = _before_changes(values)
            return bool((changes & ~is_last).any() and changes.mean() < 0.5)
        if values.dtype.kind != "b" and not is_whole(values):
            return False
        if not self._is_per_step(path):
            if path[-1].lower() in (*names.LENGTHS, *names.OFFSETS):
                return len(values) > 1
            return 1 < len(values) < self._steps - 1 and is_last.sum() == 1
        if values.size != self._steps or not (_before_changes(values) & ~is_last).any():
            return False
        if not _is_binary(values):
            return _NUMBERING.search(path[-1]) is not None and _before_changes(values).mean() < 0.5
        flags = values.reshape(-1) != 0
        is_held = not (flags & ~is_last & ~np.roll(flags, -1)).any()
        readings = (flags, ~flags, _before(flags), _before(~flags))
        return not is_held and all((reading & ~is_last).any() for reading in readings)

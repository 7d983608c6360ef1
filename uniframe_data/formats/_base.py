"""What a format is given, and what it returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from uniframe_interface.arrays import KeyPath, Pattern, match_leaves
from uniframe_interface.spaces import nest

from ..batches import Batch, Describe, check_index
from ..common import CorruptDataError, MissingFileError, UniframeError, UnknownFormatError, some_of
from ..datasets import Layout
from ..storages import DictStorage, Storage
from ..storages.video import check_hwaccel, check_size

HDF5_SUFFIXES = (".hdf5", ".h5", ".hdf", ".he5")  # By which such files are found in a folder.
TASK = ("task",)
TASK_NAMES = ("task", "task_description", "language_instruction", "natural_language_instruction", "instruction")
# What may cost a key or an episode. Any other error, such as a timeout or a refusal, says nothing about the data.
DATA_FAULTS = (MissingFileError, CorruptDataError, UnknownFormatError)


def side_by_side(parts: Mapping[KeyPath, Storage]) -> DictStorage:
    return DictStorage.from_parts(nest({path: part.space for path, part in parts.items()}), parts)


class Choice(NamedTuple):
    """Of a dataset's `total` episodes, those at `positions` are opened, and those in `skipped` cannot be."""

    total: int
    positions: Sequence[int]
    splits: Mapping[str, Sequence[int]]
    skipped: Mapping[int, UniframeError]


@dataclass
class DatasetParts:
    """What a format returns, and a Batch is made of: the chosen keys of the chosen episodes, end to end."""

    storage: Storage
    episode_lengths: Any
    describe_episode: Describe | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    chosen: Sequence[int] | None = None  # The episodes to keep, if the storage holds more.
    paths: list[KeyPath] | None = None  # Likewise, the keys.
    later: dict[KeyPath, Storage] = field(default_factory=dict)  # One step on, for keys that have T+1 rows.
    pairing: str | None = None  # How actions and rewards go with observations, if not in the usual way.
    format: str | None = None  # If it is more exact than the Format's name.
    pieces: tuple[Layout, Describe] | None = None  # The episodes, if they are cut from the stored ones.

    @property
    def columns(self) -> dict[KeyPath, Storage]:
        """The storage of each key, if the format has one for each."""
        return dict(self.storage.parts_by_path) if isinstance(self.storage, DictStorage) else {}


@dataclass
class OpenRequest:
    """The arguments of `open_dataset`, with the rules that every format applies to them."""

    path: Path
    format: str | None = None
    keys: Pattern | Iterable[Pattern] | None = None
    episodes: Any = None
    split: str | None = None
    missing: str = "error"
    video_size: tuple[int, int] | None = None
    hwaccel: str | None = None
    allow_pickle: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    will_read: bool = True  # Otherwise it is no error that some keys may not be read.
    is_thorough: bool = False  # Whether checksums are checked whatever it costs.
    is_self_contained: bool = True  # Whether all the data lies under `path`.
    is_worth_remembering: bool = False  # Whether opening may take far longer than listing the files.
    revision: int | None = None  # Of a native dataset.
    was_renumbered: bool = False  # Whether an edit has dropped or split its episodes.
    choice: Choice | None = None  # What `choose_episodes` and `drop_incomplete` have come to.
    notes: list[str] = field(default_factory=list)
    _used: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.missing not in ("error", "skip"):
            raise ValueError(f"missing is 'error' or 'skip', got {self.missing!r}")
        self.keys = self.keys if self.keys is None or isinstance(self.keys, str | tuple) else list(self.keys)
        self.video_size = check_size(self.video_size)
        self.hwaccel = check_hwaccel(self.hwaccel)

    def option(self, name: str, default: Any = None) -> Any:
        """An argument that only some formats take."""
        self._used.add(name)
        return self.options.get(name, default)

    def used_options(self) -> list[str]:
        return sorted(self._used)

    def unused_options(self) -> list[str]:
        return [name for name, value in self.options.items() if name not in self._used and value is not None]

    def choices(self) -> object:
        """All but the files that decides what the rows are."""
        episodes = None if self.episodes is None else getattr(self.episodes, "tolist", lambda: self.episodes)()
        chosen = self.format, self.keys, episodes, self.split, self.missing, self.video_size, self.hwaccel, self.options
        return chosen if self.revision is None else (*chosen, self.revision)

    def note(self, text: str) -> None:
        """Records something that is off but plain in meaning. All notes become one warning."""
        if text not in self.notes:
            self.notes.append(text)

    def choose_keys(self, available: Iterable[KeyPath]) -> list[KeyPath]:
        chosen = match_leaves(available, self.keys)
        if not chosen and self.keys is not None:
            raise ValueError("keys= names no key")
        return chosen

    def choose_episodes(self, count: int, splits: Mapping[str, Sequence[int]] | None = None) -> list[int]:
        """The positions of the wanted episodes. `episodes=` counts within the split, if one is named."""
        pool: Sequence[int] = range(count)
        if self.split is not None:
            if self.split not in (splits or {}):
                raise KeyError(f"{self.path} has no split {self.split!r}; its splits are {list(splits or {})}")
            pool = (splits or {})[self.split]
        if self.episodes is not None:
            index = list(self.episodes) if isinstance(self.episodes, tuple) else self.episodes
            pool = [pool[position] for position in check_index(index, len(pool), "episodes").reshape(-1).tolist()]
        if not pool:
            if self.episodes is not None:
                raise ValueError("episodes= names no episode")
            raise MissingFileError(f"has no episodes{f' in the split {self.split!r}' if self.split else ''}", self.path)
        self.choice = Choice(count, list(pool), splits or {}, {})
        return list(pool)

    def drop_incomplete(self, chosen: Sequence[int], faults: Mapping[int, UniframeError]) -> list[int]:
        """The episodes that have no fault. Any fault is an error that names them all, unless `missing="skip"`."""
        complete = [episode for episode in chosen if episode not in faults]
        broken = sorted({episode for episode in chosen if episode in faults})
        if not broken:
            return complete
        for episode in broken:
            if not isinstance(faults[episode], DATA_FAULTS):
                raise faults[episode]
        causes = list(dict.fromkeys(str(faults[episode]) for episode in broken))
        summary = f"episodes {some_of(broken, 20)} are incomplete ({some_of(causes, 3, '; ')})"
        if self.missing == "skip" and complete:
            self.note(f"{summary}, and are skipped")
            self._note_skipped(chosen, faults)
            return complete
        remedy = '; pass missing="skip" to open the others' if complete else ""
        raise type(faults[broken[0]])(summary + remedy, self.path)

    def _note_skipped(self, chosen: Sequence[int], faults: Mapping[int, UniframeError]) -> None:
        """`chosen` are the episodes of the choice so far, by whatever numbers the format has for them."""
        choice = self.choice or Choice(len(chosen), range(len(chosen)), {}, {})
        if len(choice.positions) == len(chosen):
            pairs = list(zip(choice.positions, chosen, strict=True))
            skipped = {position: faults[episode] for position, episode in pairs if episode in faults}
            kept = [position for position, episode in pairs if episode not in faults]
            self.choice = choice._replace(positions=kept, skipped={**choice.skipped, **skipped})


@dataclass(frozen=True)
class Format:
    """One way to lay data out: whether a path has it, and how to open that path."""

    name: str
    detect: Callable[[Path], bool]
    open: Callable[[OpenRequest], DatasetParts | Batch]

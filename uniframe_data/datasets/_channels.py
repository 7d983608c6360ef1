"""Recording at several rates. Each channel is a table of its own, and one manifest commits them all."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from uniframe_interface.arrays import KeyPath, Tree, find_nodes

from ..common import UniframeError, naming_key
from ..files import Access, Folder, inside, sync_directory, writing
from ..storages import StorageSpec, folder_name, leaf_paths
from ._draft import Draft
from ._manifest import MANIFEST
from ._table import Table

_FOLDER = "channels"
_NOTHING_YET = {"steps": 0, "episodes": {}, "space": None, "columns": None}


def channel_root(root: Path, state: Mapping[str, Any]) -> Path:
    return inside(root, str(state["folder"]), root / MANIFEST)


class ChannelDrafts:
    """The open episode of a writer with channels. It stands in for a Draft, and has one for each channel."""

    def __init__(self) -> None:
        self.drafts: dict[str, Draft] = {}

    @property
    def length(self) -> int:
        return sum(draft.length for draft in self.drafts.values())

    @property
    def error(self) -> UniframeError | None:
        return next((draft.error for draft in self.drafts.values() if draft.error is not None), None)

    def pieces(self, path: KeyPath) -> Iterator[Any]:
        """The dataset itself has no column."""
        return iter(())

    def finish(self) -> None:
        for draft in self.drafts.values():
            draft.finish()

    def wait(self) -> None:
        for draft in self.drafts.values():
            draft.wait()

    def drop(self) -> None:
        for draft in self.drafts.values():
            draft.drop()


class ChannelTables(dict[str, Table]):
    """The table of each channel. Its episodes are those that it has rows in, with their numbers as their metadata."""

    def __init__(self, root: Path, states: Mapping[str, dict[str, Any]]) -> None:
        self._root = root
        self._folders = {name: state["folder"] for name, state in states.items()}
        super().__init__({name: self._table(state) for name, state in states.items()})

    def _table(self, state: dict[str, Any]) -> Table:
        return Table(Folder(Access(channel_root(self._root, state), in_dataset=True)), state)

    def new_table(self, name: str) -> Table:
        """It is not among these yet, and has no files."""
        taken = {folder.partition("-")[0] for other, folder in self._folders.items() if other != name}
        folders = (f"{_FOLDER}/{folder_name(number, (name,))}" for number in itertools.count())
        self._folders[name] = next(folder for folder in folders if folder.partition("-")[0] not in taken)
        return self._table(self._first_state(name))

    def _first_state(self, name: str) -> dict[str, Any]:
        return {"folder": self._folders[name]} | _NOTHING_YET

    def append(self, episodes: list[tuple[Any, Any]], first: int, states: dict[str, Any]) -> dict[str, Any]:
        """Returns the new states. `first` is the number of the first of these episodes."""
        states = dict(states)
        for name, table in list(self.items()):
            numbered = enumerate((draft.drafts for draft, _ in episodes), first)
            own = [(drafts[name], {"episode": number}) for number, drafts in numbered if name in drafts]
            if not own:
                continue
            if name not in states:
                self._make_folder(name)
            with naming_key(name):
                states[name] = table.append(own, states.get(name) or self._first_state(name))
        return states

    def _make_folder(self, name: str) -> None:
        folder = self._root / self._folders[name]
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            sync_directory(folder.parent)

    def roll_back(self, states: Mapping[str, Any]) -> None:
        for name, table in list(self.items()):
            table.roll_back(states.get(name) or self._first_state(name))


def choices_for(channel: str, row: Tree, choices: Mapping[Any, StorageSpec]) -> dict[Any, tuple[Any, StorageSpec]]:
    """The choices of storage that concern a channel, each with the pattern that it was given under.

    A path begins with the channel's name, or else is one within any channel.
    """
    leaves = list(leaf_paths(row))
    within_any = {pattern: find_nodes(leaves, pattern) for pattern in choices}
    by_name = {
        pattern: [node[1:] for node in find_nodes([(channel, *leaf) for leaf in leaves], pattern)]
        for pattern in choices
    }
    found: dict[Any, tuple[Any, StorageSpec]] = {}
    for pattern, nodes in [*within_any.items(), *by_name.items()]:
        for node in nodes:
            found |= dict.fromkeys([node] if node else [(name,) for name in row], (pattern, choices[pattern]))
    return found

"""Where an export is put together: a hidden folder on the destination's own disk, which outlasts an interruption."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..common import PathTakenError, UniframeError, WriteError, uninterrupted
from ..files import Claim, claim_for_writing, prepare_destination, sync, sync_directory
from ._progress import progress_bar
from ._report import Notes

T = TypeVar("T")
_REFUSAL = "holds data already; choose a new or empty directory"
_SUFFIX = ".unfinished"


class Job(NamedTuple):
    """An export. `identity` gives a text that differs whenever the source or the settings do."""

    destination: Path
    identity: Callable[[], str]
    progress: bool
    notes: Notes


def _make_durable(top: Path) -> None:
    """Otherwise a power cut could leave files that are empty."""
    for folder, _, names in os.walk(top):
        for name in names:
            with open(Path(folder, name), "r+b") as file:
                sync(file.fileno())
        sync_directory(Path(folder))


class Workshop:
    """`staged` has a folder for each finished episode, and `result` is what will be moved into place."""

    def __init__(self, folder: Path, job: Job) -> None:
        self.folder = folder
        self.staged = folder / "episodes"
        self.result = folder / "result"
        self._job = job

    def begin(self) -> None:
        shutil.rmtree(self.result, ignore_errors=True)
        self.result.mkdir()

    def _forget_another_job(self) -> None:
        marker = self.folder / "job"
        identity = self._job.identity().encode()
        if not marker.exists() or marker.read_bytes() != identity:
            marker.unlink(missing_ok=True)
            shutil.rmtree(self.staged, ignore_errors=True)
            marker.write_bytes(identity)
        self.staged.mkdir(exist_ok=True)

    def has_episodes(self) -> bool:
        return (self.staged / "0").exists()

    def stage(self, lengths: list[int], write: Callable[[int, Path], Any], recall: Callable[[Any], object]) -> None:
        """Has `write` fill a folder for each episode that lacks one. `recall` gets what that returned."""
        self._forget_another_job()
        with progress_bar("converting", sum(lengths), self._job.progress) as bar:
            for episode, length in enumerate(lengths):
                folder = self.staged / str(episode)
                if not folder.exists():
                    self._write_episode(episode, folder, write)
                recall(json.loads((folder / "entry.json").read_bytes()))
                bar.update(length)

    def _write_episode(self, episode: int, folder: Path, write: Callable[[int, Path], Any]) -> None:
        partial = self.staged / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        (partial / "entry.json").write_bytes(json.dumps(write(episode, partial)).encode())
        _make_durable(partial)
        partial.rename(folder)


def _move_into_place(built: Path, root: Path) -> None:
    if not os.path.lexists(root):
        built.rename(root)
        return
    # The directory may be a link or a mount point, so its entries are moved. Until meta/ is there, it is no dataset.
    prepare_destination(root, refusal=_REFUSAL)
    moved = []
    try:
        for name in sorted(os.listdir(built), key=lambda name: name == "meta"):
            (built / name).rename(root / name)
            moved.append(name)
    except OSError:
        for name in moved:
            (root / name).rename(built / name)
        raise


def _folder_for(root: Path) -> Path:
    beside = root.parent / f".{root.name}{_SUFFIX}"
    if not os.path.lexists(root):
        root.parent.mkdir(parents=True, exist_ok=True)
        return beside
    if root.is_file():
        raise PathTakenError(f"{_REFUSAL} (it is a file)", root)
    prepare_destination(root, refusal=_REFUSAL)
    return root / _SUFFIX


def build_whole(job: Job, build: Callable[[Workshop], T], file_name: str | None = None) -> T:
    """Calls `build`, whose `result` then becomes the destination. What cannot work is refused first.

    With `file_name`, the result is that one file. It takes the destination's place, unless that is a directory.
    """
    root = job.destination
    held: list[tuple[Workshop, Claim]] = []

    def take() -> None:
        folder = _folder_for(root)
        folder.mkdir(exist_ok=True)
        held.append((Workshop(folder, job), claim_for_writing(folder, "another export")))

    def leave(is_finished: bool) -> None:
        while held:
            workshop, claim = held.pop()
            is_of_use = not is_finished and workshop.has_episodes()
            shutil.rmtree(workshop.result, ignore_errors=True)
            claim.release()
            if not is_of_use:
                shutil.rmtree(workshop.folder, ignore_errors=True)

    def finish() -> None:
        built = held[0][0].result
        _move_into_place(built if file_name is None or os.path.lexists(root) else built / file_name, root)
        leave(is_finished=True)
        sync_directory(root)
        sync_directory(root.parent)

    try:
        uninterrupted(take)
        workshop = held[0][0]
        workshop.begin()
        result = build(workshop)
        _make_durable(workshop.result)
        uninterrupted(finish)
    except BaseException as error:
        uninterrupted(lambda: leave(is_finished=False))
        if isinstance(error, OSError) and not isinstance(error, UniframeError):
            raise WriteError.of(error, root) from error
        raise
    return result

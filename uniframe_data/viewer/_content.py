"""What the page is told of a dataset."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from uniframe_interface.arrays import KeyPath, path_text
from uniframe_interface.image_codecs import encode

from ..batches import DEPTH_COLOURS, Batch, Screen, camera_paths, first_origin, node_of
from ..checks import open_to_check
from ..common import UniframeError
from ..convert import stored_bytes
from ..editing import edit_dataset
from ..formats import opened_from
from ..storages import storage_names
from ._listing import Listing
from ._plots import MOST_LINES, described, lines_of, plotted_paths

_LONGEST_METADATA = 2000
_MEDIA = {"ArrowColumn": "parquet", "ZarrColumn": "zarr", "NpzStorage": "npz", "DepthVideo": "video"}


def _storage_name(batch: Batch, path: KeyPath) -> str:
    origin = first_origin(batch, path)
    if origin is None or type(origin).__name__.endswith("Text"):
        return "computed"
    named = (name for name, kind in storage_names().items() if isinstance(origin, kind))
    return _MEDIA.get(type(origin).__name__) or next(named, None) or str(batch.metadata.get("format", "custom"))


def _shortened(value: Any) -> str:
    text = str(value)
    return text if len(text) <= _LONGEST_METADATA else f"{text[:_LONGEST_METADATA]}… ({len(text):,} characters)"


class PageContent:
    """Answers the page's questions about one revision. Keys go by number, so no name from a request is looked up."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.listing = Listing(batch)
        self._cameras = camera_paths(node_of(batch))
        self._screens = [Screen(node_of(batch), path) for path in self._cameras]
        self._plotted = plotted_paths(batch)

    def _key_row(self, path: KeyPath) -> list[Any]:
        try:
            stored = [_storage_name(self.batch, path), stored_bytes(self.batch, path)]
        except UniframeError:  # The checks name the episode.
            stored = ["", None]
        is_shown = path in self._cameras or path in self._plotted
        return [path_text(path), self.batch.space.leaves[path].summary(), *stored, is_shown]

    def _camera(self, path: KeyPath, screen: Screen) -> dict[str, Any]:
        units = getattr(self.batch.space.leaves[path], "units", None) or ""
        depth = {"scale": screen.scale, "units": units, "colours": DEPTH_COLOURS} if screen.is_depth else None
        return {"key": path_text(path), "height": screen.height, "width": screen.width, "depth": depth}

    def dataset(self) -> dict[str, Any]:
        batch = self.batch
        return {
            "format": batch.metadata.get("format"),
            "fps": batch.metadata.get("fps"),
            "steps": len(batch),
            "episodes": len(self.listing.numbers),
            "firstEpisode": next(iter(self.listing.numbers), None),
            "cameras": list(map(self._camera, self._cameras, self._screens)),
            "plots": [described(batch, path) for path in self._plotted],
            "mostLines": MOST_LINES,
        }

    def keys(self) -> list[Any]:
        """Apart from `dataset`, since the sizes may take a while."""
        return list(map(self._key_row, self.batch.space.leaves))

    def _position(self, number: int) -> int:
        if number not in self.listing.positions:
            raise IndexError(f"episode {number} is not among those that were opened")
        return self.listing.positions[number]

    def _row(self, number: int, step: int) -> Any:
        if step >= self.batch.episodes.lengths[self._position(number)]:
            raise IndexError(f"episode {number} has no step {step}")
        return self.batch.episodes.starts[[self._position(number)]] + step

    def episode(self, number: int) -> dict[str, Any]:
        listing = self.listing
        is_skipped = number not in listing.positions and number in listing.numbers
        try:
            metadata = {} if is_skipped else self.batch.episodes.metadata(self._position(number))
        except UniframeError as error:
            metadata = {"cannot be read": error}
        shown = {str(name): _shortened(value) for name, value in metadata.items()}
        return {"length": listing.length(number), "task": listing.task(number), "metadata": shown}

    def findings(self, number: int) -> list[dict[str, Any]]:
        return [finding.to_json() for finding in self.listing.findings_of(number)]

    def plot(self, number: int, key: int, start: int, stop: int, *dimensions: int) -> list[dict[str, Any]]:
        episode = self.batch.episode(self._position(number))
        steps = range(len(episode))[start:stop]
        if not steps or not 0 < len(dimensions) <= MOST_LINES:
            raise IndexError(f"a plot has steps, and up to {MOST_LINES} dimensions")
        return lines_of(episode, self._plotted[key], steps, list(dimensions))

    def frame(self, number: int, step: int, camera: int) -> bytes:
        return encode(self._screens[camera].read_rgb(self._row(number, step))[0], "jpeg", 92)

    def pixel(self, number: int, step: int, camera: int, y: int, x: int) -> str:
        values = self._screens[camera].read(self._row(number, step))[0, y, x]
        return ", ".join(f"{value:.6g}" for value in values.astype(np.float64))


class Session:
    """The dataset that a viewer shows. After an edit, `content` is that of the new revision."""

    def __init__(self, batch: Batch, title: str, episode: int | None, may_edit: bool) -> None:
        opened = batch.read_node.opened
        if may_edit and (opened is None or opened.format != "uniframe"):
            advice = "convert it with link=True to get one"
            raise ValueError(f"only a native dataset, just as open_dataset gives it, can be edited; {advice}")
        self.content = PageContent(batch)
        if episode is not None and episode not in self.content.listing.numbers:
            self.close()
            raise IndexError(f"episode {episode} is not among those that were opened")
        self.may_edit = may_edit
        self._about: dict[str, Any] = {"title": title} | ({} if episode is None else {"firstEpisode": episode})
        self._lock = threading.Lock()

    def dataset(self) -> dict[str, Any]:
        content = self.content
        revision = opened_from(content.batch).revision if self.may_edit else None
        return content.dataset() | self._about | {"mayEdit": self.may_edit, "revision": revision}

    def edit(self, changes: Mapping[str, Any]) -> None:
        """Applies the page's marks as one commit, and shows all the episodes that there are then."""
        with self._lock:
            batch = self.content.batch
            root = opened_from(batch).root
            with edit_dataset(root) as edit:
                if edit.revision != changes["revision"]:
                    raise ValueError("the dataset has been edited since this page was loaded; start the viewer again")
                if changes["drop"]:
                    edit.drop_episodes(changes["drop"])
                for number, (start, stop) in changes["trim"].items():
                    edit.trim(int(number), start, stop)
                for number, task in changes["task"].items():
                    edit.set_metadata(int(number), task=str(task))
            self.close()
            self._about.pop("firstEpisode", None)
            self.content = PageContent(open_to_check(root, keys=list(batch.space.leaves)))

    def close(self) -> None:
        self.content.listing.stop()

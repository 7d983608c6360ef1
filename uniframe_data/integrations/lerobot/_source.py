"""Finds and opens the dataset that LeRobot's arguments name."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...batches import Batch
from ...common import MissingFileError
from ...files import PathLike, is_url
from ...formats import open_dataset, opened_from
from ...formats.lerobot.stated import Stated, stated_metadata


class Source(NamedTuple):
    """A dataset's rows, where it lies, and for one of LeRobot's own what it states.

    `numbers` are LeRobot's numbers for the episodes of `batch`. If others lack their files, `fault` says so.
    """

    batch: Batch
    root: Path | None
    stated: Stated | None
    numbers: list[int]
    fault: MissingFileError | None = None


def _lerobot_home() -> Path:
    hub_home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "huggingface"
    return Path(os.environ.get("HF_LEROBOT_HOME") or Path(hub_home) / "lerobot").expanduser()


def location_of(repo_id: str, root: PathLike | None, repo_type: str, subfolder: str | None) -> str:
    """`root` if there is one; else LeRobot's own folder for `repo_id`, or `repo_id` as a path, or the Hub."""
    if repo_type not in ("dataset", "bucket"):
        raise ValueError(f"repo_type is 'dataset' or 'bucket', got {repo_type!r}")
    recorded = _lerobot_home() / repo_id
    if root is not None:
        place = str(root)
    elif is_url(repo_id):
        place = repo_id
    elif repo_type == "dataset" and recorded.exists():
        place = str(recorded)
    elif Path(repo_id).exists() or Path(repo_id).is_absolute():
        place = repo_id
    else:
        place = f"hf://{repo_type}s/{repo_id}"
    return f"{place.rstrip('/')}/{subfolder}" if subfolder else place


def source_of_batch(batch: Batch) -> Source:
    return Source(batch.to("numpy"), None, None, list(range(len(batch.episodes))))


def open_source(location: str, options: Mapping[str, Any]) -> Source:
    """LeRobot downloads only the episodes that it is asked for, so the others may have no files."""
    fault = None
    try:
        batch = open_dataset(location, **options)
    except MissingFileError as error:
        fault = error
        try:
            batch = open_dataset(location, **{**options, "missing": "skip"})
        except MissingFileError:
            raise error from None
    opened = opened_from(batch)
    if batch.metadata["format"] != "lerobot" or options.keys() & {"split", "episodes"}:
        if fault is not None:
            raise fault
        return source_of_batch(batch)._replace(root=opened.root)
    stated = stated_metadata(opened.root)
    numbers = sorted(stated.episodes)
    if [stated.episodes[number].get("length") for number in numbers] != batch.episodes.lengths.tolist():
        numbers = [batch.episodes.metadata(at)["episode_index"] for at in range(len(batch.episodes))]
    return Source(batch, opened.root, stated, numbers, fault)

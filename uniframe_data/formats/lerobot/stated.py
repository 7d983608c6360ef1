"""What a LeRobot dataset's metadata states beyond its Batch, for programs that want LeRobot's own view of it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import Host

from ...files import is_there, read_json, read_json_lines
from .._base import DATA_FAULTS, OpenRequest
from ._meta import Meta

Figures = dict[str, Host]


class Stated(NamedTuple):
    """`info.json`, its features, and the entry of each episode by its number."""

    info: dict[str, Any]
    features: dict[str, dict[str, Any]]
    episodes: dict[int, dict[str, Any]]


def stated_metadata(root: Path) -> Stated:
    """Opening the dataset has already warned of whatever is off in it."""
    meta = Meta(OpenRequest(root))
    return Stated(meta.info, meta.features, meta.episodes)


def _as_arrays(stats: Any) -> dict[str, Figures]:
    return {key: {name: np.atleast_1d(value) for name, value in entry.items()} for key, entry in stats.items()}


def _pooled(parts: list[Figures]) -> Figures:
    """Quantiles cannot be pooled, and are left out."""
    stacked = {name: np.stack([part[name] for part in parts]) for name in ("min", "max", "mean", "std", "count")}
    counts = stacked["count"].reshape(len(parts), *(1,) * (stacked["mean"].ndim - 1))
    mean = (stacked["mean"] * counts).sum(0) / counts.sum()
    variance = ((stacked["std"] ** 2 + (stacked["mean"] - mean) ** 2) * counts).sum(0) / counts.sum()
    extremes = {"min": stacked["min"].min(0), "max": stacked["max"].max(0)}
    return extremes | {"mean": mean, "std": np.sqrt(variance), "count": stacked["count"].sum(0)}


def stated_stats(root: Path) -> dict[str, Figures]:
    """The stored statistics of each key: those of v2.1's episodes pooled, or else stats.json."""
    of_episodes = root / "meta" / "episodes_stats.jsonl"
    of_all = root / "meta" / "stats.json"
    is_v3 = (root / "meta" / "episodes").is_dir()
    path = of_episodes if is_there(of_episodes) and not (is_v3 and is_there(of_all)) else of_all
    try:
        if path is of_all:
            return _as_arrays(read_json(path)) if is_there(path) else {}
        episodes = [_as_arrays(line["stats"]) for line in read_json_lines(path)]
        keys = dict.fromkeys(key for episode in episodes for key in episode)
        return {key: _pooled([episode[key] for episode in episodes if key in episode]) for key in keys}
    except (*DATA_FAULTS, ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"{path} holds no statistics that can be used ({type(error).__name__}: {error})") from None

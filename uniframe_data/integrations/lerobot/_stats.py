"""The statistics that LeRobot's policies normalise by."""

import warnings
from typing import Any

import numpy as np

from uniframe_interface.arrays import path_text

from ...batches import QUANTILES, Batch
from ...common import DataWarning
from ...convert.lerobot.features import in_lerobot_shapes
from ...formats.lerobot.stated import Figures, stated_stats
from ._names import STATE, Names
from ._source import Source

_NEEDED = {"mean", "std", "min", "max"}
_NORMALISED_BY_QUANTILES = ("action", STATE)


def _stored(source: Source, names: Names, features: dict[str, Any]) -> dict[str, Figures]:
    """Those of the stored statistics that fit their keys."""
    try:
        stored = {} if source.stated is None or source.root is None else stated_stats(source.root)
    except ValueError as error:
        warnings.warn(f"{error}, so they are measured", DataWarning, stacklevel=2)
        return {}
    fitting = {}
    for name, feature in features.items():
        paths = names.get(name, [(name,)])
        figures = stored.get(paths[0][0], {}) if len(paths) == 1 else {}
        if not figures.keys() >= _NEEDED:
            continue
        shape = figures["mean"].shape
        is_picture = feature["dtype"] in ("image", "video")
        if shape[1:] == (1, 1) if is_picture else shape == feature["shape"][-len(shape) :]:
            fitting[name] = figures
        else:
            cause = f"the stored statistics of {name!r} have the shape {shape}, which does not fit it"
            warnings.warn(f"{source.root}: {cause}, so they are measured", DataWarning, stacklevel=2)
    return fitting


def _measured(source: Source, rows: Batch, names: Names, name: str, is_picture: bool) -> Figures:
    """Stored keys are measured in the dataset itself, whose statistics are cached."""
    parts = [(source.batch, path) for path in names[name]] if name in names else [(rows, (name,))]
    each = [
        in_lerobot_shapes(batch.stats([path])[path_text(path)], batch.space.leaves[path], is_picture)
        for batch, path in parts
    ]
    joined = {figure: np.concatenate([part[figure] for part in each]) for figure in each[0]}
    return joined | {"count": joined["count"][:1]}


def dataset_stats(source: Source, rows: Batch, names: Names, features: dict[str, Any]) -> dict[str, Figures]:
    numbers = {name: feature for name, feature in features.items() if feature["dtype"] not in ("string", "language")}
    stats = _stored(source, names, numbers)
    for name, feature in numbers.items():
        if name not in stats or (name in _NORMALISED_BY_QUANTILES and not stats[name].keys() >= QUANTILES.keys()):
            is_picture = feature["dtype"] in ("image", "video")
            stats[name] = _measured(source, rows, names, name, is_picture) | stats.get(name, {})
    return {name: stats[name] for name in numbers}

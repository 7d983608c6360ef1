"""What a node, or the sources below its views, says about when its rows were recorded."""

from typing import NamedTuple

import numpy as np

from uniframe_interface.arrays import Host, KeyPath
from uniframe_interface.backends import to_host

from ...common import Rows
from ._node import Node

_TIMESTAMP_NAMES = ("timestamp", "timestamps")


class Stamps(NamedTuple):
    """Timestamps as float64, and the least difference that each one's stored type can show; 0 if there is none."""

    values: Host
    resolutions: Host


def stated_rates(node: Node) -> set[float | None]:
    """The rates of the sources, with None for any that states none."""
    if node.metadata.get("fps"):
        return {float(node.metadata["fps"])}
    rates = [stated_rates(parent) for parent in node.parents()]
    return set.union(*rates) if rates else {None}


def rates_of(node: Node, rows: Rows, default: float) -> Host:
    """The rate that the source of each row states."""
    rates = np.full(len(rows), node.metadata.get("fps") or default, float)
    if not node.metadata.get("fps"):
        for source in node.rows_below(rows):
            rates[source.positions] = rates_of(source.node, source.rows, default)
    return rates


def _timestamp_path(node: Node) -> KeyPath | None:
    """The key of the timestamps: one at the top level, or else the only nested one."""
    paths = [
        path
        for path, leaf in node.space.leaves.items()
        if path and path[-1] in _TIMESTAMP_NAMES and leaf.shape in ((), (1,)) and leaf.dtype.kind in "fiu"
    ]
    paths.sort(key=len)
    return paths[0] if len(paths) == 1 or (paths and len(paths[0]) == 1) else None


def _has_timestamps_below(node: Node) -> bool:
    return any(has_timestamps(parent) for parent in node.parents())


def has_timestamps(node: Node) -> bool:
    return _timestamp_path(node) is not None or _has_timestamps_below(node)


def timestamps_of(node: Node, rows: Rows) -> Stamps:
    """The stored timestamps, since a view may have dropped, stacked or normalised them."""
    stamps = Stamps(np.zeros(len(rows)), np.zeros(len(rows)))
    path = _timestamp_path(node)
    if _has_timestamps_below(node):
        for source in node.rows_below(rows):
            found = timestamps_of(source.node, source.rows)
            stamps.values[source.positions] = found.values
            stamps.resolutions[source.positions] = found.resolutions
    elif path is not None and len(rows):
        values = to_host(node.read({path: rows})[path]).reshape(-1)
        stamps.values[:] = values
        with np.errstate(invalid="ignore"):
            stamps.resolutions[:] = np.spacing(np.abs(values)) if values.dtype.kind == "f" else 1
    return stamps

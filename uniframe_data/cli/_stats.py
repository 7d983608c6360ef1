"""`uniframe stats`."""

import argparse
import json
import math
from typing import Any

import numpy as np

from ..formats import open_to_inspect
from ._parser import add_command, whole_number
from ._printing import print_table
from ._source import PATH_HELP, add_source_options, source_options

_COLUMNS = ("mean", "std", "min", "q01", "q99", "max", "nan_count")
_MOST_LINES = 32


def register(commands: Any) -> None:
    parser = add_command(commands, "stats", "print the mean, spread and range of each key")
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON, with every dimension")
    parser.add_argument("--frames", type=whole_number, default=512, help="sample this many frames of each camera")
    add_source_options(parser)
    parser.set_defaults(run=_run)


def _json_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_json_value, value))
    return value if math.isfinite(value) else None


def _run(options: argparse.Namespace) -> None:
    dataset = open_to_inspect(options.path, **source_options(options))
    stats = dataset.stats(frames=options.frames)
    if options.json:
        plain = {
            key: {n: _json_value(np.asarray(v).tolist()) for n, v in entry.items()} for key, entry in stats.items()
        }
        return print(json.dumps(plain, indent=1))
    names = {"/".join(path): getattr(leaf, "names", None) for path, leaf in dataset.space.leaves.items()}
    lines: list[list[object]] = [["key", "dimension", "count", *_COLUMNS]]
    for key, entry in stats.items():
        shape = entry["mean"].shape
        known = names[key]
        for number, index in zip(range(_MOST_LINES), np.ndindex(shape), strict=False):
            label = known[index[0]] if known and len(shape) == 1 else ",".join(map(str, index))
            figures = [f"{entry[name][index]:.5g}" for name in _COLUMNS]
            lines.append(["" if number else key, label, "" if number else entry["count"], *figures])
        if math.prod(shape) > _MOST_LINES:
            lines.append(["", f"{math.prod(shape) - _MOST_LINES} more: see --json", *[""] * (len(_COLUMNS) + 1)])
    print_table(lines)

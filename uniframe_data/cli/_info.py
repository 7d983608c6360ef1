"""`uniframe info`."""

import argparse
import json
from typing import Any

from uniframe_interface._trees import path_text

from ._source import add_source_options, open_source


def register(commands: Any) -> None:
    parser = commands.add_parser("info", help="say what a dataset holds")
    parser.add_argument("path")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_source_options(parser)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    dataset = open_source(options.path, options)
    leaves = {path_text(path): leaf for path, leaf in dataset.space._leaves.items()}
    lengths = dataset.episodes.lengths
    summary = {"format": dataset.metadata["format"], "steps": len(dataset), "episodes": len(lengths)}
    summary |= {name: dataset.metadata[name] for name in ("version", "fps", "splits") if dataset.metadata.get(name)}
    if options.json:
        print(json.dumps(summary | {"keys": {key: leaf.to_json() for key, leaf in leaves.items()}}, indent=2))
        return
    if len(lengths) > 1:
        summary["episodes"] = f"{len(lengths)}, of {lengths.min()} to {lengths.max()} steps"
    for name, value in summary.items():
        print(f"{name:9} {', '.join(value) if isinstance(value, list) else value}")
    print("keys")
    for key, leaf in leaves.items():
        print(f"  {key:{max(map(len, leaves))}}  {leaf._summary()}")

"""`uniframe info`."""

import argparse
import json
from typing import Any

from uniframe_interface.arrays import path_text

from ..formats import open_to_inspect
from ..storages import video_devices
from ._printing import print_table
from ._source import add_source_options, source_options


def register(commands: Any) -> None:
    parser = commands.add_parser("info", help="say what a dataset holds, and what video hardware works here")
    parser.add_argument("path", nargs="?")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_source_options(parser)
    parser.set_defaults(run=_run)


def _hardware_text(devices: dict[str, dict[str, list[str]]]) -> str:
    abilities = (f"{name} {role}s {', '.join(can)}" for name in devices for role, can in devices[name].items() if can)
    return "; ".join(abilities) or "none works here; video is decoded and encoded in software"


def _run(options: argparse.Namespace) -> None:
    summary: dict[str, Any] = {}
    leaves = {}
    devices = video_devices()
    if options.path is not None:
        dataset = open_to_inspect(options.path, **source_options(options))
        leaves = {path_text(path): leaf for path, leaf in dataset.space.leaves.items()}
        lengths = dataset.episodes.lengths
        metadata = dataset.metadata
        summary = {"format": metadata["format"], "steps": len(dataset), "episodes": len(lengths)}
        summary |= {name: metadata[name] for name in ("version", "fps", "splits") if metadata.get(name)}
        if len(lengths) > 1 and not options.json:
            summary["episodes"] = f"{len(lengths)}, of {lengths.min()} to {lengths.max()} steps"
    if options.json:
        keys = {key: leaf.to_json() for key, leaf in leaves.items()}
        print(json.dumps(summary | {"keys": keys, "hardware": devices}, indent=2, default=str))
        return
    summary["hardware"] = _hardware_text(devices)
    print_table([[name, ", ".join(map(str, v)) if isinstance(v, list) else v] for name, v in summary.items()])
    if leaves:
        print("keys")
        print_table([[key, leaf.summary()] for key, leaf in leaves.items()], "  ")

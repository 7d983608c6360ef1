"""`uniframe info`."""

import argparse
import json
import time
from typing import Any

from uniframe_interface.arrays import path_text

from ..editing import revisions_of
from ..formats import has_channels, open_channels, open_to_inspect, opened_from, timing_of
from ..storages import video_devices
from ._parser import add_command
from ._printing import counted, print_table
from ._source import PATH_HELP, add_source_options, source_options

# With any other option, a log is shown as the dataset that it is aligned to.
_OF_CHANNELS = {"format", "topics", "time", "definitions", "missing", "hwaccel", "allow_pickle", "storage_options"}


def register(commands: Any) -> None:
    parser = add_command(commands, "info", "say what a dataset holds, and what video hardware works here")
    parser.add_argument("path", nargs="?", metavar="PATH", help=PATH_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_source_options(parser)
    parser.set_defaults(run=_run)


def _hardware_text(devices: dict[str, dict[str, list[str]]]) -> str:
    abilities = (f"{name} {role}s {', '.join(can)}" for name in devices for role, can in devices[name].items() if can)
    return "; ".join(abilities) or "none works here; video is decoded and encoded in software"


def _show_channels(options: argparse.Namespace, given: dict[str, Any]) -> None:
    channels = open_channels(options.path, **given)
    found = {}
    for name, channel in channels.items():
        rate, gap = timing_of(channel)
        about = {"type": channel.metadata.get("type", ""), "count": len(channel), "rate": rate, "largest_gap": gap}
        keys = {path_text(path): leaf.to_json() for path, leaf in channel.space.leaves.items()}
        found[name] = about | {"notes": channel.metadata.get("notes", []), "keys": keys}
    episodes = max((len(channel.episodes) for channel in channels.values()), default=0)
    unreadable = {name: error.cause for name, error in channels.unreadable.items()}
    if options.json:
        return print(json.dumps({"recordings": episodes, "topics": found, "unreadable": unreadable}, indent=2))
    print(f"{counted(len(found) + len(unreadable), 'topic')} in {counted(episodes, 'recording')}")
    rows = [["topic", "type", "count", "rate", "largest gap"]]
    for name, about in found.items():
        timing = [f"{about['rate']:.4g} Hz", f"{about['largest_gap']:.3f} s"] if about["rate"] else ["", ""]
        rows.append([name, about["type"], about["count"], *timing])
    print_table(rows + [[name, "cannot be read", "", "", ""] for name in unreadable])


def _run(options: argparse.Namespace) -> None:
    given = source_options(options)
    is_timed = options.path is not None and given.keys() <= _OF_CHANNELS
    if is_timed and has_channels(options.path, given.get("storage_options"), given.get("format")):
        given.pop("format", None)
        return _show_channels(options, given)
    summary: dict[str, Any] = {}
    leaves = {}
    revisions = []
    devices = video_devices()
    if options.path is not None:
        dataset = open_to_inspect(options.path, **given)
        leaves = {path_text(path): leaf for path, leaf in dataset.space.leaves.items()}
        lengths = dataset.episodes.lengths
        metadata = dataset.metadata
        summary = {"format": metadata["format"], "steps": len(dataset), "episodes": len(lengths)}
        summary |= {name: metadata[name] for name in ("version", "fps", "splits") if metadata.get(name)}
        if opened_from(dataset).format == "uniframe":
            revisions = revisions_of(opened_from(dataset).root)
            summary |= {"revision": opened_from(dataset).revision}
        if len(lengths) > 1 and not options.json:
            summary["episodes"] = f"{len(lengths)}, of {lengths.min()} to {lengths.max()} steps"
    if options.json:
        keys = {key: leaf.to_json() for key, leaf in leaves.items()}
        summary |= {"revisions": [revision._asdict() for revision in revisions]} if revisions else {}
        print(json.dumps(summary | {"keys": keys, "hardware": devices}, indent=2, default=str))
        return
    summary["hardware"] = _hardware_text(devices)
    print_table([[name, ", ".join(map(str, v)) if isinstance(v, list) else v] for name, v in summary.items()])
    if leaves:
        print("keys")
        print_table([[key, leaf.summary()] for key, leaf in leaves.items()], "  ")
    if len(revisions) > 1:
        print("revisions")
        times = [time.strftime("%Y-%m-%d %H:%M", time.localtime(each.time)) if each.time else "" for each in revisions]
        print_table([[each.number, at, each.summary] for each, at in zip(revisions, times, strict=True)], "  ")

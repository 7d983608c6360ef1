"""The arguments that choose a dataset, which most commands share."""

import argparse
import json
from typing import Any

from ._parser import BadValue

PATH_HELP = "a folder, a file or a URL, in any format that uniframe reads"
_OPTIONS = ("format", "keys", "episodes", "split", "missing", "hwaccel", "allow_pickle", "revision")


def episode_list(text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        start, is_range, stop = part.partition(":")
        try:
            numbers += range(int(start or 0), int(stop)) if is_range else [int(start)]
        except ValueError:
            raise BadValue("episodes such as 0,3,10:20", text) from None
    return numbers


def add_source_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how to open the dataset").add_argument
    add("--format", help="name the format, if it is not to be detected")
    add("--keys", nargs="+", action="extend", metavar="KEY", help="open only these keys; * matches any characters")
    add("--episodes", type=episode_list, metavar="LIST", help="open only these episodes, such as 0,3,10:20")
    add("--split", help="open only this split")
    add("--missing", choices=["error", "skip"], help="say what to do about episodes whose files are missing")
    add("--hwaccel", metavar="DEVICE", help="decode video in hardware: auto, cuda, cuda:1, qsv, ...")
    add("--allow-pickle", action="store_true", help="load Python objects, which can run any code")
    add("--revision", help="open this revision on the Hugging Face Hub, or the dataset after this many edits")
    add(
        "--option",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="set an option of one format, such as end_flags=done",
    )


def parse_value(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def source_options(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `open_dataset` that were given."""
    named = {name: parse_value(value or "true") for name, _, value in (text.partition("=") for text in options.option)}
    flags = {name: getattr(options, name) for name in _OPTIONS}
    return named | {name: value for name, value in flags.items() if value not in (None, False)}

"""The arguments that choose a dataset, which most commands share."""

import argparse
import json
from typing import Any

_OPTIONS = ("format", "keys", "episodes", "split", "missing", "hwaccel", "allow_pickle", "revision")


def episode_list(text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        start, is_range, stop = part.partition(":")
        numbers += range(int(start or 0), int(stop)) if is_range else [int(start)]
    return numbers


def add_source_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", help="the source's format, if it is not to be detected")
    parser.add_argument("--keys", nargs="+", action="extend", metavar="PATH", help="only these keys; * matches")
    parser.add_argument("--episodes", type=episode_list, metavar="LIST", help="only these episodes, such as 0,3,10:20")
    parser.add_argument("--split", help="only this split")
    parser.add_argument("--missing", choices=["error", "skip"], help="whether to skip incomplete episodes")
    parser.add_argument("--hwaccel", metavar="DEVICE", help="decode video in hardware: auto, cuda, cuda:1, qsv, ...")
    parser.add_argument("--allow-pickle", action="store_true", help="load Python objects, which can run any code")
    parser.add_argument("--revision", help="of a dataset on the Hugging Face Hub, or the number of an edit")
    parser.add_argument(
        "--option", action="append", default=[], metavar="NAME=VALUE", help="of one format, such as end_flags=done"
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

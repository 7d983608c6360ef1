"""The arguments that choose a dataset, which most commands share."""

import argparse
from typing import Any

from ..batches import Batch
from ..formats import open_dataset


def _episodes(text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        start, is_range, stop = part.partition(":")
        numbers += range(int(start or 0), int(stop)) if is_range else [int(start)]
    return numbers


def add_source_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", help="the source's format, if it is not to be detected")
    parser.add_argument("--keys", nargs="+", metavar="PATH", help="only these keys; * matches")
    parser.add_argument("--episodes", type=_episodes, metavar="LIST", help="only these episodes, such as 0,3,10:20")
    parser.add_argument("--split", help="only this split")
    parser.add_argument("--missing", choices=["error", "skip"], default="error", help="skip incomplete episodes")


def open_source(path: str, options: argparse.Namespace, **more: Any) -> Batch:
    chosen = {name: getattr(options, name) for name in ("format", "keys", "episodes", "split", "missing")}
    return open_dataset(path, **chosen, **more)

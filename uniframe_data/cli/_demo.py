"""`uniframe demo`."""

import argparse
from pathlib import Path
from typing import Any

from ..files import Scratch
from ._demo_job import run_demo
from ._parser import add_command


def register(commands: Any) -> None:
    parser = add_command(
        commands, "demo", "record a small dataset, read it back and train on it", "It needs no download."
    )
    parser.add_argument("path", nargs="?", metavar="PATH", help="a new folder in which to keep the dataset")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    scratch = Scratch(None)  # If the demo is killed, the next job removes it.
    try:
        for line in run_demo(Path(options.path or scratch.path / "demo")):
            print(line, flush=True)
    finally:
        scratch.remove()

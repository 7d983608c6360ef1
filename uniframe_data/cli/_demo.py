"""`uniframe demo`."""

import argparse
from pathlib import Path
from typing import Any

from ..files import Scratch
from ._demo_job import run_demo


def register(commands: Any) -> None:
    parser = commands.add_parser("demo", help="record, compress, read back and train a little; needs no download")
    parser.add_argument("path", nargs="?", help="a new directory in which to keep the dataset")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    scratch = Scratch(None)  # If the demo is killed, the next job removes it.
    try:
        for line in run_demo(Path(options.path or scratch.path / "demo")):
            print(line, flush=True)
    finally:
        scratch.remove()

"""`uniframe demo`."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from ._demo_job import run_demo


def register(commands: Any) -> None:
    parser = commands.add_parser("demo", help="record, compress, read back and train a little; needs no download")
    parser.add_argument("path", nargs="?", help="a new directory in which to keep the dataset")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="uniframe-demo-") as scratch:
        for line in run_demo(Path(options.path or scratch)):
            print(line, flush=True)

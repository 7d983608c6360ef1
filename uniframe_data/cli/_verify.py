"""`uniframe verify`."""

import argparse
import sys
from typing import Any

from ..convert import verify_dataset
from ._printing import one_line
from ._source import add_source_options, source_options


def register(commands: Any) -> None:
    parser = commands.add_parser("verify", help="read every row, and check every checksum")
    parser.add_argument("path")
    add_source_options(parser)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    faults = verify_dataset(options.path, progress=True, **source_options(options))
    for fault in faults:
        print(f"uniframe: {one_line(fault)}", file=sys.stderr)
    if not faults:
        print("ok: every row reads, and every checksum holds")
    return int(bool(faults))

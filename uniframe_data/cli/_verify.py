"""`uniframe verify`."""

import argparse
import sys
from typing import Any

from ..convert import verify_dataset
from ._parser import add_command
from ._printing import error_line, with_flags
from ._source import PATH_HELP, add_source_options, source_options


def register(commands: Any) -> None:
    parser = add_command(
        commands, "verify", "read every row, and check every checksum", "The exit status is 1 if anything is damaged."
    )
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    add_source_options(parser)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    faults = verify_dataset(options.path, progress=True, **source_options(options))
    for fault in faults:
        print(with_flags(error_line(fault)), file=sys.stderr)
    if not faults:
        print("ok: every row reads, and every checksum holds")
    return int(bool(faults))

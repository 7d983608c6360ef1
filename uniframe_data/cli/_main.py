"""Parses the command line, and turns faults into one line."""

import os
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from ..common import DataWarning, UniframeError
from . import _check, _convert, _demo, _edit, _info, _lerobot_train, _stats, _verify, _view
from ._parser import Parser
from ._printing import error_line, one_line, with_flags


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="uniframe", description="Look at, check, edit and convert robot and reinforcement-learning datasets."
    )
    parser.add_argument("--version", action="version", version=f"uniframe {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND", dest="command")
    for module in (_demo, _info, _stats, _check, _view, _edit, _convert, _verify, _lerobot_train):
        module.register(commands)
    options, unknown = parser.parse_known_args(arguments)
    is_another_program = "passed_on" in options
    if unknown and not is_another_program:
        commands.choices[options.command].error(f"unrecognized arguments: {' '.join(unknown)}")
    options.passed_on = unknown
    # A fault within another program's code needs its traceback.
    faults = (UniframeError, ImportError) + (
        () if is_another_program else (OSError, ValueError, LookupError, TypeError)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = lambda message, *_, **__: print(
            f"warning: {with_flags(one_line(message))}", file=sys.stderr
        )
        try:
            return options.run(options) or 0
        except BrokenPipeError:  # As in `uniframe info PATH | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except faults as error:
            print(with_flags(error_line(error)), file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130

"""`uniframe lerobot-train`."""

import argparse
from typing import Any

from ._parser import add_command, json_value


def register(commands: Any) -> None:
    parser = add_command(
        commands,
        "lerobot-train",
        "run LeRobot's own trainer on any dataset",
        "All other arguments go to it, such as "
        "--dataset.repo_id, --dataset.root and --policy.type; `lerobot-train --help` lists them.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--uniframe.fps", dest="fps", type=float, help="use this rate, in place of any that the dataset states"
    )
    parser.add_argument(
        "--uniframe.key_map",
        dest="key_map",
        type=json_value,
        metavar="JSON",
        help="""choose the keys behind LeRobot's names, such as '{"observation.state": ["obs/eef", "obs/grip"]}'""",
    )
    parser.add_argument(
        "--uniframe.open_options",
        dest="open_options",
        type=json_value,
        metavar="JSON",
        help="pass options to open_dataset",
    )
    parser.set_defaults(run=_run, passed_on=[])


def _run(options: argparse.Namespace) -> None:
    from ..integrations.lerobot import train

    train(options.passed_on, key_map=options.key_map, fps=options.fps, open_options=options.open_options)

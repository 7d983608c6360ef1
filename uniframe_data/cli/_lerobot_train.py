"""`uniframe lerobot-train`."""

import argparse
import json
from typing import Any


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "lerobot-train",
        help="run LeRobot's trainer on any dataset",
        description="Runs LeRobot's own trainer, which reads through uniframe. All other arguments go to it, such as "
        "--dataset.repo_id, --dataset.root and --policy.type; `lerobot-train --help` lists them.",
        allow_abbrev=False,
    )
    parser.add_argument("--uniframe.fps", dest="fps", type=float, help="the rate of a dataset that states none")
    parser.add_argument(
        "--uniframe.key_map",
        dest="key_map",
        type=json.loads,
        metavar="JSON",
        help="""the keys behind LeRobot's names, such as '{"observation.state": ["obs/eef_pos", "obs/gripper"]}'""",
    )
    parser.add_argument(
        "--uniframe.open_options", dest="open_options", type=json.loads, metavar="JSON", help="options of open_dataset"
    )
    parser.set_defaults(run=_run, passed_on=[])


def _run(options: argparse.Namespace) -> None:
    from ..integrations.lerobot import train

    train(options.passed_on, key_map=options.key_map, fps=options.fps, open_options=options.open_options)

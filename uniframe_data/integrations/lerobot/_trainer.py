"""Runs LeRobot's own trainer on the drop-in.

LeRobot's `register_dataset_reader` cannot do this. It picks a reader by an entry in the dataset's own `info.json`, and
only after it has accepted that file as v3.0, so it would serve only data that had been rewritten. Instead, the two
names through which LeRobot's `datasets.factory` opens a dataset are replaced for the length of the run.
"""

import functools
import importlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any
from unittest import mock

from ._dataset import LeRobotDataset
from ._metadata import LeRobotDatasetMetadata
from ._names import KeyMap


def train(
    arguments: Sequence[str],
    *,
    key_map: KeyMap | None = None,
    fps: float | None = None,
    open_options: Mapping[str, Any] | None = None,
) -> None:
    """Runs LeRobot's own trainer, which reads through uniframe. `uniframe lerobot-train` calls this.

    Args:
        arguments: The command-line arguments of `lerobot-train`.
        key_map: As for `LeRobotDataset`.
        fps: As for `LeRobotDataset`.
        open_options: As for `LeRobotDataset`.

    Raises:
        ImportError: If LeRobot is not installed.

    Examples:
        >>> arguments = ["--dataset.repo_id=me/demo", "--dataset.root=demo", "--policy.type=act"]
        >>> arguments += ["--policy.push_to_hub=false"]
        >>> train(arguments, key_map={"observation.state": "hand"})  # doctest: +SKIP
    """
    try:
        trainer = importlib.import_module("lerobot.scripts.lerobot_train")
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] != "lerobot":
            raise
        raise ModuleNotFoundError("this needs LeRobot: pip install 'lerobot[training]'", name="lerobot") from None
    factory = importlib.import_module("lerobot.datasets.factory")
    ours: dict[str, Any] = {"key_map": key_map, "fps": fps, "open_options": open_options}
    stand_ins: dict[str, Any] = {
        "LeRobotDataset": functools.partial(LeRobotDataset, **ours),
        "load_dataset_metadata": functools.partial(LeRobotDatasetMetadata, **ours),
    }
    lacking = [name for name in stand_ins if not hasattr(factory, name)]
    if lacking:
        raise ImportError(f"this LeRobot's datasets.factory has no {lacking}; uniframe is tested with LeRobot 0.7.1")
    with mock.patch.multiple(factory, **stand_ins), mock.patch.object(sys, "argv", ["lerobot-train", *arguments]):
        trainer.main()

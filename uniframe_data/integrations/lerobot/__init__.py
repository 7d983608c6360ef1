"""LeRobot's dataset class over any dataset that uniframe opens, and LeRobot's own trainer on that."""

from ._dataset import LeRobotDataset
from ._metadata import LeRobotDatasetMetadata
from ._trainer import train

__all__ = ["LeRobotDataset", "LeRobotDatasetMetadata", "train"]

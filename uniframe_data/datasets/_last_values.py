"""The observation after an episode's last step, which a conversion keeps in the episode's line of the log."""

import numpy as np

from uniframe_interface.arrays import Host
from uniframe_interface.spaces import LeafSpace

from ..common import Rows
from ._log import EpisodeLog

LAST_VALUES = "__last_values__"


def read_last(log: EpisodeLog, position: int, space: LeafSpace, episodes: Rows) -> Host:
    """`position` is that of the key in the manifest's `conversion.last_values`."""
    values = {number: log.metadata(number)[LAST_VALUES][position] for number in np.unique(episodes).tolist()}
    return space.check_rows([values[number] for number in episodes.tolist()], (len(episodes),))


def without_last(log: EpisodeLog, number: int) -> dict[str, object]:
    return {name: value for name, value in log.metadata(number).items() if name != LAST_VALUES}

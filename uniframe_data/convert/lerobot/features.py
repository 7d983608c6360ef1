"""How LeRobot describes a key. The export and the drop-in for LeRobot's dataset share this."""

from ._keys import COUNTERS, Key
from ._language import LANGUAGE_TYPES
from ._statistics import in_lerobot_shapes

__all__ = ["COUNTERS", "LANGUAGE_TYPES", "Key", "in_lerobot_shapes"]

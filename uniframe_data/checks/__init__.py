"""Finds what spoils training: in each episode, and in an episode beside the others.

A `Checker` learns the dataset's spread from a sample, has `_cameras`, `_motion` and `_times` look at each episode, and
then has `_dataset` compare the episodes. This folder uses `convert` and what that uses.
"""

from ._checker import Checker, check_dataset, open_to_check
from ._finding import KINDS, SEVERITIES, Finding, Thresholds
from ._keys import is_counter

__all__ = ["KINDS", "SEVERITIES", "Checker", "Finding", "Thresholds", "check_dataset", "is_counter", "open_to_check"]

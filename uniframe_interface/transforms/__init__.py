"""Transforms: functions of a batch of rows that know their output space."""

from ._base import Transform
from ._flatten import Flatten

__all__ = ["Flatten", "Transform"]

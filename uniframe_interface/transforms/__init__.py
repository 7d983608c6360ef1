"""Transforms: functions of a batch of rows that know their output space."""

from ._base import Transform
from ._flatten import Flatten
from ._resize import Resize
from ._values import Cast, Normalize, Rescale

__all__ = ["Cast", "Flatten", "Normalize", "Rescale", "Resize", "Transform"]

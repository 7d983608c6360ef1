"""Transforms: functions of a batch of rows that know their output space."""

from ._base import Transform
from ._compose import Chain
from ._dimensions import Concatenate, Pad, Slice
from ._flatten import Flatten
from ._keys import FillMissing, Rename
from ._pictures import ChannelsFirst, Crop, DecodeImage, EncodeImage, ReverseChannels
from ._random import ColorJitter, RandomCrop, RandomShift
from ._resize import Resize
from ._values import Cast, Normalize, Rescale

__all__ = [
    "Cast",
    "Chain",
    "ChannelsFirst",
    "ColorJitter",
    "Concatenate",
    "Crop",
    "DecodeImage",
    "EncodeImage",
    "FillMissing",
    "Flatten",
    "Normalize",
    "Pad",
    "RandomCrop",
    "RandomShift",
    "Rename",
    "Rescale",
    "Resize",
    "ReverseChannels",
    "Slice",
    "Transform",
]

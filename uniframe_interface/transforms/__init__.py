"""Transforms: functions of a batch of rows that know their output space.

`Transform` is the interface. `RoutedTransform`, `LeafTransform`, `PictureTransform` and `RandomTransform` are the bases
that the built-in transforms and users' own share. Built-in steps on pictures are put off as `PendingPictures`, and then
share a `PicturePass`. It uses `arrays`, `backends`, `spaces`, `image_codecs` and `compiled`.
"""

from ._actions import ConvertRotation, RelativeActions
from ._base import On, Transform, is_built_in, treats_keys_itself
from ._chance import Stream
from ._compose import Chain
from ._dimensions import Concatenate, Pad, Slice
from ._flatten import Flatten
from ._following import names_a_follower_alone
from ._keys import FillMissing, Rename
from ._layout import is_channels_first, is_picture, still_a_picture
from ._pictures import (
    ChannelsFirst,
    Crop,
    DecodeImage,
    EncodeImage,
    PictureTransform,
    ReverseChannels,
    looks_like_pictures,
    with_size,
)
from ._random import ColorJitter, RandomCrop, RandomShift, RandomTransform
from ._resize import Resize, resize
from ._resized_crop import RandomResizedCrop
from ._routed import LeafTransform, Route, RoutedTransform, space_of
from ._scaling import scale_into
from ._steps import PendingPictures, PictureStep, finished, pending
from ._values import Cast, Normalize, Rescale

__all__ = [
    "Cast",
    "Chain",
    "ChannelsFirst",
    "ColorJitter",
    "Concatenate",
    "ConvertRotation",
    "Crop",
    "DecodeImage",
    "EncodeImage",
    "FillMissing",
    "Flatten",
    "LeafTransform",
    "Normalize",
    "On",
    "Pad",
    "PendingPictures",
    "PictureStep",
    "PictureTransform",
    "RandomCrop",
    "RandomResizedCrop",
    "RandomShift",
    "RandomTransform",
    "RelativeActions",
    "Rename",
    "Rescale",
    "Resize",
    "ReverseChannels",
    "Route",
    "RoutedTransform",
    "Slice",
    "Stream",
    "Transform",
    "finished",
    "is_built_in",
    "is_channels_first",
    "is_picture",
    "looks_like_pictures",
    "names_a_follower_alone",
    "pending",
    "resize",
    "scale_into",
    "space_of",
    "still_a_picture",
    "treats_keys_itself",
    "with_size",
]

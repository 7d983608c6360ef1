"""Turns a batch of rows into the tensors that LeRobot gives."""

import json
from typing import Any

import numpy as np
import torch

from uniframe_interface import ChannelsFirst, Rescale, get_backend
from uniframe_interface.arrays import Host, cast_exactly, empty, object_array

from ...batches import Batch, SliceStackBatch
from ._metadata import LeRobotDatasetMetadata

_MASKS = "\0is_pad"  # No dataset has this key.


def _as_messages(text: str) -> Any:
    """A language column's row. Each of its tool calls is JSON within the JSON."""
    messages = json.loads(text)
    for message in messages or ():
        if message and message.get("tool_calls"):
            message["tool_calls"] = [
                json.loads(call) if isinstance(call, str) else call for call in message["tool_calls"]
            ]
    return messages


class ItemReader:
    """Reads `rows` with windows at `offsets`, and gives each key as one tensor with a leading batch axis."""

    def __init__(
        self, meta: LeRobotDatasetMetadata, rows: Batch, offsets: dict[str, list[int]], return_uint8: bool
    ) -> None:
        view = rows
        if offsets:
            view = SliceStackBatch(rows, {(key,): steps for key, steps in offsets.items()}, mask_key=_MASKS)
        videos = [(key,) for key in meta.video_keys if key not in meta.depth_keys]
        if videos and not return_uint8:  # It shares a pass with the next step.
            view = view.map(Rescale(source=(0, 255)), videos)
        cameras = [(key,) for key in meta.camera_keys]
        self._view = view.map(ChannelsFirst(), cameras) if cameras else view
        self._kinds = {key: feature["dtype"] for key, feature in meta.features.items()}
        self._depth_factors = {key: meta.depth_factor(key) for key in meta.depth_keys}
        in_millimetres = [key for key in meta.depth_keys if meta.depth_unit_given(key) == "mm"]
        self._rounded = [key for key in in_millimetres if key in meta.video_keys]
        self._single_frames = [key for key in meta.video_keys if len(offsets.get(key, ())) == 1]

    def read(self, indices: Any) -> dict[str, Any]:
        rows = self._view[indices]
        masks = rows.pop(_MASKS, {})
        rows |= {f"{key}_is_pad": mask for key, mask in masks.items()}
        for key in self._single_frames:  # LeRobot drops the window axis of a single frame of video.
            rows[key] = rows[key][:, 0]
        return {key: self._converted(key, values) for key, values in rows.items()}

    def _converted(self, key: str, values: Host) -> Any:
        kind = self._kinds.get(key)
        if kind == "language":
            return object_array(map(_as_messages, values.flat)).reshape(values.shape)
        if values.dtype.hasobject:
            return values
        if key in self._depth_factors:
            depth = values.astype(np.float32, copy=False) * np.float32(self._depth_factors[key])
            return torch.from_numpy(depth.round() if key in self._rounded else depth)
        if kind == "video":
            return torch.from_numpy(values)
        if kind == "image" and values.dtype == np.uint8:
            return torch.from_numpy(np.divide(values, np.float32(255), out=empty(values.shape, np.dtype(np.float32))))
        try:
            dtype = {"f": np.float32, "b": np.bool_}.get(values.dtype.kind, np.int64)
            return get_backend("torch").from_numpy(cast_exactly(values, np.dtype(dtype)))
        except ValueError as error:
            raise ValueError(f"key {key!r} {error}") from None

"""A generated MCAP log: two JPEG cameras of real footage at 30 Hz, and seven joints at 500 Hz."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from footage import footage, scratch
from mcap.writer import CompressionType, Writer
from rosbags.typesys import Stores, get_typestore

TYPES = get_typestore(Stores.ROS2_HUMBLE)
START = 1_790_000_000_000_000_000
PICTURE, JOINTS = "sensor_msgs/msg/CompressedImage", "sensor_msgs/msg/JointState"
CAMERAS = {"/arm": "arm", "/pancake": "pancake"}
TOPICS = dict.fromkeys(CAMERAS, PICTURE) | {"/joint_states": JOINTS}


def _header(time: int) -> Any:
    stamp = TYPES.types["builtin_interfaces/msg/Time"](*divmod(time, 10**9))
    return TYPES.types["std_msgs/msg/Header"](stamp, "base")


def _messages(minutes: int) -> Iterator[tuple[str, int, Any]]:
    pictures = {
        topic: [
            np.frombuffer(simplejpeg.encode_jpeg(frame, 80, colorsubsampling="420"), np.uint8)
            for frame in footage(clip)
        ]
        for topic, clip in CAMERAS.items()
    }
    names = [f"joint_{number}" for number in range(7)]
    frame = 0
    for tick in range(minutes * 60 * 500):
        time = START + tick * 2_000_000
        values = np.sin(tick / 500 + np.arange(7))
        yield "/joint_states", time, TYPES.types[JOINTS](_header(time), names, values, -values, 2 * values)
        if tick * 30 >= frame * 500:
            for topic, files in pictures.items():
                yield topic, time, TYPES.types[PICTURE](_header(time), "jpeg", files[frame % len(files)])
            frame += 1


def robot_log(minutes: int, compression: str = "NONE") -> Path:
    path = scratch(f"log-{minutes}-{compression.lower()}.mcap")
    if path.exists():
        return path
    with open(path, "wb") as file:
        writer = Writer(file, compression=CompressionType[compression])
        writer.start("ros2")
        channels = {}
        for topic, name in TOPICS.items():
            schema = writer.register_schema(name, "ros2msg", TYPES.generate_msgdef(name, 2)[0].encode())
            channels[topic] = writer.register_channel(topic, "cdr", schema)
        for topic, time, message in _messages(minutes):
            writer.add_message(channels[topic], time, bytes(TYPES.serialize_cdr(message, TOPICS[topic])), time)
        writer.finish()
    return path

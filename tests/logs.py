"""Writes robot logs with the `rosbags` and `mcap` packages, and reads them in order with those, as an oracle."""

import dataclasses
from pathlib import Path

import numpy as np
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

ROS2 = get_typestore(Stores.ROS2_HUMBLE)
ROS1 = get_typestore(Stores.ROS1_NOETIC)
for store in (ROS1, ROS2):
    text = "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
    store.register(get_types_from_msg(text, "foxglove_msgs/msg/CompressedVideo"))
START = 1_790_000_000_000_000_000
MS = 1_000_000
_DTYPES = {"byte": "int8", "char": "uint8"}


def build(store, name, values):
    """A message from nested dicts. What they leave out is zero or empty."""

    def of(field, value):
        kind, about = field
        if kind.name == "NAME":
            return build(store, about, value or {})
        if kind.name == "BASE":
            return value if value is not None else "" if about[0] == "string" else 0
        inner, count = about
        items = value if value is not None else [None] * (count if kind.name == "ARRAY" else 0)
        if inner[0].name == "BASE" and inner[1][0] != "string":
            items = np.frombuffer(items, np.uint8) if isinstance(items, bytes) else [each or 0 for each in items]
            return np.array(items, _DTYPES.get(inner[1][0], inner[1][0]))
        return [of(inner, each) for each in items]

    return store.types[name](*(of(field, values.get(key)) for key, field in store.fielddefs[name][1]))


def stamp(time):
    return {"sec": int(time) // 10**9, "nanosec": int(time) % 10**9}


def write_log(path, messages, kind="mcap", stores=(ROS1, ROS2), **options):
    """`messages` are (topic, type, time, values). `kind` is mcap, mcap-ros1, bag or db3; `options` are its writer's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_ros1 = kind in ("bag", "mcap-ros1")
    store = stores[not is_ros1]
    is_little = options.pop("little_endian", True)

    def serialised(name, values):
        if isinstance(values, bytes):
            return values
        message = build(store, name, values)
        cdr = None if is_ros1 else store.serialize_cdr(message, name, little_endian=is_little)
        return bytes(store.serialize_ros1(message, name) if is_ros1 else cdr)

    types = {topic: name for topic, name, *_ in messages}
    if kind in ("bag", "db3"):
        writer = rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9)
        if "compression" in options:
            writer.set_compression(rosbag1.Writer.CompressionFormat[options["compression"]])
        writer.chunk_threshold = options.get("chunk_size", 1 << 20)
        with writer:
            connections = {topic: writer.add_connection(topic, name, typestore=store) for topic, name in types.items()}
            for topic, name, time, values in messages:
                writer.write(connections[topic], int(time), serialised(name, values))
        return path
    schemas = {
        topic: (name, "ros1msg" if is_ros1 else "ros2msg", store.generate_msgdef(name, 2 - is_ros1)[0].encode())
        for topic, name in types.items()
    }
    encoded = [(topic, time, serialised(name, values)) for topic, name, time, values in messages]
    return write_mcap(path, "ros1" if is_ros1 else "cdr", schemas, encoded, **options)


def write_mcap(path, encoding, schemas, messages, compression="NONE", **options):
    """`schemas` has the name, the language and the text for each topic, and `messages` are (topic, time, bytes)."""
    with open(path, "wb") as file:
        writer = Writer(file, compression=CompressionType[compression], **options)
        writer.start("ros2" if encoding == "cdr" else "")
        channels = {
            topic: writer.register_channel(topic, encoding, writer.register_schema(*schema))
            for topic, schema in schemas.items()
        }
        for topic, time, data in messages:
            writer.add_message(channels[topic], int(time), data, int(time))
        writer.finish()
    return Path(path)


def flat(message, path=()):
    """The value of each field by its path. Under a list of messages it is a list."""
    if dataclasses.is_dataclass(message):
        names = [field.name for field in dataclasses.fields(message) if not field.name.isupper()]
        message = {name: getattr(message, name) for name in names if not name.startswith(("__", "structure_needs"))}
    if isinstance(message, dict):
        return {key: value for name, each in message.items() for key, value in flat(each, (*path, name)).items()}
    if isinstance(message, list) and message and not np.isscalar(message[0]):
        parts = [flat(each, path) for each in message]
        keys = dict.fromkeys(key for part in parts for key in part if key != path or len(part) == 1)
        return {key: [part.get(key, []) for part in parts] for key in keys}
    return {path: message.tolist() if isinstance(message, np.ndarray) else message}

"""The files that hold messages: MCAP, ROS 1 bags, and the SQLite files of ROS 2.

Each container lists its messages once, in the order of the file, with the `Place` of each. `fetch_messages` later
reads the messages at any places. Nothing here looks into a message.
"""

from ._base import PLACE_FIELDS, READ_AT_EACH_END, Connection, Container, Message, Place, unpack_message
from ._open import container_of, fetch_messages, is_log_file, is_log_name

__all__ = [
    "PLACE_FIELDS",
    "READ_AT_EACH_END",
    "Connection",
    "Container",
    "Message",
    "Place",
    "container_of",
    "fetch_messages",
    "is_log_file",
    "is_log_name",
    "unpack_message",
]

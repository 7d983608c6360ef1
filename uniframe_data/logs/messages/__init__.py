"""Turns many messages of one topic into columns at once: ROS 1, CDR, protobuf and JSON.

A schema is only ever data here. `rosbags` parses its text, and `_ros` makes a table of steps from that, which one
compiled loop follows.
"""

from ._decoder import Decoded, Decoder, Nested
from ._open import decoder_for

__all__ = ["Decoded", "Decoder", "Nested", "decoder_for"]

"""The fields of ROS types, from their definitions. No code is made from those."""

import functools
import re
from typing import Any

from ...common import need
from ..containers import Connection

Types = dict[str, Any]  # The constants and the fields of each type, as `rosbags` describes them.
_SEPARATOR = "=" * 80 + "\n"
# Constants take no bytes, and ROS allows more in them than the parser does.
_CONSTANT = re.compile(r"^[ \t]*\w+[ \t]+\w+[ \t]*=.*$", re.MULTILINE)
_MOST_DEFINITION_BYTES = 1 << 20
_TIMES = ("builtin_interfaces/msg/Time", "builtin_interfaces/msg/Duration")


def full_name(name: str) -> str:
    package, _, last = name.rpartition("/")
    return name if "/" in package else f"{package}/msg/{last}"


@functools.cache
def _core_types(is_ros1: bool) -> Types:
    """Files without definitions were written by Humble or an earlier release."""
    return need(f"rosbags.typesys.stores.{'ros1_noetic' if is_ros1 else 'ros2_humble'}", "logs").FIELDDEFS


def _parsed(connection: Connection) -> Types:
    typesys = need("rosbags.typesys", "logs")
    text = connection.definition.decode(errors="replace").replace("\r\n", "\n")
    try:
        if connection.language != "ros2idl":
            return typesys.get_types_from_msg(_CONSTANT.sub("", text), full_name(connection.type))
        parts = [part.partition("\n")[2] for part in text.split(_SEPARATOR)[1:]] or [text]
        return {name: fields for part in parts for name, fields in typesys.get_types_from_idl(part).items()}
    except Exception as error:  # Its parser asserts what it expects.
        raise ValueError(f"its definition cannot be parsed ({str(error)[:80]!r})") from None


class TypeTable:
    """Finds a type in a connection's definition, or else among the core types of ROS."""

    def __init__(self, connection: Connection) -> None:
        if len(connection.definition) > _MOST_DEFINITION_BYTES:
            raise ValueError(f"its definition has {len(connection.definition)} bytes")
        self._is_ros1 = connection.encoding == "ros1"
        self._own = _parsed(connection) if connection.definition.strip() else {}

    def fields_of(self, name: str) -> list[Any]:
        types = self._own if name in self._own else _core_types(self._is_ros1 and name not in _TIMES)
        if name not in types:
            raise ValueError(f"the log does not define {name}; pass its text in definitions=")
        return [field for field in types[name][1] if field[0] != "structure_needs_at_least_one_member"]

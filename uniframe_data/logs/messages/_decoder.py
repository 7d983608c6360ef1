"""What every decoder gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from uniframe_interface.arrays import Host, KeyPath

from ...common import Rows

BULK = ("data",)


class Nested(NamedTuple):
    """One field of many messages. `values` are end to end, as numbers or as Arrow text.

    There is a level for each list that the field lies in, outermost first, with the length of each such list.
    """

    values: Any
    levels: tuple[Rows, ...] = ()

    @staticmethod
    def joined(parts: list["Nested"]) -> "Nested":
        join = np.concatenate if isinstance(parts[0].values, np.ndarray) else pa.concat_arrays
        levels = zip(*(part.levels for part in parts), strict=True)
        return Nested(join([part.values for part in parts]), tuple(map(np.concatenate, levels)))


@dataclass
class Decoded:
    """The columns of the messages at `kept`. For a bulky type, `data` is no column: `bulk` has where it is in each.

    That is a start and a size, and the start is -1 if only `Decoder.bulk_of` can tell.
    """

    columns: dict[KeyPath, Nested]
    kept: Rows
    bulk: Host | None = None
    notes: list[str] = field(default_factory=list)


class Decoder(ABC):
    """Decodes the messages of one schema. With `is_bulky`, the bytes of their field `data` stay where they are."""

    def __init__(self, is_bulky: bool) -> None:
        self.is_bulky = is_bulky

    @abstractmethod
    def decode(self, messages: list[bytes]) -> Decoded:
        """Messages that do not fit the schema are not kept."""

    def bulk_of(self, message: Any) -> bytes:
        raise NotImplementedError("this encoding gives the start of the data")


def texts(values: Any) -> Any:
    return pa.array(values, pa.large_string())

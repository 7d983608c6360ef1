"""For intrinsics that are written as LLVM vectors, which the compiler maps to whatever the processor has."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir

INT8 = ir.IntType(8)
INT32 = ir.IntType(32)


def load_vector(builder: Any, pointer: Any, element: Any, lanes: int) -> Any:
    """The pointer need not be aligned."""
    return builder.load(builder.bitcast(pointer, ir.VectorType(element, lanes).as_pointer()), align=1)


def store_vector(builder: Any, vector: Any, pointer: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def pick_lanes(builder: Any, lanes: Iterable[int], first: Any, second: Any = None) -> Any:
    """A vector of these lanes of one vector, or of two end to end."""
    picks = list(lanes)
    return builder.shuffle_vector(first, first if second is None else second, ir.VectorType(INT32, len(picks))(picks))


def load_repeated(builder: Any, pointer: Any, element: Any, number: Any, lanes: int) -> Any:
    """A vector with the value `pointer[number]` in every lane."""
    place = builder.gep(builder.bitcast(pointer, element.as_pointer()), [number])
    return pick_lanes(builder, [0] * lanes, load_vector(builder, place, element, 1))

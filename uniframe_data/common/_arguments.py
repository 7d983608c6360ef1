"""Checks of arguments that several folders share."""

import operator
from collections.abc import Iterator, Set
from typing import Any


def at_least(minimum: int, name: str, value: int) -> int:
    if operator.index(value) < minimum:
        raise ValueError(f"{name} must be {minimum} or more, got {value}")
    return int(value)


def positive(name: str, value: int) -> int:
    return at_least(1, name, value)


def as_index(numbers: Any) -> Any:
    """Numbers in any collection, in a form that numpy takes as an index of one axis."""
    if isinstance(numbers, Set):
        return sorted(numbers)
    return list(numbers) if isinstance(numbers, tuple | Iterator) else numbers

"""Numbers in metadata, which people also write as text or as floats."""

from typing import Any

_LARGEST = 1 << 62


def as_number(value: Any) -> float | None:
    """None for what is no number, or one too large to count with."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if -_LARGEST < value < _LARGEST else None


def as_whole(value: Any) -> int | None:
    if type(value) is int and -_LARGEST < value < _LARGEST:
        return value
    number = as_number(value)
    return int(number) if number is not None and number == int(number) else None

"""A replay buffer that lives inside jax's transformations.

`_buffer` has the state and the functions on it. `_rows` packs a step's keys, `_drawing` chooses steps and slices, and
`_tree` holds the priorities.
"""

from ._buffer import FunctionalBuffer
from ._state import BufferState

__all__ = ["BufferState", "FunctionalBuffer"]

"""Tools for numba kernels. It uses `interrupts` and numba, which is slow to import, so import it only when needed."""

from ._kernel import byte_pointer, bytes_differ, copy_bytes, fence, kernel, prefetch, released_kernel
from ._vectors import INT8, INT32, load_repeated, load_vector, pick_lanes, store_vector
from ._warming import warming

__all__ = [
    "INT8",
    "INT32",
    "byte_pointer",
    "bytes_differ",
    "copy_bytes",
    "fence",
    "kernel",
    "load_repeated",
    "load_vector",
    "pick_lanes",
    "prefetch",
    "released_kernel",
    "store_vector",
    "warming",
]

"""Tools for numba kernels. It uses `common` and numba, which is slow to import, so import it only when it is needed."""

from ._kernel import copy_bytes, fence, kernel, prefetch

__all__ = ["copy_bytes", "fence", "kernel", "prefetch"]

"""Scales pictures on the host. The kernel is compiled when it is first needed."""

from ..arrays import Host
from ._filters import filter_for


def scale_into(source: Host, starts: Host, stride: int, size: tuple[int, int], out: Host) -> None:
    """Scales pictures of `size` into `out`, which is contiguous and count x height x width x channel.

    They lie in the flat array `source`, begin at `starts`, and have `stride` values from one line to the next.
    """
    from ._resize_kernels import resize_pictures

    down = filter_for(size[0], out.shape[1], out.dtype)
    across = filter_for(size[1], out.shape[2], out.dtype)
    resize_pictures(read_only(source), starts, stride, out.shape[3], down, across, out.reshape(len(out), -1))


def read_only(array: Host) -> Host:
    """numba would otherwise compile each kernel twice, once for writable input and once for the other kind."""
    view = array.view()
    view.flags.writeable = False
    return view

"""Boils frames down to what the checks of cameras need, without the GIL."""

import numpy as np

from uniframe_interface.arrays import Host
from uniframe_interface.compiled import released_kernel


@released_kernel
def summarise_frames(lines: Host, channels: int, patches: Host, brightest: Host) -> None:
    """`lines` is frames x height x (width x channel) of uint8. `patches` is frames x rows x columns x channel.

    It gets the mean of each patch, and `brightest` each frame's largest value.
    """
    count, height, length = lines.shape
    width = length // channels
    _, rows, columns, _ = patches.shape
    sums = np.empty(length, np.uint32)
    peaks = np.empty(length, np.uint8)
    for frame in range(count):
        peaks[:] = 0
        for row in range(rows):
            top = row * height // rows
            bottom = (row + 1) * height // rows
            sums[:] = 0
            for y in range(top, bottom):
                line = lines[frame, y]
                for at in range(length):
                    sums[at] += line[at]
                    peaks[at] = max(peaks[at], line[at])
            for column in range(columns):
                left = column * width // columns
                right = (column + 1) * width // columns
                for channel in range(channels):
                    total = 0
                    for x in range(left, right):
                        total += sums[x * channels + channel]
                    patches[frame, row, column, channel] = total / ((bottom - top) * (right - left))
        brightest[frame] = peaks.max()

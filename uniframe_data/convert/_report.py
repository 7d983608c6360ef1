"""What a conversion did to each key."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from uniframe_interface.arrays import KeyPath
from uniframe_interface.backends import to_host

from ..batches import Batch, origin_of, read_leaves
from ..common import DataWarning, spans

PSNR_ROWS = 512


@dataclass(frozen=True)
class KeyReport:
    """`psnr` is in dB, for a lossy key. `copied` says that encoded data was taken over as it was."""

    key: str
    storage: str
    bytes_before: int
    bytes_after: int
    copied: bool = False
    psnr: float | None = None


class Notes:
    """What a conversion changes or drops, which is told in one warning before the work."""

    def __init__(self) -> None:
        self._texts: dict[str, None] = {}

    def add(self, text: str) -> None:
        self._texts[text] = None

    def warn(self, stacklevel: int) -> None:
        if self._texts:
            warnings.warn("; ".join(self._texts), DataWarning, stacklevel + 1)


def stored_bytes(batch: Batch, path: KeyPath) -> int:
    """What a key takes in its files. Where they do not tell, as for a computed key, what it takes in memory."""
    total = 0
    leaf = batch.space.leaves[path]
    # A sample of the episodes will do, where there are very many.
    chosen = np.flatnonzero(batch.episodes.lengths)[:: max(1, len(batch.episodes) // 1000)]
    for start, length in zip(batch.episodes.starts[chosen], batch.episodes.lengths[chosen], strict=True):
        origin = origin_of(batch, path, np.arange(start, start + length))
        total += int(length) * leaf.row_bytes if origin is None else origin[0].count_stored_bytes(origin[1])
    return total * len(batch) // max(1, int(batch.episodes.lengths[chosen].sum()))


def psnr_between(source: Batch, result: Batch) -> float | None:
    """Of their one key, over up to PSNR_ROWS evenly spaced rows. The peak is 255 for uint8, else the range seen."""
    (leaf,) = source.space.leaves.values()
    if leaf.dtype.hasobject or not len(source):
        return None
    chosen = np.unique(np.linspace(0, len(source) - 1, PSNR_ROWS).astype(np.int64))
    error = 0.0
    count = 0
    low = math.inf
    high = -math.inf
    for at in spans(0, len(chosen), leaf, 4 << 20):
        before, after = (to_host(*read_leaves(b, chosen[at]).values()) for b in (source, result))
        before = np.asarray(before, np.float64)
        finite = np.isfinite(before)
        error += float(np.square(before[finite] - after[finite]).sum())
        count += int(finite.sum())
        low = min(low, before[finite].min(initial=low))
        high = max(high, before[finite].max(initial=high))
    peak = 255 if leaf.dtype == np.uint8 else high - low
    return 10 * math.log10(peak**2 * count / error) if error and peak > 0 else math.inf

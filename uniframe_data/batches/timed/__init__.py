"""Views that put rows on another clock. All their arithmetic is in integer nanoseconds.

`_matching` says which messages a time takes its value from, and a `SampledNode` reads those. `_align` does that for
several channels, and `_resample` for one Batch. This folder uses `nodes`, and knows nothing of Batch.
"""

from ._align import TIME, Alignment, Channel, aligned, times_of
from ._matching import METHODS, SECOND
from ._resample import resampled

__all__ = ["METHODS", "SECOND", "TIME", "Alignment", "Channel", "aligned", "resampled", "times_of"]

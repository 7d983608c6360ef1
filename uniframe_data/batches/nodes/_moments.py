"""Statistics of rows that go by once."""

import warnings
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


class Moments:
    """Each chunk is centred on its own mean before it is merged, so a small spread survives a large mean."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._count, self._mean, self._squares = np.zeros((3, *shape))[:, None]
        self._min = np.full(shape, np.nan)
        self._max = np.full(shape, np.nan)
        self._nans = np.zeros(shape, np.int64)
        self._infinities = np.zeros(shape, np.int64)
        self._kept: list[Host] = []

    def add(self, values: Host, is_padding: Host | None = None, keep: Any = slice(None)) -> None:
        """The quantiles are those of the rows that `keep` picks."""
        values = np.array(values, np.float64)
        is_used = np.isfinite(values)
        if is_padding is not None or not is_used.all():
            is_real = np.ones((), bool) if is_padding is None else ~is_padding
            self._nans += (np.isnan(values) & is_real).sum(0)
            self._infinities += (np.isinf(values) & is_real).sum(0)
            is_used = is_used & is_real
            values[~is_used] = np.nan
        self._kept.append(values[keep].copy())
        self._min = np.fmin(self._min, np.fmin.reduce(values))
        self._max = np.fmax(self._max, np.fmax.reduce(values))
        count = is_used.sum(0)
        mean = values.sum(0, where=is_used) / np.maximum(count, 1)
        values -= mean
        total = self._count + count
        shift = mean - self._mean
        share = count / np.maximum(total, 1)
        self._squares += np.square(values, out=values).sum(0, where=is_used) + shift**2 * self._count * share
        self._mean = self._mean + shift * share
        self._count = total

    def result(self) -> dict[str, Host]:
        count = np.where(self._count, self._count, np.nan)[0]
        kept = np.concatenate(self._kept)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # A dimension with no number in it gives NaN.
            quantile = np.nanquantile if np.isnan(kept).any() else np.quantile
            quantiles = quantile(kept if len(kept) else self._min[None], list(QUANTILES.values()), 0)
        figures = {"mean": self._mean[0] + 0 * count, "std": np.sqrt(self._squares[0] / count)}
        figures |= {"min": self._min, "max": self._max, **dict(zip(QUANTILES, quantiles, strict=True))}
        return figures | {"nan_count": self._nans, "inf_count": self._infinities}


class Histogram:
    """The same for each channel of 8- or 16-bit pixels, from all of them and several times as fast."""

    def __init__(self, channels: int, levels: int) -> None:
        self._counts = np.zeros((channels, levels), np.int64)

    def add(self, pixels: Host, is_padding: None = None, keep: Any = None) -> None:
        for counts, values in zip(self._counts, pixels.T, strict=True):
            counts += np.bincount(values, minlength=len(counts))

    def result(self) -> dict[str, Host]:
        levels = np.arange(self._counts.shape[1])
        below = self._counts.cumsum(1)
        total = below[0, -1] or np.nan
        mean = self._counts @ levels / total

        def at(share: float) -> Host:
            rank = share * (total - 1)
            low, high = ((below <= whole).sum(1) for whole in (np.floor(rank), np.ceil(rank)))
            return low + (high - low) * (rank % 1)

        figures = {"mean": mean, "std": np.sqrt((self._counts * (levels - mean[:, None]) ** 2).sum(1) / total)}
        figures |= {"min": at(0), "max": at(1), **{name: at(share) for name, share in QUANTILES.items()}}
        return figures | {name: np.zeros(len(mean), np.int64) for name in ("nan_count", "inf_count")}

"""What a sampler returns, and the checks of what a user's sampler returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from uniframe_interface.arrays import Array, Host, Leaves
from uniframe_interface.backends import to_host

from ..common import Rows
from ._timeline import Timeline, allowed_ids

_FEWEST_TRIES = 10_000
_TRIES_PER_STEP = 20  # A uniform draw misses the only allowed step this often once in 500 million times.


class NothingToSample(ValueError):
    """There is no step, slice or episode that the sampler could draw yet.

    Examples:
        >>> try:
        ...     ud.ReplayBuffer(100).sample(1)
        ... except ud.NothingToSample:
        ...     print("ask can_sample first")
        ask can_sample first
    """


@dataclass(slots=True)
class Draw:
    """The steps that a sampler has chosen.

    Args:
        ids: The chosen ids, in the leading shape of the sample: `(count,)`, or `(count, length)` for sequences.
        extras: Arrays with `count` rows, each of which becomes a key of the sample. `weight` becomes float32.
        padding: A mask of the shape of `ids`. Where it is true, the sample holds zeros.
        relabel: A function `relabel(leaves, summed)` that may change the leaves that were read, which have one leading
            axis. `summed` has a row of ids for each step: those whose rewards it sums. The function returns the new
            reward of each of these, on one axis.
        ends: A function `ends(summed)` that says after which of those steps a relabelled episode ends, so that the sum
            stops there.
        lookups: For each new key of the sample, the key whose values it takes, and a flat id for each of `ids`.

    Examples:
        >>> class Oldest(ud.Sampler):
        ...     def draw_from(self, timeline, state, count, rng):
        ...         return ud.Draw(np.full(count, timeline.ids[0]), {"weight": np.ones(count)})
        >>> sorted(ud.Sampling(ud.from_arrays({"n": np.arange(5)}), Oldest()).sample(2))
        ['index', 'n', 'weight']
    """

    ids: Rows
    extras: dict[str, Host] = field(default_factory=dict)
    padding: Host | None = None
    relabel: Callable[[Leaves, Rows], Array] | None = None
    ends: Callable[[Rows], Host] | None = None
    lookups: Mapping[str, tuple[str, Rows]] = field(default_factory=dict)


def first_ids(ids: Rows) -> Rows:
    """The step with which each row of a sample begins."""
    return ids.reshape(len(ids), -1)[:, 0]


def take_rows(draws: Sequence[Draw], positions: Rows, source: str) -> Draw:
    """The rows at `positions` of the draws put end to end. `source` names their maker in errors."""
    if any(draw.relabel is not None or draw.lookups for draw in draws):
        raise TypeError(f"{source} relabels its steps, so some of them cannot be picked out")
    forms = {(draw.ids.shape[1:], *sorted(draw.extras), draw.padding is None) for draw in draws}
    if len(forms) > 1:
        raise ValueError(f"{source} must give the same extras and length at each call, so that they can be joined")

    def joined(arrays: list[Any]) -> Host:
        return np.concatenate(arrays)[positions]

    extras = {name: joined([draw.extras[name] for draw in draws]) for name in draws[0].extras}
    padding = None if draws[0].padding is None else joined([draw.padding for draw in draws])
    return Draw(joined([draw.ids for draw in draws]), extras, padding)


def checked_ids(given: Any, there: range, source: str) -> Rows:
    """A copy of `given` as int64, if it names only steps that are there."""
    ids = np.atleast_1d(np.asarray(given) if isinstance(given, range) else to_host(given))
    if ids.dtype.kind not in "iu" or not ids.size or ids.min() < there.start or ids.max() >= there.stop:
        raise IndexError(f"{source} must give integers in {there}, got {ids}")
    return ids.astype(np.int64)


def checked_draw(draw: Any, timeline: Timeline, source: str) -> Draw:
    """A copy of `draw` in numpy, which shares no array with the sampler's state."""
    if not isinstance(draw, Draw):
        raise TypeError(f"{source} must return a Draw, such as Draw(ids), got {draw!r:.60}")
    ids = checked_ids(draw.ids, timeline.ids, source)
    if not isinstance(draw.extras, Mapping):
        raise TypeError(f"the extras of {source} must be a dict of arrays, got {draw.extras!r:.60}")
    taken = {"index", *(path[0] for path in timeline.space.leaves)} if draw.extras else set()
    extras = {}
    for name, value in draw.extras.items():
        if not isinstance(name, str) or name in taken:
            raise ValueError(f"{source} gives the extra {name!r}, but needs a name that is no key of the sample")
        extras[name] = _checked_extra(value, len(ids), f"the extra {name!r} of {source}")
    if "weight" in extras:
        extras["weight"] = extras["weight"].astype(np.float32)  # As the built-in weights are, which they may join.
        if not np.isfinite(extras["weight"]).all():
            raise ValueError(f"the weights of {source} must be finite, got {extras['weight']}")
    padding = None if draw.padding is None else np.array(to_host(draw.padding))
    if padding is not None and (padding.dtype != bool or padding.shape != ids.shape):
        raise ValueError(f"the padding of {source} must be bool {ids.shape}, got {padding.dtype} {padding.shape}")
    lookups = {name: (key, checked_ids(at, timeline.ids, source)) for name, (key, at) in draw.lookups.items()}
    return Draw(ids, extras, padding, draw.relabel, draw.ends, lookups)


def _checked_extra(value: Any, count: int, source: str) -> Host:
    array = np.array(to_host(value))
    if array.dtype.kind in "OSU" or array.shape[:1] != (count,):
        raise ValueError(f"{source} must be an array of numbers with {count} rows, got {array.dtype} {array.shape}")
    return array


def draw_until_allowed(draw_some: Callable[[int], Draw], timeline: Timeline, count: int, source: str) -> Draw:
    """Calls `draw_some(size)` until it has given `count` rows that begin at steps which meet the condition."""
    if timeline.condition is None:
        return draw_some(count)
    draws: list[Draw] = []
    masks: list[Host] = []
    missing = count
    size = count
    failures = 0  # Since the last step that passed.
    while missing > 0:
        draw = draw_some(size)
        passes = timeline.condition(first_ids(draw.ids))[0]
        if not draws and len(passes) == count and passes.all():
            return draw
        if passes.any():
            draws.append(draw)
            masks.append(passes)
            missing -= int(passes.sum())
            # No more than are missing, so that a sampler which goes through the steps in turn skips none.
            size = missing if not failures else size
            failures = 0
            continue
        if not failures and not len(allowed_ids(timeline, 1)):
            raise NothingToSample
        failures += len(passes)
        if failures > max(_FEWEST_TRIES, _TRIES_PER_STEP * len(timeline.ids)):
            raise ValueError(
                f"{source} gave {failures} steps in a row that cannot be used, such as steps too near an episode's "
                "end to begin a slice; it must also draw others"
            )
        size = min(2 * size, max(count, len(timeline.ids)))
    return take_rows(draws, np.flatnonzero(np.concatenate(masks))[:count], source)

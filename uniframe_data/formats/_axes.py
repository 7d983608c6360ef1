"""Arrays with two leading axes: episodes and their steps, or several envs side by side."""

import math

import numpy as np

from uniframe_interface.arrays import Host

from ..common import Rows
from ..common import step_names as names
from ._base import OpenRequest
from ._marks import END_FLAGS, MOST_COMPARED, Arrays, is_mark

STEPS = "steps"
EPISODES_FIRST = "episodes,steps"
ENVS_FIRST = "envs,steps"
TIME_FIRST = "steps,envs"
VALID_MASKS = ("valid", "valids", "mask", "filled", "is_valid", "valid_mask")
AXES_REMEDY = (
    f"pass leading_axes={EPISODES_FIRST!r}, {ENVS_FIRST!r} or {TIME_FIRST!r}, or {STEPS!r} if the second axis "
    "belongs to one step"
)


def given_axes(request: OpenRequest) -> str | None:
    given = request.option("leading_axes")
    if given is None:
        return None
    axes = (given if isinstance(given, str) else ",".join(given)).replace(" ", "")
    if axes not in (STEPS, EPISODES_FIRST, ENVS_FIRST, TIME_FIRST):
        raise ValueError(f"leading_axes cannot be {given!r}; {AXES_REMEDY}")
    return axes


def stacked_shape(arrays: Arrays) -> tuple[int, int] | None:
    """The two leading axes, if a reward or a flag has two and the actions share them."""
    actions = [shape for path, shape in arrays.shapes.items() if path[0] in names.ACTION]
    scalars = arrays.named((*names.REWARD, *END_FLAGS, *names.LAST_STEP, *names.FIRST_STEP))
    shapes = [arrays.shapes[path] for path in scalars]
    for shape in shapes:
        if len(shape) < 2 or shape[1] < 2 or math.prod(shape[2:]) != 1:
            continue
        # With a vector of rewards as wide as the actions, no other array has that axis.
        others = [other for path, other in arrays.shapes.items() if path not in scalars and path[0] not in names.ACTION]
        is_shared = any(_begins_with(other, shape) for other in others) or not others
        if is_shared and all(action[:2] == shape[:2] for action in actions):
            return shape[0], shape[1]
    # Without rewards and flags: one length for each row of padded actions.
    for path in arrays.named(names.LENGTHS):
        if actions and len(actions[0]) > 1 and arrays.shapes[path] == actions[0][:1] and not shapes:
            lengths = arrays.read(path)
            if lengths.dtype.kind in "iu" and lengths.size and 1 < lengths.max() <= actions[0][1]:
                return actions[0][0], actions[0][1]
    return None


def _begins_with(shape: tuple[int, ...], leading: tuple[int, ...]) -> bool:
    first, second = leading[:2]
    return shape[:2] in ((first, second), (first + 1, second), (first, second + 1))


def valid_counts(arrays: Arrays, shape: tuple[int, int]) -> Rows | None:
    """How many steps of each row a mask calls valid, if it has them all before the padding."""
    for path in arrays.named(VALID_MASKS):
        if arrays.shapes[path] in (shape, (*shape, 1)):
            is_valid = arrays.read(path).reshape(shape) != 0
            counts = is_valid.sum(1)
            # A `mask` that is 0 only on the last step says that the episode terminated there.
            is_padding = (is_valid == (np.arange(shape[1]) < counts[:, None])).all() and counts.max() == shape[1]
            if is_padding and (path[-1] != "mask" or counts.min() < shape[1] - 1):
                return counts
    return None


def _clear_winner(along_first: Host, along_second: Host) -> int | None:
    """The axis along which something mostly holds, if it hardly ever does along the other."""
    shares = [float(holds.mean()) if holds.size else 0.0 for holds in (along_first, along_second)]
    return int(np.argmax(shares)) if max(shares) >= 0.5 and min(shares) <= 0.1 else None


def time_axis(arrays: Arrays, shape: tuple[int, int]) -> int | None:
    """Which of the two leading axes is time, if the values show it."""

    def grids(usual: tuple[str, ...]) -> list[Host]:
        paths = [path for path in arrays.named(usual) if arrays.shapes[path] in (shape, (*shape, 1))]
        return [arrays.read(path).reshape(shape) for path in paths]

    votes = [_clear_winner(ids[1:] == ids[:-1], ids[:, 1:] == ids[:, :-1]) for ids in grids(names.EPISODE_ID)]
    for counts in grids(names.STEP_COUNTER):
        if counts.dtype.kind in "iuf":
            votes.append(_clear_winner(np.diff(counts, axis=0) == 1, np.diff(counts, axis=1) == 1))
    for now, following in arrays.with_successors()[:1]:
        if arrays.shapes[now][:2] != shape or math.prod(arrays.shapes[now]) > MOST_COMPARED:
            continue
        obs = arrays.read(now).reshape(*shape, -1)
        next_obs = arrays.read(following).reshape(*shape, -1)
        votes.append(_clear_winner((next_obs[:-1] == obs[1:]).all(2), (next_obs[:, :-1] == obs[:, 1:]).all(2)))
    for path, stored in arrays.shapes.items():
        if not is_mark(path) and stored[:2] in ((shape[0] + 1, shape[1]), (shape[0], shape[1] + 1)):
            votes.append(int(stored[0] == shape[0]))
    if any(arrays.shapes[path] == shape[:1] for path in arrays.named(names.LENGTHS)):
        votes.append(1)
    valid = valid_counts(arrays, shape)
    if valid is not None and valid.min() < shape[1]:
        votes.append(1)
    ends = [grid != 0 for grid in grids((*END_FLAGS, *names.LAST_STEP))]
    starts = [grid[::-1, ::-1] != 0 for grid in grids(names.FIRST_STEP)]
    for flags in (np.any(kind, 0) for kind in (ends, starts) if kind):
        # No env ends an episode on every step, but all may end on the last.
        if min(shape) > 1 and flags[-1].all() != flags[:, -1].all():
            votes.append(int(flags[:, -1].all()))
    return next((vote for vote in votes if vote is not None), None)

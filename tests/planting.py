"""Plants faults in episodes, each a dict of arrays with the keys `state`, `action`, `timestamp`, `task` and cameras.

A planter changes one episode at a random place, and returns the steps that it has spoilt.
"""

import numpy as np
from helpers import objects


def _span(rows, rng, length):
    start = int(rng.integers(2, len(rows["state"]) - length - 1))
    return range(start, start + length)


def _keep(rows, steps):
    period = rows["timestamp"][1] - rows["timestamp"][0]
    rows.update({key: values[steps] for key, values in rows.items()})
    rows["timestamp"] = np.arange(len(steps)) * period


def _moving_dimension(rows, rng):
    """One that takes a new value at nearly every step."""
    shares = (np.diff(rows["state"], axis=0) != 0).mean(0)
    ranges = np.ptp(rows["state"], axis=0)
    return rng.choice(np.flatnonzero((shares >= 0.9 * shares.max()) & (ranges >= np.median(ranges))))


def not_finite(rows, rng):
    steps = _span(rows, rng, 1)
    values = rows[rng.choice(["state", "action"])]
    values[steps, rng.integers(values.shape[1])] = rng.choice([np.nan, np.inf, -np.inf])
    return steps


def black_camera(rows, rng):
    steps = _span(rows, rng, int(rng.integers(1, 10)))
    rows["camera"][steps] = 0
    return steps


def frozen_camera(rows, rng):
    steps = _span(rows, rng, int(rng.integers(20, 40)))
    rows["camera"][steps] = rows["camera"][steps.start]
    return steps


def duplicate_camera(rows, rng):
    rows["other_camera"] = rows["camera"].copy()
    return range(len(rows["state"]))


def time_gap(rows, rng):
    steps = _span(rows, rng, 1)
    rows["timestamp"][steps.start :] += rng.integers(1, 10) * (rows["timestamp"][1] - rows["timestamp"][0])
    return steps


def time_reversal(rows, rng):
    steps = _span(rows, rng, 2)
    rows["timestamp"][steps] = rows["timestamp"][steps[::-1]]
    return steps


def jump(rows, rng):
    """A spike or a lasting offset, of one to three times the range that the dimension has in this episode."""
    steps = _span(rows, rng, 1)
    dimension = _moving_dimension(rows, rng)
    size = rng.uniform(1, 3) * rng.choice([-1, 1]) * np.ptp(rows["state"][:, dimension])
    rows["state"][steps.start : rng.choice([steps.stop, None]), dimension] += size
    return steps


def stuck_joint(rows, rng):
    steps = _span(rows, rng, len(rows["state"]) // 2)
    dimension = _moving_dimension(rows, rng)
    rows["state"][steps, dimension] = rows["state"][steps.start, dimension]
    return steps


def saturated_joint(rows, rng):
    steps = _span(rows, rng, len(rows["state"]) // 2)
    dimension = _moving_dimension(rows, rng)
    rows["state"][steps, dimension] = 10 * np.abs(rows["state"][:, dimension]).max()
    return steps


def idle_start(rows, rng):
    length = len(rows["state"])
    _keep(rows, np.r_[np.zeros(length // 2, int), np.arange(length)])
    return range(length // 2)


def idle_end(rows, rng):
    length = len(rows["state"])
    _keep(rows, np.r_[np.arange(length), np.full(length // 2, length - 1)])
    return range(length, length + length // 2)


def short_episode(rows, rng):
    _keep(rows, np.arange(int(len(rows["state"]) * rng.uniform(0.05, 0.2))))
    return range(len(rows["state"]))


def long_episode(rows, rng):
    forth = np.arange(len(rows["state"]))
    _keep(rows, np.tile(np.r_[forth, forth[::-1]], 3))
    return range(len(rows["state"]))


def missing_task(rows, rng):
    rows["task"] = objects([rng.choice(["", " "]).item()] * len(rows["state"]))
    return range(len(rows["state"]))


OF_CAMERAS = [black_camera, frozen_camera, duplicate_camera]
OF_NUMBERS = [not_finite, time_gap, time_reversal, jump, stuck_joint, saturated_joint, idle_start, idle_end]
OF_NUMBERS += [short_episode, long_episode, missing_task]

# The keys that stand for the state and the action, and for the camera.
REAL = {
    "lerobot/dobot_cr5_grasp_v21": ("observation.state", "action", "observation.images.top"),
    "lerobot/gr00t_gr1_pick_place_v20": ("observation.state", "action", "observation.images.ego_view"),
    "lerobot/reachy2_apple_v30_no_video": ("observation.state", "action", None),
    "minari/d4rl_door_human_v2": ("observations", "actions", None),
    "zarr/pusht_keypoint": ("state", "action", None),
}


def episodes_of(dataset, state, action, camera, most=25):
    """The second camera is the first one upside down. Both keep every fourth pixel of a large picture."""
    episodes = []
    for number in range(min(most, len(dataset.episodes))):
        rows = dataset.episode(number).select(state, action, *[camera] * bool(camera))[:]
        length = len(rows[state])
        episode = {"state": rows[state], "action": rows[action], "timestamp": np.arange(length) / 20}
        episode["task"] = objects(["a task"] * length)
        if camera:
            stride = 4 if rows[camera].shape[1] > 300 else 2
            episode["camera"] = rows[camera][:, ::stride, ::stride].copy()
            episode["other_camera"] = episode["camera"][:, ::-1]
        episodes.append(episode)
    return episodes

"""Steps whose every value follows from their writer and their number, so that a torn or mixed row shows."""

import numpy as np

import uniframe_interface as ui

EPISODE, WIDTH = 7, 3000


def step_of(writer, number, width=WIDTH):
    tag = writer * 10**9 + number
    rows = {"obs": np.full(width, tag), "next_obs": np.full(width, tag + 1), "action": np.full(width // 3, -tag)}
    return rows | {"reward": np.float32(1), "terminated": number % EPISODE == EPISODE - 1}


def space_of(width=WIDTH):
    return ui.infer_space(step_of(0, 0, width))


def check_whole(rows):
    """For samples with n_step=3 and gamma=1. Returns their tags."""
    tags, summed = rows["obs"][:, :1], rows["reward"].astype(int)[:, None]
    assert (rows["obs"] == tags).all() and (rows["action"] == -tags).all() and (rows["next_obs"] == tags + summed).all()
    in_episode = tags % 10**9 % EPISODE + summed
    assert (in_episode <= EPISODE).all() and ((in_episode == EPISODE)[:, 0] == rows["terminated"]).all()
    return tags[:, 0]


def write(buffer, writer, count=10**9, width=WIDTH):
    for number in range(count):
        buffer.add(**step_of(writer, number, width))

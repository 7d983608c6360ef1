"""Writes one of everything that uniframe stores, as a fixture for later releases to read.

`python released_data.py FOLDER` is run once, with the release in question. The tests import the recipes, so that they
know what the fixture must hold.
"""

import json
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
from every_storage import STORAGE, steps

import uniframe_data as ud
import uniframe_interface as ui

STORED_ROWS = 7
CAPACITY = 40
ADDED_STEPS = 57
EPISODE_LENGTH = 9


def space_of(key):
    return ui.ObjectSpace() if key == "object" else ui.infer_space(steps(0, 4)[key], batched=True)


STANDALONE = {
    "n": (ud.TensorStorage, {}),
    "text": (ud.TensorStorage, {}),
    "cloud": (ud.TensorStorage, {}),
    "hdf5": (ud.HDF5Storage, {}),
    "gzip": (ud.HDF5Storage, {"compression": "gzip"}),
    "png": (ud.ImageStorage, {}),
    "png_files": (ud.ImageStorage, {"packed": False}),
    "jpeg": (ud.ImageStorage, {"format": "jpeg"}),
    "zstd": (ud.CompressedStorage, {}),
    "lz4": (ud.CompressedStorage, {"codec": "lz4"}),
    "h264": (ud.VideoStorage, {"fps": 30}),
    "lossless": (ud.VideoStorage, {"fps": 30, "lossless": True}),
    "depth": (ud.VideoStorage, {"fps": 30}),
    "object": (ud.ObjectStorage, {}),
    "cast": (ud.TransformedStorage, {"transform": ui.Cast("uint16")}),
    "flat": (ud.FlattenedStorage, {}),
}
DICT_KEYS = ("n", "png", "zstd")


def write_storages(folder):
    rows = steps(0, STORED_ROWS)
    for key, (kind, options) in STANDALONE.items():
        storage = kind.create(space_of(key), folder / key, **options)
        storage.append(rows[key])
        storage.flush()
    space = ui.DictSpace({key: space_of(key) for key in DICT_KEYS})
    storage = ud.DictStorage.create(space, folder / "dict", storage={key: STORAGE[key] for key in DICT_KEYS[1:]})
    storage.append({key: rows[key] for key in DICT_KEYS})
    storage.flush()


def write_converted(folder):
    """A conversion of episodes with one more observation than actions."""
    import h5py

    with h5py.File(folder / "source.h5", "w") as file:
        for number, length in enumerate([3, 5]):
            group = file.create_group(f"traj_{number}")
            group["obs"] = np.arange(length + 1, dtype=np.float32)[:, None] + 100 * number
            group["actions"] = np.arange(length, dtype=np.float32)[:, None] / 2
            group["rewards"] = np.arange(length, dtype=np.float32)
            group["terminated"] = np.arange(length) == length - 1
            group["truncated"] = np.zeros(length, bool)
    ud.convert_dataset(folder / "source.h5", folder / "converted", storage={"obs": "compressed"})
    (folder / "source.h5").unlink()


def observation(numbers, is_large):
    """Large observations are stored once for `obs` and `next_obs`."""
    shape = (16, 16, 3) if is_large else (2,)
    return np.broadcast_to(
        np.reshape(numbers, np.shape(numbers) + (1,) * len(shape)), np.shape(numbers) + shape
    ).astype(np.uint8)


def step(time, num_envs=None, is_large=False):
    """The step of each env at this time. Its key `n` is the time, plus 100 for each env before."""
    n = time if num_envs is None else time + 100 * np.arange(num_envs)
    return {
        "n": np.int64(n),
        "obs": observation(n, is_large),
        "next_obs": observation(n + 1, is_large),
        "reward": np.float32(n),
        "terminated": np.full(np.shape(n), time % EPISODE_LENGTH == EPISODE_LENGTH - 1),
    }


class Newest(ud.Sampler):
    """A sampler of a user's, which a save does not hold."""

    def draw(self, ids, count, rng):
        return rng.choice(ids[-5:], count)


def prioritized():
    return ud.PrioritizedSampler(alpha=0.7, beta=0.5)


# For each buffer: its options, and whether its observations are large.
BUFFERS = {
    "uniform": ({}, False),
    "prioritized": ({"sampler": prioritized()}, False),
    "without_replacement": ({"sampler": ud.WithoutReplacementSampler()}, False),
    "slices": ({"sampler": ud.SliceSampler(3, cross_episodes=True)}, False),
    "prioritized_slices": ({"sampler": ud.SliceSampler(3, base=prioritized())}, False),
    "episodes": ({"sampler": ud.EpisodeSampler()}, False),
    "own_sampler": ({"sampler": Newest()}, False),
    "n_step": ({"n_step": 3, "gamma": 0.5}, False),
    "envs": ({"num_envs": 2, "sampler": prioritized(), "n_step": 2}, True),
    "frame_stack": ({"frame_stack": 3, "storage": "compressed"}, True),
    "lz4": ({"storage": ud.CompressedStorage.spec(codec="lz4")}, True),
    "mapped": ({}, True),
    "shared": ({"sampler": prioritized()}, False),
}
PICKLED = ("uniform", "prioritized", "without_replacement", "prioritized_slices", "episodes", "frame_stack", "envs")


def filled_buffer(name, scratch):
    options, is_large = BUFFERS[name]
    if name == "shared":
        buffer = ud.SharedReplayBuffer(CAPACITY, space=ui.infer_space(step(0)), seed=0, **options)
    else:
        buffer = ud.ReplayBuffer(CAPACITY, seed=0, path=scratch if name == "mapped" else None, **options)
    for time in range(ADDED_STEPS):
        buffer.add(**step(time, options.get("num_envs"), is_large))
    rows = buffer.sample(8)
    if "weight" in rows:
        buffer.update_priorities(rows["index"], np.arange(8) * 3.0)
    return buffer


def write_buffers(folder):
    """Beside each save lie the rows that the buffer held, and the next sample that it gave."""
    folder.mkdir()
    for name in BUFFERS:
        with tempfile.TemporaryDirectory() as scratch:
            buffer = filled_buffer(name, scratch)
            buffer.save(folder / name)
            if name in PICKLED:
                (folder / f"{name}.pickle").write_bytes(pickle.dumps(buffer))
            np.savez_compressed(folder / f"{name}-rows.npz", **buffer[:])
            np.savez_compressed(folder / f"{name}-sample.npz", **buffer.sample(16))
            del buffer
    ud.ReplayBuffer(CAPACITY, storage={"obs": "image"}, n_step=2).save(folder / "empty")


def write_sb3_buffer(folder):
    import gymnasium as gym

    from uniframe_data.integrations.sb3 import SB3ReplayBuffer

    buffer = SB3ReplayBuffer(CAPACITY, gym.spaces.Box(0, 255, (2,), np.uint8), gym.spaces.Discrete(100), "cpu")
    for time in range(10):
        rows = step(time, 1)
        buffer.add(rows["obs"], rows["next_obs"], rows["n"], rows["reward"], rows["terminated"], [{}])
    (folder / "sb3.pickle").write_bytes(pickle.dumps(buffer))


def transform_input():
    rng = np.random.default_rng(0)
    return {
        "camera": rng.integers(0, 256, (4, 12, 16, 3), np.uint8),
        "state": rng.normal(size=(4, 3)).astype(np.float32),
        "action": rng.normal(size=(4, 2)).astype(np.float32),
    }


def transforms():
    stats = ud.from_arrays(transform_input()).stats(["state", "action"])
    wider = ui.infer_space(transform_input() | {"force": np.zeros((4, 2), np.float32)}, batched=True)
    return {
        "normalize": ui.Normalize(stats, "quantile"),
        "pictures": ui.Chain([ui.Crop(10), ui.Resize(8), ui.ReverseChannels(), ui.ChannelsFirst()]),
        "rescale": ui.Rescale(-1, 1).on("camera"),
        "shift": ui.RandomShift(2, seed=3),
        "crop": ui.RandomCrop(8, seed=4),
        "jitter": ui.ColorJitter(seed=5),
        "dimensions": ui.Chain([ui.Slice([0, 2]).on("state"), ui.Pad(4).on("action"), ui.Cast("float64").on("state")]),
        "keys": ui.Chain([ui.Rename({"state": "joints"}), ui.Concatenate("both").on("joints", "action")]),
        "fill": ui.FillMissing(wider),
        "flatten": ui.Flatten("vector").on("state", "action"),
        "codec": ui.Chain([ui.EncodeImage().on("camera"), ui.DecodeImage((12, 16, 3)).on("camera")]),
    }


def flat(rows):
    """The rows with the masks of FillMissing beside the other keys."""
    masks = {f"is_present.{key}": mask for key, mask in rows.pop("is_present", {}).items()}
    return rows | masks


def write_transforms(folder):
    folder.mkdir()
    for name, transform in transforms().items():
        (folder / f"{name}.json").write_text(json.dumps(transform.to_json()))
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(transform))
        np.savez_compressed(folder / f"{name}.npz", **flat(transform(transform_input())))


LOADERS = {
    "shuffled": {"seed": 1},
    "in_order": {"shuffle": False},
    "blocks": {"shuffle": "blocks", "seed": 2},
    "second_rank": {"seed": 3, "rank": 1, "world_size": 2},
    "slices": {"sampler": ud.SliceSampler(3), "seed": 4},
    "without_replacement": {"sampler": ud.WithoutReplacementSampler(), "seed": 5},
    "prioritized": {"sampler": prioritized(), "seed": 6},
}


def new_loader(name):
    return ud.Loader(ud.from_arrays({"n": np.arange(60)}, [25, 35]), 4, **LOADERS[name])


def write_loader_states(folder):
    """The state after three batches of the second epoch, and the batches that were left of it."""
    folder.mkdir()
    for name in LOADERS:
        loader = new_loader(name)
        list(loader)
        batches = iter(loader)
        for _ in range(3):
            next(batches)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(loader.state_dict()))
        np.save(folder / f"{name}.npy", np.concatenate([rows["n"] for rows in batches]))


if __name__ == "__main__":
    root = Path(sys.argv[1])
    root.mkdir()
    write_storages(root / "storages")
    write_converted(root)
    write_buffers(root / "buffers")
    write_sb3_buffer(root / "buffers")
    write_transforms(root / "transforms")
    write_loader_states(root / "loaders")

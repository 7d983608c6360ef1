"""Small datasets in other people's formats, written by their own libraries where those install.

Each writer takes a folder and returns the path to open, the rows that it holds, and the file that only the last of its
episodes needs, if there is one.
"""

import itertools
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import (
    FIXTURES,
    decode_image,
    decode_in_order,
    encode_image,
    numbered_frames,
    objects,
    take,
    tree_map,
    write_video,
)

LENGTHS = [5, 3, 6]
TOTAL, STARTS = sum(LENGTHS), np.cumsum([0, *LENGTHS])
EPISODES = [slice(start, stop) for start, stop in itertools.pairwise(STARTS)]
NUMBERS = [1, 2, 10]  # So that alphabetical order would be wrong.
TASKS = objects(["pick ✓"] * 8 + ["place"] * 6)
IS_LAST = np.isin(np.arange(TOTAL), STARTS - 1)
# With one more row after each episode: the places of the steps, and those of what follows each.
NOW = np.arange(TOTAL) + np.repeat(np.arange(3), LENGTHS)
LONGER = [slice(span.start + number, span.stop + number + 1) for number, span in enumerate(EPISODES)]


def floats(width, count=TOTAL, dtype=np.float32):
    return np.random.default_rng(width).normal(size=(count, width)).astype(dtype)


def jpegs(frames):
    files = [encode_image(frame, "JPEG") for frame in frames]
    return objects(np.frombuffer(data, np.uint8) for data in files), np.stack(list(map(decode_image, files)))


def put(group, tree, **options):
    for key, value in tree.items():
        if isinstance(value, dict):
            put(group.require_group(key), value, **options)
        else:
            group.create_dataset(
                key, data=value, dtype=h5py.vlen_dtype(np.uint8) if value.dtype == object else None, **options
            )


def aloha(folder):
    """The second episode is raw, and the others are padded JPEG as OpenCV writes it from RGB."""
    frames = numbered_frames(TOTAL)
    files, decoded = jpegs(frames[..., ::-1])
    rows = {"action": floats(14), "observations": {"qpos": floats(13), "images": {"top": decoded[..., ::-1].copy()}}}
    rows["observations"]["images"]["top"][EPISODES[1]] = frames[EPISODES[1]]
    for number, span in zip(NUMBERS, EPISODES, strict=True):
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            episode, sizes = take(rows, span), list(map(len, files[span]))
            if number != 2:
                episode["observations"]["images"]["top"] = np.stack(
                    [np.pad(f, (0, max(sizes) - len(f))) for f in files[span]]
                )
                file["compress_len"] = np.array([sizes] * 5, np.float32)
            put(file, episode)
    return folder, rows, folder / "episode_10.hdf5"


def rollouts(folder):
    files, decoded = jpegs(numbered_frames(TOTAL))
    rows = {"actions": floats(7), "proprio": floats(9), "wrist_images": numbered_frames(TOTAL, 50)}
    for number, span in zip(NUMBERS, EPISODES, strict=True):
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            put(file, take(rows | {"primary_images_jpeg": files}, span))
            file.attrs.update(success=number != 2, task_description=TASKS[span.start])
    return folder, rows | {"primary_images_jpeg": decoded, "task": TASKS}, folder / "episode_10.hdf5"


def libero(folder):
    rows = {"actions": floats(7), "obs": {"ee_pos": floats(3)}}
    for name, spans in (("a/pick.hdf5", EPISODES[:2]), ("b/deep/place.HDF5", EPISODES[2:])):
        (folder / name).parent.mkdir(parents=True)
        with h5py.File(folder / name, "w") as file:
            for number, span in enumerate(spans):
                put(file.create_group(f"data/demo_{number}"), take(rows, span))
            file["data"].attrs["problem_info"] = json.dumps({"language_instruction": TASKS[spans[0].start]})
    return folder, rows | {"task": TASKS}, folder / "b/deep/place.HDF5"


def roboset(folder):
    count = TOTAL + 3
    rows = {"observations": floats(4, count, np.float16), "actions": floats(2, count), "rewards": np.arange(count) / 2}
    rows |= {"done": np.arange(count) == count - 1, "env_infos": {"obs_dict": {"rgb:left_cam:2d": floats(3, count)}}}
    rows["actions"][[span.stop - 1 for span in LONGER]] = np.nan
    for name, spans in (("a.h5", LONGER[:2]), ("b.h5", LONGER[2:])):
        with h5py.File(folder / name, "w") as file:
            for number, span in enumerate(spans):
                put(file.create_group(f"Trial{number}"), take(rows, span), compression="gzip")
    return folder, take(rows, NOW), folder / "b.h5"


def maniskill(folder):
    rows, obs = {"actions": floats(8), "terminated": IS_LAST, "rewards": floats(1)[:, 0]}, floats(5, TOTAL + 3)
    with h5py.File(folder / "t.h5", "w") as file:
        for number, span, longer in zip(NUMBERS, EPISODES, LONGER, strict=True):
            put(file.create_group(f"traj_{number}"), take(rows, span) | {"obs": {"agent": obs[longer]}})
    episodes = [{"episode_id": number, "episode_seed": 7 * number} for number in NUMBERS]
    (folder / "t.json").write_text(json.dumps({"env_info": {"env_id": "Pick"}, "episodes": episodes}))
    return folder, rows | {"obs": {"agent": obs[NOW]}}, None


def flat_rows():
    steps = np.arange(TOTAL)
    return {
        "observations": floats(4),
        "actions": floats(2),
        "rewards": floats(1),
        "terminals": steps == 4,
        "timeouts": steps == 7,
    }


def d4rl(folder):
    with h5py.File(folder / "flat.hdf5", "w") as file:
        put(file, flat_rows() | {"metadata": {"weights": np.eye(2)}})
    return folder / "flat.hdf5", flat_rows(), None


def minari(data_format):
    def write(folder):
        spaces = pytest.importorskip("gymnasium.spaces")
        pytest.importorskip("minari")
        from minari.data_collector import EpisodeBuffer
        from minari.dataset.minari_storage import MinariStorage

        pair = spaces.Tuple([spaces.Discrete(99), spaces.Box(-9, 9, (2, 3))])
        space = spaces.Dict({"camera": spaces.Box(0, 255, (48, 96, 3), np.uint8), "pair": pair})
        count = TOTAL + 3
        obs = {"camera": numbered_frames(count), "pair": (np.arange(count), floats(6, count).reshape(-1, 2, 3))}
        rows = {
            "actions": floats(2),
            "rewards": np.arange(TOTAL) / 2,
            "terminations": IS_LAST,
            "truncations": IS_LAST & False,
        }
        storage = MinariStorage.new(folder / "data", space, spaces.Box(-9, 9, (2,)), data_format=data_format)
        storage.update_episodes(
            EpisodeBuffer(observations=take(obs, longer), infos={"grip": floats(4, count)[longer]}, **take(rows, span))
            for span, longer in zip(EPISODES, LONGER, strict=True)
        )
        stored = [episode["observations"] for episode in storage.get_episodes(range(3))]
        rows["observations"] = take(tree_map(lambda *parts: np.concatenate(parts), *stored), NOW)
        last = None if data_format == "hdf5" else next((folder / "data/2").glob("part*"))
        return folder, rows | {"infos": {"grip": floats(4, count)[NOW]}}, last

    return write


def zarr_store(version, zipped=False, **layout):
    def write(folder):
        zarr = pytest.importorskip("zarr")
        rows, path = (
            {
                "action": floats(2),
                "img": numbered_frames(TOTAL),
                "robot": {"state": floats(5, dtype=">f8" if version == 2 else "f8")},
            },
            folder / "a.zarr",
        )
        root = zarr.open_group(path, mode="w", zarr_format=version)
        root.create_array("data/action", data=rows["action"], chunks=(20, 2))
        root.create_array("data/robot/state", data=rows["robot"]["state"], chunks=(3, 2))
        root.create_array("data/img", data=rows["img"], chunks=(2, 48, 96, 3), **layout)
        root.create_array("meta/episode_ends", data=STARTS[1:])
        rows["robot"]["state"] = rows["robot"]["state"].astype(float)
        if zipped:
            return (
                Path(shutil.move(shutil.make_archive(folder / "a.zarr", "zip", path), folder / "b.zarr.zip")),
                rows,
                None,
            )
        return path, rows, None

    return write


def tensordict_rows():
    outcome = {
        "observation": floats(3) + 1,
        "reward": floats(1),
        "done": IS_LAST[:, None],
        "terminated": IS_LAST[:, None],
    }
    return {"observation": floats(3), "action": np.arange(TOTAL), "a/b": floats(2, dtype=np.float16), "next": outcome}


def tensordict(folder):
    torch, library = pytest.importorskip("torch"), pytest.importorskip("tensordict")
    content = library.TensorDict(tree_map(torch.tensor, tensordict_rows()), [TOTAL])
    content["task"] = library.NonTensorStack(*TASKS)
    content.memmap(folder / "td")
    return folder / "td", tensordict_rows() | {"task": TASKS}, None


def npz(folder):
    rows, obs = {"action": floats(2), "image": numbered_frames(TOTAL)}, floats(3, TOTAL + 3)
    for number, span, longer in zip(NUMBERS, EPISODES, LONGER, strict=True):
        save = np.savez if number == 1 else np.savez_compressed
        save(folder / f"ep{number}.npz", obs=obs[longer], task=TASKS[span.start], seed=number, **take(rows, span))
    return folder, rows | {"obs": obs[NOW], "task": TASKS}, folder / "ep10.npz"


def images(folder):
    rows = {
        "wrist": numbered_frames(TOTAL),
        "depth": np.arange(TOTAL * 80, dtype=np.uint16).reshape(TOTAL, 8, 10, 1) * 50,
    }
    for number, span in zip(NUMBERS, EPISODES, strict=True):
        for key, values in take(rows, span).items():
            (folder / f"episode_{number}" / key).mkdir(parents=True)
            for step, pixels in enumerate(values, 8):
                (folder / f"episode_{number}/{key}/{step}.png").write_bytes(encode_image(pixels.squeeze()))
    return folder, rows, folder / "episode_10/wrist/13.png"


def videos(folder):
    rows = {}
    for key, first in (("top", 0), ("cam_1", 100)):
        paths = [folder / f"episode_{number}_{key}.mp4" for number in NUMBERS]
        for path, span in zip(paths, EPISODES, strict=True):
            write_video(path, numbered_frames(TOTAL, first)[span])
        rows[key] = np.concatenate(list(map(decode_in_order, paths)))
    return folder, rows, paths[-1]


def rlds_rows():
    pixels = numbered_frames(TOTAL)
    observation = {
        "image": pixels,
        "grey": pixels[..., :1],
        "state": floats(6).reshape(-1, 2, 3),
        "packed": floats(4, dtype=float),
    }
    observation |= {"depth": floats(20).reshape(-1, 4, 5, 1), "range": pixels[..., :1].astype(np.uint16) * 257}
    observation["points"] = objects(floats(3)[:row] for row in range(TOTAL))
    flags = {"is_last": IS_LAST, "is_terminal": np.arange(TOTAL) == 4, "reward": floats(1)[:, 0]}
    return {
        "observation": observation,
        "action": np.arange(TOTAL) ** 9 * (-1) ** np.arange(TOTAL),
        "language_instruction": TASKS,
        **flags,
    }


def rlds(folder):
    """TensorFlow Datasets wrote these files: see scripts/write_rlds_fixture.py."""
    shutil.unpack_archive(FIXTURES / "rlds.zip", folder)
    return folder, rlds_rows() | {"task": TASKS}, next(folder.rglob("*-val.tfrecord*"))


FORMATS = {
    "aloha": aloha,
    "rollouts": rollouts,
    "robomimic-tree": libero,
    "roboset": roboset,
    "maniskill": maniskill,
    "d4rl": d4rl,
    "minari-hdf5": minari("hdf5"),
    "minari-arrow": minari("arrow"),
    "minari-parquet": minari("parquet"),
    "zarr-2": zarr_store(2, order="F"),
    "zarr-2-zip": zarr_store(2, zipped=True),
    "zarr-3": zarr_store(3),
    "zarr-3-shards": zarr_store(3, shards=(8, 48, 96, 3)),
    "tensordict": tensordict,
    "npz": npz,
    "images": images,
    "video": videos,
    "rlds": rlds,
}

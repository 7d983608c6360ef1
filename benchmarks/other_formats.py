"""The same steps in each format, with the loop over its own library that people write to read a window of them."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from footage import footage
from PIL import Image

EPISODES, STEPS, SIDE = 40, 250, 96
Window = Callable[[int, slice, slice], tuple[Any, Any]]  # From an episode, the history and the chunk, to their rows.


def columns(has_camera: bool, extra: int = 0) -> list[tuple[np.ndarray, np.ndarray]]:
    """The observations and the actions of each episode."""
    rng, count = np.random.default_rng(0), EPISODES * (STEPS + extra)
    obs = footage("arm", SIDE, SIDE, count) if has_camera else rng.random((count, 14), np.float32)
    return [(np.array(part), rng.random((STEPS, 7), np.float32)) for part in np.split(obs, EPISODES)]


def jpeg(frame: np.ndarray) -> np.ndarray:
    Image.fromarray(frame).save(output := io.BytesIO(), "JPEG", quality=90)
    return np.frombuffer(output.getvalue(), np.uint8)


def decoded(rows: np.ndarray) -> np.ndarray:
    is_encoded = rows.dtype == object or (rows.dtype == np.uint8 and rows.ndim == 2)
    return np.stack([Image.open(io.BytesIO(data)) for data in rows]) if is_encoded else rows


class Hdf5:
    """`group` and `file` have a place for the episode's number."""

    library = "h5py"

    def __init__(self, file: str, group: str, obs: str, action: str, extra: int = 0, **layout: Any) -> None:
        self.file, self.group, self.obs, self.action, self.extra, self.layout = file, group, obs, action, extra, layout

    def write(self, root: Path, has_camera: bool) -> None:
        for number, (obs, actions) in enumerate(columns(has_camera, self.extra)):
            with h5py.File(root / self.file.format(number), "a") as file:
                group, layout = file.require_group(self.group.format(number)), dict(self.layout)
                if has_camera and not layout:
                    files = list(map(jpeg, obs))
                    obs = np.stack([np.pad(data, (0, max(map(len, files)) - len(data))) for data in files])
                elif has_camera:
                    layout["chunks"] = (1, *obs.shape[1:])
                group.create_dataset(self.obs, data=obs, **layout)
                group.create_dataset(self.action, data=actions, **self.layout)

    def reader(self, root: Path) -> Window:
        groups = [h5py.File(root / self.file.format(n))[self.group.format(n)] for n in range(EPISODES)]
        pairs = [(group[self.obs], group[self.action]) for group in groups]
        return lambda episode, history, chunk: (decoded(pairs[episode][0][history]), pairs[episode][1][chunk])


def shifted(span: slice, episode: int) -> slice:
    return slice(span.start + episode * STEPS, span.stop + episode * STEPS)


class D4rl:
    library, obs, action = "h5py", "observations", "actions"

    def write(self, root: Path, has_camera: bool) -> None:
        with h5py.File(root / "flat.hdf5", "w") as file:
            for key, parts in zip((self.obs, self.action), zip(*columns(has_camera), strict=True), strict=True):
                file[key] = np.concatenate(parts)
            file["timeouts"] = np.arange(EPISODES * STEPS) % STEPS == STEPS - 1

    def arrays(self, root: Path) -> Any:
        return h5py.File(root / "flat.hdf5")

    def reader(self, root: Path) -> Window:
        obs, actions = (self.arrays(root)[key] for key in (self.obs, self.action))
        return lambda episode, history, chunk: (obs[shifted(history, episode)], actions[shifted(chunk, episode)])


class Zarr(D4rl):
    library, obs, action = "zarr", "state", "action"

    def write(self, root: Path, has_camera: bool) -> None:
        import numcodecs
        import zarr

        store, blosc = zarr.open_group(root, mode="w", zarr_format=2), numcodecs.Blosc("zstd", 5, 2)
        for key, parts in zip((self.obs, self.action), zip(*columns(has_camera), strict=True), strict=True):
            chunks = (73 if has_camera else 137, *parts[0].shape[1:])  # As in the real Push-T store.
            store.create_array(f"data/{key}", data=np.concatenate(parts), chunks=chunks, compressors=blosc)
        store.create_array("meta/episode_ends", data=np.arange(1, EPISODES + 1) * STEPS)

    def arrays(self, root: Path) -> Any:
        import zarr

        return zarr.open_group(root, mode="r")["data"]


class Minari:
    library, obs, action = "Minari", "observations", "actions"

    def __init__(self, data_format: str) -> None:
        self._format = data_format

    def write(self, root: Path, has_camera: bool) -> None:
        from gymnasium.spaces import Box
        from minari.data_collector import EpisodeBuffer
        from minari.dataset.minari_storage import MinariStorage

        space = Box(0, 255, (SIDE, SIDE, 3), np.uint8) if has_camera else Box(0, 1, (14,))
        storage, no = (
            MinariStorage.new(root / "data", space, Box(0, 1, (7,)), data_format=self._format),
            np.zeros(STEPS, bool),
        )
        storage.update_episodes(
            EpisodeBuffer(None, None, None, o, a, no * 1.0, no, no, {}) for o, a in columns(has_camera, 1)
        )

    def reader(self, root: Path) -> Window:
        from minari.dataset.minari_storage import MinariStorage

        storage = MinariStorage.read(root / "data")

        def window(episode: int, history: slice, chunk: slice) -> tuple[Any, Any]:
            (whole,) = storage.get_episodes([episode])  # It reads no less than an episode.
            return whole[self.obs][history], whole[self.action][chunk]

        return window


class Npz:
    library, obs, action = "numpy", "obs", "action"

    def write(self, root: Path, has_camera: bool) -> None:
        for number, (obs, actions) in enumerate(columns(has_camera)):
            np.savez(root / f"{number}.npz", obs=obs, action=actions)

    def reader(self, root: Path) -> Window:
        files = [np.load(root / f"{number}.npz") for number in range(EPISODES)]
        return lambda episode, history, chunk: (files[episode]["obs"][history], files[episode]["action"][chunk])


class Pictures:
    library, obs, action = "Pillow", "image", None

    def write(self, root: Path, has_camera: bool) -> None:
        for number, (frames, _) in enumerate(columns(has_camera)):
            (root / str(number)).mkdir()
            for step, frame in enumerate(frames):
                (root / f"{number}/{step}.jpg").write_bytes(jpeg(frame))

    def reader(self, root: Path) -> Window:
        def window(episode: int, history: slice, chunk: slice) -> tuple[Any, Any]:
            return np.stack([Image.open(f"{root}/{episode}/{step}.jpg") for step in range(STEPS)[history]]), np.zeros(1)

        return window

"""Batches for a world model and a policy, from demonstrations and from successful and failed rollouts."""

import argparse
import tempfile
import zlib
from pathlib import Path

import h5py
import numpy as np

import uniframe_data as ud
import uniframe_interface as ui

CHUNK = 16
CAMERAS = ["primary_images*", "wrist_images*"]


def embed(text: str) -> np.ndarray:
    """Stands where a text encoder would: a fixed random vector for each text."""
    return np.random.default_rng(zlib.crc32(text.encode())).normal(size=32).astype(np.float32)


def success_as_reward(episodes: ud.Batch) -> ud.Batch:
    """1 on the last step of a successful episode. A demonstration that does not say counts as one."""
    ends = ud.SliceStackBatch(episodes.with_metadata("success", default=True), {"success": [0, 1]})
    return ends.map(
        lambda rows: {"reward": rows["success"][:, 0] * rows["is_pad"]["success"][:, 1]}, ["success", "is_pad"]
    )


def pipeline(demos: ud.Batch, rollouts: ud.Batch) -> ud.Loader:
    sources = [demos, rollouts.filter_episodes(success=True), rollouts.filter_episodes(success=False)]
    tasks = {source.episodes.metadata(n)["task"] for source in sources for n in range(len(source.episodes))}
    prepare = ui.Chain([ui.Resize(64), ui.Normalize(demos.stats(["proprio", "actions"]), "quantile")])
    offsets = {**dict.fromkeys(CAMERAS, (0, CHUNK)), "proprio": [0, CHUNK], "actions": range(CHUNK)}

    def windows(source: ud.Batch) -> ud.Batch:
        rows = success_as_reward(source).with_returns(0.99).with_lookup("task_embedding", {t: embed(t) for t in tasks})
        return ud.SliceStackBatch(rows.exclude("task", "reward").map(prepare), offsets).map(ui.RandomShift(4))

    return ud.Loader(ud.CombinedBatch(map(windows, sources)), 32, sampler=ud.MixtureSampler([0.5, 0.25, 0.25]))


def make_up_episodes(folder: Path, outcomes: list[bool | None]) -> Path:
    folder.mkdir()
    for number, success in enumerate(outcomes):
        rng = np.random.default_rng(number)
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file["primary_images"], file["wrist_images"] = rng.integers(256, size=(2, 40, 96, 96, 3), dtype=np.uint8)
            file["proprio"], file["actions"] = rng.normal(size=(40, 9)), rng.normal(size=(40, 7))
            file.attrs["task_description"] = ["open the drawer", "stack the cups"][number % 2]
            if success is not None:
                file.attrs["success"] = success
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demos", nargs="?", help="a folder of HDF5 episodes; without the two, random ones are made")
    parser.add_argument("rollouts", nargs="?", help="likewise, with the attribute `success`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        demos = options.demos or make_up_episodes(Path(scratch, "demos"), [None] * 3)
        rollouts = options.rollouts or make_up_episodes(Path(scratch, "rollouts"), [True, False, False, True])
        rows = next(iter(pipeline(ud.open_dataset(demos), ud.open_dataset(rollouts))))
    print("rows from each source:", np.bincount(rows["source"]).tolist())
    for key, values in (rows | {"is_pad": rows["is_pad"]["actions"]}).items():
        print(f"{key:16} {values.dtype!s:8} {values.shape}")


if __name__ == "__main__":
    main()

"""Odd arrays and absurd headers, and the remedies that errors suggest where no other test follows them."""

import io
import zipfile

import h5py
import numpy as np
import pytest
from helpers import decode_in_order, encode_image, numbered_frames, write_video

import uniframe_data as ud

from .test_episode_ends import EPISODES, GRID, IS_LAST, LENGTHS, episodes_of, steps, write_hdf5, write_npz, write_zarr

ACTIONS = np.arange(12, dtype=np.float32).reshape(6, 2)
ENDS = {"actions": ACTIONS, "dones": np.arange(6) % 3 == 2}


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


@pytest.mark.parametrize("write", [write_npz, write_hdf5, write_zarr])
def test_image_mode_keeps_the_alpha_that_a_warning_names(tmp_path, write):
    pixels = np.arange(6 * 64).astype(np.uint8).reshape(6, 4, 4, 4)
    path = write(tmp_path, ENDS | {"x": np.array([encode_image(picture) for picture in pixels])})
    with pytest.warns(ud.DataWarning, match='image_mode="stored"'):
        assert np.array_equal(ud.open_dataset(path)[:]["x"], pixels[..., :3])
    assert np.array_equal(ud.open_dataset(path, image_mode="stored")[:]["x"], pixels)
    with pytest.raises(TypeError, match="image_mode"):
        ud.open_dataset(path, keys="actions", image_mode="stored")


@pytest.mark.parametrize(
    "values", [np.array([b"\xff\xfe"] * 6), np.zeros(6, [(f"field_{n}", "f4") for n in range(900)])], ids=["S", "V"]
)
@pytest.mark.parametrize("write", [write_npz, write_hdf5])
def test_an_odd_array_costs_its_key(tmp_path, write, values):
    with pytest.warns(ud.DataWarning, match="'x' is left out"):
        assert np.array_equal(ud.open_dataset(write(tmp_path, ENDS | {"x": values}))[:]["actions"], ACTIONS)


@pytest.mark.parametrize("shape", [(0, 10**30), (-1, 2), (6, *[1] * 70), (10**12,)])
def test_an_absurd_npy_header(tmp_path, shape):
    path = write_npz(tmp_path, ENDS)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("x.npy", header.getvalue() + bytes(24))
    with pytest.raises(ud.CorruptDataError, match=r"x\.npy cannot"):
        ud.open_dataset(path)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_an_npz_file_that_shrank_more_than_deflate_can(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", method) as archive:
        archive.writestr("actions.npy", npy(ACTIONS))
        archive.writestr("x.npy", npy(np.ones((6, 300_000), np.uint8)))
    assert ud.open_dataset(tmp_path)[5]["x"].sum() == 300_000


def test_odd_metadata_of_an_hdf5_episode(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        demo = file.create_group("data/demo_0")
        demo["actions"] = ACTIONS
        demo.create_dataset("vast", (10**6, 10**6), "f4", chunks=(1, 10))
        demo.attrs.update(link=demo.ref, num_samples=[6], seed=3)
    with pytest.warns(ud.DataWarning, match="'vast' is left out"):
        assert ud.open_dataset(tmp_path).episodes.metadata(0)["seed"] == 3


def test_a_damaged_json_file_beside_maniskill_costs_its_metadata(tmp_path):
    write_hdf5(tmp_path, {"traj_0/actions": ACTIONS})
    (tmp_path / "a.json").write_text('{"episodes": [')
    with pytest.warns(ud.DataWarning, match=r"a\.json is left out"):
        assert np.array_equal(ud.open_dataset(tmp_path)[:]["actions"], ACTIONS)


def test_videos_of_two_sizes_open_with_video_size(tmp_path):
    write_video(tmp_path / "episode_0.mp4", numbered_frames(3))
    write_video(tmp_path / "episode_1.mp4", numbered_frames(2)[:, :32])
    with pytest.raises(ud.CorruptDataError, match="pass video_size="):
        ud.open_dataset(tmp_path)
    frames = ud.open_dataset(tmp_path, video_size=(48, 96))[:]["video"]
    assert frames.shape == (5, 48, 96, 3)
    assert np.array_equal(frames[:3], decode_in_order(tmp_path / "episode_0.mp4"))


def test_several_stores_open_as_a_combined_batch(tmp_path):
    paths = [write_zarr(tmp_path / name, ENDS) for name in "ab"]
    with pytest.raises(ud.UnknownFormatError, match="open each, and use CombinedBatch"):
        ud.open_dataset(tmp_path)
    combined = ud.CombinedBatch([ud.open_dataset(path) for path in paths])
    assert np.array_equal(combined[:]["actions"], np.tile(ACTIONS, (2, 1)))


def test_files_of_two_layouts_open_each_by_itself(tmp_path):
    paths = []
    for name, group in (("a", "data/demo_0"), ("b", "traj_0")):
        (tmp_path / name).mkdir()
        paths.append(write_hdf5(tmp_path / name, {f"{group}/actions": ACTIONS}))
    with pytest.raises(ud.UnknownFormatError, match="open each kind by itself"):
        ud.open_dataset(tmp_path)
    assert all(np.array_equal(ud.open_dataset(path)[:]["actions"], ACTIONS) for path in paths)


def test_a_store_without_marks_opens_with_its_lengths(tmp_path):
    path = write_zarr(tmp_path, steps())
    with pytest.warns(ud.DataWarning, match="episode_lengths="):
        ud.open_dataset(path)
    assert episodes_of(path, episode_lengths=LENGTHS) == EPISODES


def test_a_time_limit_that_the_file_lacks(tmp_path):
    path = write_npz(tmp_path, steps(GRID.ravel()) | {"terminals": GRID.ravel() == 5})
    with pytest.warns(ud.DataWarning, match="max_episode_steps="):
        ud.open_dataset(path)
    assert episodes_of(path, max_episode_steps=6) == GRID.tolist()


def test_a_key_that_some_episodes_lack_opens_for_the_others(tmp_path):
    np.savez(tmp_path / "0.npz", actions=ACTIONS)
    np.savez(tmp_path / "1.npz", actions=ACTIONS, x=ACTIONS + 1)
    with pytest.warns(ud.DataWarning, match="name it in keys="):
        ud.open_dataset(tmp_path)
    with pytest.raises(ud.CorruptDataError, match='missing="skip"'):
        ud.open_dataset(tmp_path, keys="x")
    with pytest.warns(ud.DataWarning, match="skipped"):
        assert np.array_equal(ud.open_dataset(tmp_path, keys="x", missing="skip")[:]["x"], ACTIONS + 1)


def test_flags_on_two_steps_in_a_row(tmp_path):
    flags = np.isin(np.arange(len(IS_LAST)), [2, 3, 7, 8, 13])
    path = write_npz(tmp_path, steps() | {"dones": flags})
    with pytest.warns(ud.DataWarning, match="end_flags='dones' if that is right, and episode_lengths= if not"):
        ud.open_dataset(path)
    assert list(map(len, episodes_of(path, end_flags="dones"))) == [3, 1, 4, 1, 5]
    assert episodes_of(path, episode_lengths=LENGTHS) == EPISODES


def test_numbered_arrays_that_are_agents(tmp_path):
    arrays = {f"{key}_{agent}": values + agent for agent in range(2) for key, values in steps().items()}
    path = write_npz(tmp_path, arrays)
    with pytest.warns(ud.DataWarning, match="leading_axes='steps'"):
        ud.open_dataset(path)
    assert np.array_equal(ud.open_dataset(path, leading_axes="steps")[:]["obs_1"], arrays["obs_1"])

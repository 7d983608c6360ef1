"""Each way to mark episodes, in each container. A step's number is 100 times its episode, plus its time."""

import json
import pickle

import h5py
import numpy as np
import pytest

import uniframe_data as ud

LENGTHS = np.array([3, 5, 2, 4])
EPISODES = [[100 * number + step for step in range(length)] for number, length in enumerate(LENGTHS)]
NUMBERS = np.concatenate(EPISODES)
STOPS = np.cumsum(LENGTHS)
IS_FIRST = NUMBERS % 100 == 0
IS_LAST = np.roll(IS_FIRST, -1)


def write_hdf5(path, arrays):
    with h5py.File(path / "a.h5", "w") as file:
        file.update(arrays)
    return path / "a.h5"


def write_npz(path, arrays):
    np.savez(path / "a.npz", **arrays)
    return path / "a.npz"


def write_zarr(path, arrays):
    """Format 2 with one plain chunk for each array, as its specification has it."""
    root = path / "a.zarr"
    for name, values in arrays.items():
        values = np.asarray(values)
        (root / name).mkdir(parents=True)
        described = {"zarr_format": 2, "shape": values.shape, "chunks": values.shape, "dtype": values.dtype.str}
        described |= {"compressor": None, "filters": None, "fill_value": 0, "order": "C"}
        (root / name / ".zarray").write_text(json.dumps(described))
        (root / name / (".".join("0" * values.ndim) or "0")).write_bytes(values.tobytes())
        for group in (root / name).relative_to(root).parents:
            (root / group / ".zgroup").write_text('{"zarr_format": 2}')
    return root


def write_tensordict(path, arrays, batch_size=()):
    root = path / "td"
    root.mkdir()
    meta = {"shape": batch_size, "_type": "<class 'tensordict._td.TensorDict'>"}
    for name, values in arrays.items():
        values = np.asarray(values)
        values.tofile(root / f"{name}.memmap")
        meta[name] = {"shape": values.shape, "dtype": f"torch.{values.dtype}"}
    (root / "meta.json").write_text(json.dumps(meta))
    return root


@pytest.fixture(params=[write_hdf5, write_npz, write_zarr, write_tensordict], ids=lambda write: write.__name__[6:])
def write(request, tmp_path):
    return lambda arrays: request.param(tmp_path, arrays)


def steps(numbers=NUMBERS):
    numbers = np.asarray(numbers, np.float32)
    return {"obs": numbers[..., None], "actions": numbers[..., None] + 0.5, "rewards": numbers + 0.25}


def episodes_of(path, **options):
    dataset = pickle.loads(pickle.dumps(ud.open_dataset(path, **options)))
    rows = dataset[:]
    assert (rows["actions"] == rows["obs"] + 0.5).all()
    return [part.tolist() for part in np.split(rows["obs"].ravel(), dataset.episodes.starts[1:])]


MARKS = {
    "dones": {"dones": IS_LAST},
    "done as floats": {"done": np.float32(IS_LAST)[:, None]},
    "two flags": {"terminated": NUMBERS == 2, "truncated": IS_LAST & (NUMBERS > 2)},
    "episode_terminals": {"terminals": NUMBERS == 104, "episode_terminals": np.float32(IS_LAST)},
    "is_last": {"is_first": IS_FIRST, "is_last": IS_LAST},
    "start flags": {"episode_starts": IS_FIRST},
    "ids": {"episode_id": 7 - NUMBERS // 100},
    "lengths": {"traj_lengths": LENGTHS},
    "first rows": {"episode_starts": STOPS - LENGTHS},
    "last rows": {"episode_ends": STOPS - 1},
    "stops": {"episode_ends": STOPS},
    "offsets": {"offsets": np.append(0, STOPS)},
    "split points": {"indices": STOPS[:-1]},
    "pairs": {"episode_boundaries": np.stack([STOPS - LENGTHS, STOPS], 1)},
    "a counter beside dones": {"timestep": NUMBERS % 100, "dones": NUMBERS == 2},
}


@pytest.mark.parametrize("marks", MARKS)
def test_usual_marks(write, marks):
    path = write(steps() | MARKS[marks])
    assert episodes_of(path) == EPISODES
    assert episodes_of(path, episodes=[3, 1]) == [EPISODES[3], EPISODES[1]]


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("end_flags", IS_LAST),
        ("start_flags", IS_FIRST),
        ("episode_ids", NUMBERS // 100),
        ("episode_lengths", LENGTHS),
        ("episode_offsets", STOPS),
    ],
)
def test_a_mark_of_another_name_is_pointed_out_and_can_be_named(write, option, values):
    path = write(steps() | {"my_episode_no": values, "dones": NUMBERS[-1] == NUMBERS})
    with pytest.warns(ud.DataWarning, match=f"'my_episode_no' may mark episodes.*{option}="):
        ud.open_dataset(path)
    assert episodes_of(path, **{option: "my_episode_no"}) == EPISODES
    assert episodes_of(path, episode_lengths=LENGTHS.tolist()) == EPISODES
    with pytest.raises(ValueError, match="add up to the 14 steps"):
        ud.open_dataset(path, episode_lengths=[3, 4])


def test_marks_that_disagree(write):
    path = write(steps() | {"is_first": IS_FIRST, "lengths": [7, 7]})
    with pytest.raises(ud.UnknownFormatError, match=r"'is_first' and 'lengths'.*start_flags=.*episode_lengths="):
        ud.open_dataset(path)
    assert episodes_of(path, start_flags="is_first") == EPISODES
    assert list(map(len, episodes_of(path, episode_lengths="lengths"))) == [7, 7]


def test_an_end_flag_inside_the_stated_episodes(write):
    path = write(steps() | {"lengths": LENGTHS, "dones": IS_LAST | (NUMBERS == 101)})
    with pytest.warns(ud.DataWarning, match="'dones' is also set inside"):
        assert episodes_of(path) == EPISODES
    assert list(map(len, episodes_of(path, end_flags="dones"))) == [3, 2, 3, 2, 4]


def test_one_more_observation_in_each_episode(write):
    longer = np.concatenate([[*episode, episode[-1] + 1] for episode in EPISODES], dtype=np.float32)[:, None]
    path = write(steps() | {"obs": longer, "indices": STOPS[:-1], "terminal": np.array([True, False, False, True])})
    assert episodes_of(path) == EPISODES
    dataset = ud.open_dataset(path)
    rows = dataset.transitions()[:]
    assert rows["next_obs"].ravel().tolist() == (NUMBERS + 1).tolist()
    assert NUMBERS[rows["terminated"]].tolist() == [2, 303] and NUMBERS[rows["truncated"]].tolist() == [104, 201]
    assert dataset.episodes.metadata(3)["terminal"] is True


@pytest.mark.parametrize("has_limits", [True, False])
def test_runs_of_terminals(write, has_limits):
    numbers = np.r_[0:6, 100:106]
    path = write(
        steps(numbers) | {"terminals": numbers % 100 > 1} | ({"timeouts": numbers % 100 == 5} if has_limits else {})
    )
    with pytest.warns(ud.DataWarning, match="'terminals' is set on runs.*end_flags="):
        assert episodes_of(path) == [list(range(6)), list(range(100, 106))]
    assert list(map(len, episodes_of(path, end_flags="terminals"))) == [3, 1, 1, 1] * 2


def test_time_limits_that_only_the_next_observations_show(write):
    arrays = steps() | {"next_obs": steps(NUMBERS + 1)["obs"], "terminals": NUMBERS == 2}
    with pytest.warns(ud.DataWarning, match="2 steps.*not the next row's.*cut_at_jumps=True"):
        ud.open_dataset(path := write(arrays))
    assert episodes_of(path, cut_at_jumps=True) == EPISODES


@pytest.mark.parametrize("name", ["{key}_{number}", "episode_{number}_{key}"])
def test_numbered_arrays(write, name):
    arrays = {"num_episodes": np.array(4)}
    for number, episode in zip((0, 1, 2, 10), EPISODES, strict=True):
        stored = steps(episode) | {"obs": steps([*episode, -1])["obs"], "terminated": np.array(number == 1)}
        arrays |= {name.format(key=key, number=number): values for key, values in stored.items()}
    assert episodes_of(path := write(arrays)) == EPISODES
    assert NUMBERS[ud.open_dataset(path).transitions()[:]["terminated"]].tolist() == [104]


GRID = 100 * np.arange(3)[:, None] + np.arange(6)


def test_episodes_on_a_leading_axis(write):
    longer = steps(100 * np.arange(3)[:, None] + np.arange(7))["obs"]
    path = write(steps(GRID) | {"obs": longer, "dones": GRID % 100 == 5})
    assert episodes_of(path) == GRID.tolist()
    assert ud.open_dataset(path).transitions()[:]["next_obs"].ravel().tolist() == (GRID.ravel() + 1).tolist()


@pytest.mark.parametrize("marks", [{"lengths": [6, 2, 4]}, {"valid": np.arange(6) < np.array([[6], [2], [4]])}])
def test_padded_episodes(write, marks):
    assert episodes_of(write(steps(GRID) | marks)) == [list(range(6)), [100, 101], [200, 201, 202, 203]]


@pytest.mark.parametrize("axes", ["steps,envs", "envs,steps"])
def test_envs_side_by_side(write, axes):
    grid = GRID.T.copy() if axes == "steps,envs" else GRID
    path = write(steps(grid) | {"dones": np.isin(grid, [1, 103])})
    with pytest.raises(ud.UnknownFormatError, match=f"episodes and steps, or steps and envs.*leading_axes=.*{axes}"):
        ud.open_dataset(path)
    expected = [[0, 1], [2, 3, 4, 5], [100, 101, 102, 103], [104, 105], list(range(200, 206))]
    assert episodes_of(path, leading_axes=axes) == expected
    assert len(ud.open_dataset(path, leading_axes="steps")) == len(grid)
    if axes == "envs,steps":
        with pytest.warns(ud.DataWarning, match="6 rows.*padding"):
            assert episodes_of(path, leading_axes="episodes,steps") == expected[::2]


@pytest.mark.parametrize("grid", [GRID, GRID.T.copy()], ids=["envs first", "time first"])
def test_next_observations_show_the_axis_of_time(write, grid):
    path = write(steps(grid) | {"next_obs": steps(grid + 1)["obs"], "dones": grid == 102})
    assert episodes_of(path) == [list(range(6)), [100, 101, 102], [103, 104, 105], list(range(200, 206))]


@pytest.mark.parametrize("batch_size", [[3], [3, 6]])
def test_a_tensordict_of_episodes(tmp_path, batch_size):
    assert episodes_of(write_tensordict(tmp_path, steps(GRID) | {"done": GRID % 100 == 5}, batch_size)) == GRID.tolist()


def test_a_tensordict_whose_axis_of_time_does_not_show(tmp_path):
    path = write_tensordict(tmp_path, steps(GRID.T.copy()), [6, 3])
    with pytest.warns(ud.DataWarning, match="leading_axes='steps,envs'"):
        ud.open_dataset(path)
    assert episodes_of(path, leading_axes="steps,envs") == GRID.tolist()


def test_chunked_episodes_on_a_leading_axis(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for key, values in steps(GRID).items():
            file.create_dataset(key, data=values, compression="gzip")
    with pytest.raises(ud.UnknownFormatError, match="leading_axes='episodes,steps'"):
        ud.open_dataset(tmp_path / "a.h5")
    assert episodes_of(tmp_path / "a.h5", leading_axes="episodes,steps") == GRID.tolist()


@pytest.mark.parametrize("save", [write_npz, write_hdf5])
def test_several_files_of_several_episodes(tmp_path, save):
    for name, rows in (("a", slice(3)), ("b", slice(3, None))):
        (tmp_path / name).mkdir()
        save(tmp_path / name, steps(NUMBERS[rows]) | {"dones": IS_LAST[rows]})
    assert episodes_of(tmp_path) == EPISODES


@pytest.mark.parametrize("save", [write_npz, write_hdf5])
def test_a_file_for_each_step(tmp_path, save):
    for row, number in enumerate(NUMBERS):
        path = save(tmp_path, steps(number) | {"image": np.zeros((4, 4, 3), np.uint8), "done": IS_LAST[row]})
        path.rename(path.with_stem(f"step_{row}"))
    assert episodes_of(tmp_path, file_per_step=True) == EPISODES


def test_calvin(tmp_path):
    for row, number in enumerate(NUMBERS, 95):
        np.savez(tmp_path / f"episode_{row:07d}.npz", **steps(number))
    np.save(tmp_path / "ep_start_end_ids.npy", 95 + np.stack([STOPS - LENGTHS, STOPS - 1], 1))
    assert episodes_of(tmp_path) == EPISODES
    (tmp_path / "episode_0000099.npz").unlink()
    with pytest.raises(ud.MissingFileError, match=r"episodes 1 .*0000099"):
        ud.open_dataset(tmp_path)
    with pytest.warns(ud.DataWarning, match="skipped"):
        assert episodes_of(tmp_path, missing="skip") == [EPISODES[0], *EPISODES[2:]]


def test_files_of_steps_are_told_from_files_of_episodes(tmp_path):
    for number in NUMBERS:
        path = tmp_path / f"ep{number // 100}_step{number % 100}.npz"
        np.savez(path, obs=np.full(3, number), action=np.zeros(7), reward=0 if number == 0 else 0.5, done=False)
    dataset = ud.open_dataset(tmp_path)
    assert (
        dataset.episodes.lengths.tolist() == LENGTHS.tolist() and dataset[:]["obs"][:, 0].tolist() == NUMBERS.tolist()
    )
    assert dataset[:2]["reward"].tolist() == [0, 0.5]
    assert len(ud.open_dataset(tmp_path, file_per_step=False).episodes) == len(NUMBERS)


def test_groups_that_hold_several_episodes(tmp_path):
    path = write_hdf5(tmp_path, {f"runs/0/{key}": values for key, values in (steps() | {"done": IS_LAST}).items()})
    with pytest.warns(ud.DataWarning, match="read as one episode, though its arrays mark 4.*end_flags="):
        assert len(episodes_of(path, episode_groups="runs/*")) == 1
    assert episodes_of(path, episode_groups="runs/*", end_flags="done") == EPISODES


def test_options_without_use_are_refused(write):
    path = write(steps() | {"dones": IS_LAST})
    with pytest.raises(TypeError, match="end_flag"):
        ud.open_dataset(path, end_flag="dones")
    with pytest.raises(ValueError, match="leading_axes cannot be 'time'"):
        ud.open_dataset(path, leading_axes="time")


@pytest.mark.parametrize("is_full", [True, False])
def test_a_compact_checkpoint_of_two_envs(tmp_path, is_full):
    """Each env has room for four steps. The first ends an episode at its second."""
    written = 4 if is_full else 3
    streams = [[[0, 1], [100, 101][: written - 2]], [[200, 201, 202, 203][:written]]]
    unwritten = [-1] * (4 - written)
    numbers = np.concatenate([part for stream in streams for part in (*stream, unwritten)])
    longer = np.concatenate([part for stream in streams for part in (*([*e, e[-1] + 1] for e in stream), unwritten)])
    root = write_tensordict(tmp_path, steps(numbers) | {"obs": steps(longer)["obs"], "done": (numbers == 1)[:, None]})
    meta = json.loads((root / "meta.json").read_text())
    for key, value in {"is_full": is_full, "shift": 3, "_storage_shape": [4, 2]}.items():
        meta[key] = {"type": "NonTensorData"}
        (root / key).mkdir()
        (root / key / "meta.json").write_text(json.dumps({"_type": "NonTensorData", "data": value}))
    (root / "meta.json").write_text(json.dumps(meta))
    assert episodes_of(root) == [episode for stream in streams for episode in stream]
    rows = ud.open_dataset(root).transitions()[:]
    assert (rows["next_obs"] == rows["obs"] + 1).all()


def test_files_of_one_episode_stay_whole(tmp_path):
    for number, episode in enumerate(EPISODES):
        held = np.arange(len(episode)) >= len(episode) - 2
        cameras = {f"obs_{camera}": np.zeros((len(episode) + 1, 2)) for camera in range(2)}
        np.savez(tmp_path / f"{number}.npz", **steps(episode), **cameras, done=held, episode_id=number)
    assert episodes_of(tmp_path) == EPISODES


def test_step_types(write):
    assert episodes_of(write(steps() | {"step_type": 1 - IS_FIRST + IS_LAST})) == EPISODES


@pytest.mark.parametrize("name", ["not_done", "masks", "discount"])
def test_a_flag_that_is_zero_at_the_end(write, name):
    path = write(steps() | {name: 0.99 * ~IS_LAST, "dones": NUMBERS[-1] == NUMBERS})
    with pytest.warns(ud.DataWarning, match=f"continue_flags='{name}'"):
        ud.open_dataset(path)
    assert episodes_of(path, continue_flags=name) == EPISODES


@pytest.mark.parametrize(
    ("name", "values", "option"),
    [
        ("episodeStarts", IS_FIRST, "start_flags"),
        ("demo_id", NUMBERS // 100, "episode_ids"),
        ("episode_name", (NUMBERS // 100).astype(str), "episode_ids"),
        ("seq_lens", LENGTHS, "episode_lengths"),
    ],
)
def test_further_names_that_are_pointed_out(tmp_path, name, values, option):
    path = write_npz(tmp_path, steps() | {name: values})
    with pytest.warns(ud.DataWarning, match=f"'{name}' may mark episodes.*{option}="):
        ud.open_dataset(path)
    assert episodes_of(path, **{option: name}) == EPISODES


def test_flags_that_end_more_episodes_than_episode_ends(tmp_path):
    arrays = {f"data/{key}": values for key, values in (steps() | {"done": IS_LAST}).items()}
    path = write_zarr(tmp_path, arrays | {"meta/episode_ends": np.float64(STOPS[1::2, None])})
    with pytest.warns(ud.DataWarning, match="though done mark others.*end_flags="):
        assert list(map(len, episodes_of(path))) == [8, 6]
    assert episodes_of(path, end_flags="done") == EPISODES

"""The stand-in for LeRobot's dataset. scripts/check_lerobot_drop_in.py holds it against LeRobot itself."""

import json
import pickle
import sys
import types

import h5py
import numpy as np
import pytest
from helpers import CAMERA, TASKS, assert_same, frame_numbers, numbered_frames, objects, write_lerobot

import uniframe_data as ud
from uniframe_data.cli import main

torch = pytest.importorskip("torch")
pytest.importorskip("datasets")
from uniframe_data.integrations.lerobot import LeRobotDataset, LeRobotDatasetMetadata  # noqa: E402


def shown(pictures):
    return frame_numbers(pictures.reshape(-1, *pictures.shape[-3:]).permute(0, 2, 3, 1).numpy()).tolist()


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_items_and_meta(tmp_path, version):
    columns = write_lerobot(tmp_path, version)
    offsets = {"action": [0, 1 / 30, 2 / 30], CAMERA: [-1 / 30, 0]}
    dataset = pickle.loads(pickle.dumps(LeRobotDataset("a/b", tmp_path, [2, 0], delta_timestamps=offsets)))
    item = dataset[14]
    assert shown((item.pop(CAMERA) * 255).round().byte()) == [18, 19]
    expected = {key: np.asarray(values[19]) for key, values in columns.items()} | {"task": TASKS[0]}
    masks = {"action_is_pad": np.array([False, False, True]), f"{CAMERA}_is_pad": np.array([False, False])}
    assert_same(item, expected | masks | {"action": columns["action"][[19, 20, 20]]})
    assert (len(dataset), dataset.num_episodes, dataset.episodes, dataset.fps) == (16, 2, [2, 0], 30)
    assert dict(dataset.absolute_to_relative_idx) == {row: at for at, row in enumerate([*range(7), *range(12, 21)])}
    assert [item["index"].item() for item in dataset[6:8]] == [6, 12] == dataset.hf_dataset[6:8]["index"].tolist()

    meta = dataset.meta
    assert (meta.total_episodes, meta.total_frames, meta.camera_keys, meta.info.fps) == (3, 21, [CAMERA], 30)
    assert meta.features["action"] == {"dtype": "float32", "shape": (2,), "names": {"motors": ["left", "right"]}}
    assert meta.features[CAMERA]["names"] == ["height", "width", "channels"]
    assert list(meta.episodes["dataset_to_index"]) == [7, 12, 21] and meta.tasks.loc[TASKS[1]].task_index == 1
    np.testing.assert_allclose(meta.stats["action"]["q99"], np.quantile(columns["action"], 0.99, 0))
    np.testing.assert_allclose(
        meta.stats[CAMERA]["mean"], numbered_frames(21).mean((0, 1, 2))[:, None, None] / 255, 0.02
    )


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stock_data_loader(tmp_path, workers):
    write_lerobot(tmp_path)
    dataset = LeRobotDataset("a/b", tmp_path, return_uint8=True, delta_timestamps={CAMERA: [0]})
    for transform in (None, lambda picture: picture.flip(-1).flip(-1)):
        dataset.set_image_transforms(transform)
        (batch,) = torch.utils.data.DataLoader(dataset, 21, shuffle=True, num_workers=workers)
        assert batch[CAMERA].shape == (21, 3, 48, 96) and shown(batch[CAMERA]) == batch["index"].tolist()
        assert batch["task"] == [TASKS[episode % 2] for episode in batch["episode_index"]]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_workers_memory_is_used_again_only_when_its_batch_is_gone(tmp_path, context):
    write_lerobot(tmp_path, lengths=(100, 140))
    loader = torch.utils.data.DataLoader(
        LeRobotDataset("a/b", tmp_path),
        24,
        True,
        num_workers=1,
        persistent_workers=True,
        multiprocessing_context=context,
    )
    kept = []
    for number, batch in enumerate(batch for _ in range(3) for batch in loader):
        assert type(batch) is dict and not batch[CAMERA].is_shared()
        assert shown((batch[CAMERA] * 255).round().byte()) == batch["index"].tolist()
        kept += [(batch[CAMERA][5:7], batch["index"][5:7])] if number % 4 == 0 else []
    for pictures, numbers in kept:
        assert shown((pictures * 255).round().byte()) == numbers.tolist()


def test_stored_statistics_are_used_and_damaged_ones_measured(tmp_path):
    actions = write_lerobot(tmp_path, camera=False)["action"].astype(float)
    lines = []
    for part in np.split(actions + 1000, [7, 12]):
        figures = {name: getattr(part, name)(0).tolist() for name in ("min", "max", "mean", "std")}
        lines.append(json.dumps({"stats": {"action": figures | {"count": [len(part)]}}}))
    (tmp_path / "meta/episodes_stats.jsonl").write_text("\n".join(lines))
    stats = LeRobotDatasetMetadata("a/b", tmp_path).stats["action"]
    np.testing.assert_allclose([stats["mean"], stats["std"]], [actions.mean(0) + 1000, actions.std(0)])
    (tmp_path / "meta/episodes_stats.jsonl").write_text('{"stats": 3}')
    with pytest.warns(ud.DataWarning, match=r"episodes_stats\.jsonl.*measured"):
        np.testing.assert_allclose(LeRobotDatasetMetadata("a/b", tmp_path).stats["action"]["mean"], actions.mean(0))


@pytest.mark.filterwarnings("ignore::uniframe_data.DataWarning")
def test_only_the_chosen_episodes_need_their_files(tmp_path):
    write_lerobot(tmp_path)
    next(tmp_path.rglob("episode_000001.mp4")).unlink()
    dataset = LeRobotDataset("a/b", tmp_path, episodes=[2], return_uint8=True)
    first = dataset[dataset.absolute_to_relative_idx[dataset.meta.episodes[2]["dataset_from_index"]]]
    assert (first["episode_index"], first["index"], shown(first[CAMERA])) == (2, 12, [12])
    for episodes in (None, [1, 2]):
        with pytest.raises(ud.MissingFileError, match="episode_000001"):
            LeRobotDataset("a/b", tmp_path, episodes)


def test_robomimic_gets_lerobots_names(tmp_path):
    rng = np.random.default_rng(0)
    demo = {"actions": rng.normal(size=(5, 2)), "obs/eef": rng.normal(size=(5, 3)), "obs/grip": rng.normal(size=(5, 1))}
    demo |= {"obs/front_image": numbered_frames(5), "next_obs/front_image": numbered_frames(5), "rewards": np.ones(5)}
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        for name, values in demo.items():
            file[f"data/demo_0/{name}"] = file[f"data/demo_1/{name}"] = values
    with pytest.warns(ud.DataWarning, match=r"no frame rate.*joins \['obs/eef', 'obs/grip'\]"):
        dataset = LeRobotDataset(str(tmp_path / "demo.hdf5"))
    expected = {
        "action": demo["actions"][2].astype("f4"),
        "observation.state": np.hstack([demo["obs/eef"][2], demo["obs/grip"][2]]).astype("f4"),
        "observation.images.front_image": numbered_frames(5)[2].transpose(2, 0, 1) / np.float32(255),
        "next.reward": np.float32(1),
        "timestamp": np.float32(2 / 30),
        "task": "",
    }
    counters = {"frame_index": 2, "episode_index": 1, "index": 7, "task_index": 0}
    assert_same(dataset[7], expected | {key: np.int64(value) for key, value in counters.items()})
    chosen = LeRobotDataset(
        "a/b", tmp_path / "demo.hdf5", fps=20, key_map={"observation.state": ["obs/grip", "obs/eef"]}
    )
    state = np.hstack([demo["obs/grip"], demo["obs/eef"]])
    assert_same(chosen[2]["observation.state"], state[2].astype("f4"))
    np.testing.assert_allclose(chosen.meta.stats["observation.state"]["mean"], state.mean(0))


def test_a_view_with_tasks_that_change_within_an_episode():
    rows = {"state": np.ones((4, 2)), "action": np.ones((4, 2)), "task": objects("baab"), "timestamp": np.arange(4.0)}
    dataset = LeRobotDataset("a/b", ud.from_arrays(rows, [3, 1]), fps=10)
    assert [(item["task"], item["task_index"]) for item in dataset[:]] == [("b", 0), ("a", 1), ("a", 1), ("b", 0)]
    assert list(dataset.meta.episodes["tasks"]) == [["b", "a"], ["b"]] and dataset[3]["source.timestamp"] == 3
    assert dataset.meta.filter_episodes(lambda episode: episode["length"] == 1) == [1]


@pytest.mark.filterwarnings("ignore::uniframe_data.DataWarning")
@pytest.mark.parametrize(
    ("path", "action", "state"),
    [
        ("rlds/bridge_debug", "action", "observation/state"),
        ("robomimic_hdf5/robosuite_lift", "actions", "states"),
        ("minari/d4rl_door_human_v2", "actions", "observations"),
        ("lerobot/gr00t_gr1_pick_place_v20", "action", "observation.state"),
        ("lerobot/reachy2_apple_v30_no_video", "action", "observation.state"),
    ],
)
def test_real_datasets(real_data, path, action, state):
    source = ud.open_dataset(real_data / path)
    dataset = LeRobotDataset("a/b", real_data / path)
    item = dataset[-1]
    for name, key in (("action", action), ("observation.state", state)):
        (values,) = source.select(key).space.split(source.select(key)[-1]).values()
        assert_same(item[name], values.astype("f4"))
        assert dataset.meta.stats[name]["q01"].shape == values.shape == dataset.features[name]["shape"]
    assert (
        item.keys() == {*dataset.features, "task"}
        and dataset.meta.tasks.iloc[item["task_index"].item()].name == item["task"]
    )
    assert item["index"] == len(source) - 1 == dataset.meta.episodes[-1]["dataset_to_index"] - 1


def test_wrong_arguments(tmp_path, monkeypatch):
    write_lerobot(tmp_path / "a/b", camera=False)
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    with pytest.raises(ValueError, match="multiples of 1/30"):
        LeRobotDataset("a/b", delta_timestamps={"action": [0.05]})
    with pytest.raises(KeyError, match="names 'actions'"):
        LeRobotDataset("a/b", delta_timestamps={"actions": [0]})
    with pytest.warns(UserWarning, match=r"no episodes \[9\]"), pytest.raises(ValueError, match="leave no episode"):
        LeRobotDataset("a/b", episodes=[9])
    with pytest.raises(ud.MissingFileError, match="elsewhere"):
        LeRobotDataset("a/b", tmp_path / "elsewhere")
    with pytest.raises(IndexError):
        LeRobotDataset("a/b")[21]


def test_the_command_passes_its_arguments_on_and_puts_lerobot_back(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "lerobot", None)
    assert main(["lerobot-train"]) == 1 and "pip install 'lerobot[training]'" in capsys.readouterr().err
    write_lerobot(tmp_path, camera=False)
    seen = []
    factory = types.SimpleNamespace(LeRobotDataset=None, load_dataset_metadata=None)
    trainer = types.SimpleNamespace(
        main=lambda: seen.extend([sys.argv[1:], factory.LeRobotDataset("a/b", tmp_path).fps])
    )
    monkeypatch.setitem(sys.modules, "lerobot.datasets.factory", factory)
    monkeypatch.setitem(sys.modules, "lerobot.scripts.lerobot_train", trainer)
    assert main(["lerobot-train", "--steps", "3", "--uniframe.fps=15", "--policy.type=act"]) == 0
    assert seen == [["--steps", "3", "--policy.type=act"], 15] and factory.LeRobotDataset is None

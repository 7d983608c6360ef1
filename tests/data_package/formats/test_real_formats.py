"""Other people's files, beside what their own libraries read."""

import warnings

import h5py
import numpy as np
import pytest
from helpers import assert_same, decode_image, tree_map

import uniframe_data as ud


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ud.DataWarning)
        return function(*arguments, **options)


def loaded(node):
    return {key: loaded(child) for key, child in node.items()} if isinstance(node, h5py.Group) else node[()]


@pytest.mark.parametrize(
    ("name", "prefix", "obs"),
    [("maniskill/pick_cube_panda", "traj_", "obs"), ("roboset_hdf5/robohive_random_policy", "Trial", "observations")],
)
def test_groups_equal_h5py(real_data, name, prefix, obs):
    dataset = ud.open_dataset(real_data / name)
    with h5py.File(next((real_data / name).glob("*.h5"))) as file:
        assert dataset.episodes.lengths.tolist() == [50] * len(file)
        for number in range(len(file)):
            stored = loaded(file[f"{prefix}{number}"])
            assert_same(dataset.episode(number)[:], tree_map(lambda values: values[:50], stored))
            assert_same(dataset.episode(number).transitions()[:]["next_obs"], stored[obs][1:])


def test_d4rl_equals_h5py(real_data):
    dataset = ud.open_dataset(real_data / "d4rl_flat/push_ball_expert")
    with h5py.File(real_data / "d4rl_flat/push_ball_expert/10k.hdf5") as file:
        assert_same(dataset[:], loaded(file))
        assert_same(dataset.transitions()[:]["next_obs"], file["next_observations"][:])
        assert (dataset.episodes.starts + dataset.episodes.lengths - 1).tolist() == np.flatnonzero(
            file["terminals"]
        ).tolist()


def test_minari_equals_minari(real_data):
    root = real_data / "minari/d4rl_door_human_v2"
    theirs, ours = pytest.importorskip("minari").MinariDataset(root / "D4RL/door/human-v2/data"), ud.open_dataset(root)
    assert len(ours.episodes) == len(theirs) and ours.metadata["dataset_id"] == "D4RL/door/human-v2"
    for number, episode in enumerate(theirs.iterate_episodes()):
        expected = {key: getattr(episode, key) for key in ("actions", "rewards", "terminations", "truncations")}
        expected |= tree_map(lambda values: values[:-1], {"observations": episode.observations, "infos": episode.infos})
        assert_same(ours.episode(number)[:], expected)
        assert_same(ours.episode(number).transitions()[:]["next_obs"], episode.observations[1:])


def test_zarr_equals_zarr(real_data):
    ours = ud.open_dataset(real_data / "zarr/pusht_keypoint")
    theirs = pytest.importorskip("zarr").open_group(next((real_data / "zarr/pusht_keypoint").glob("*.zarr")), mode="r")
    assert np.cumsum(ours.episodes.lengths).tolist() == theirs["meta/episode_ends"][:].tolist()
    rows = np.r_[np.random.default_rng(0).integers(len(ours), size=40), len(ours) - 1]
    assert_same(ours[rows], {key: array.oindex[rows] for key, array in theirs["data"].arrays()})


def test_pictures_equal_pillow(real_data):
    root = real_data / "images/apc_realsense_rgbd"
    expected = {
        key: np.stack([decode_image(p.read_bytes()) for p in sorted(root.glob(f"*.{key}.png"))])
        for key in ("color", "depth")
    }
    assert_same(ud.open_dataset(root)[:], expected | {"depth": expected["depth"][..., None]})


def examples(path):
    """The records, parsed by protobuf itself."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="example", syntax="proto3")
    messages = {"Bytes": [("value", 12)], "Floats": [("value", 2)], "Integers": [("value", 3)]}
    messages |= {
        "Feature": [("b", "Bytes"), ("f", "Floats"), ("i", "Integers")],
        "Entry": [("key", 9), ("value", "Feature")],
    }
    for name, fields in (messages | {"Features": [("entries", "Entry")], "Example": [("all", "Features")]}).items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields, 1):
            message.field.add(
                name=field,
                number=number,
                label=3,
                **({"type": 11, "type_name": kind} if isinstance(kind, str) else {"type": kind}),
            )
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    example, content = message_factory.GetMessageClass(pool.FindMessageTypeByName("Example")), path.read_bytes()
    while content:
        size = int.from_bytes(content[:8], "little")
        entries, content = example.FromString(content[12 : 12 + size]).all[0].entries, content[16 + size :]
        yield {entry.key[0]: list(entry.value[0].ListFields()[0][1][0].value) for entry in entries}


def test_rlds_equals_protobuf(real_data):
    pytest.importorskip("google.protobuf")
    with pytest.warns(ud.DataWarning, match="split 'val' has no files"):
        dataset = ud.open_dataset(real_data / "rlds/bridge_debug")
    records = list(examples(next((real_data / "rlds").rglob("*.tfrecord*"))))
    assert len(dataset.episodes) == len(records) == 25
    for number, record in enumerate(records):
        rows = dataset.episode(number)[:]
        for key, values in (
            rows | {f"observation/{key}": values for key, values in rows.pop("observation").items()}
        ).items():
            stored = record.get(f"steps/{'language_instruction' if key == 'task' else key}")
            if stored is not None:
                stored = (
                    list(map(decode_image if "image" in key else bytes.decode, stored))
                    if isinstance(stored[0], bytes)
                    else stored
                )
                np.testing.assert_array_equal(values.ravel(), np.ravel(stored), key)
        assert dataset.episodes.metadata(number)["file_path"] == record["episode_metadata/file_path"][0].decode()


@pytest.mark.parametrize(
    "name",
    [
        "lerobot/dobot_cr5_grasp_v21",
        "lerobot/gr00t_gr1_pick_place_v20",
        "minari/d4rl_door_human_v2",
        "zarr/pusht_keypoint",
        "rlds/bridge_debug",
        "d4rl_flat/push_ball_expert",
    ],
)
def test_statistics_equal_numpys(real_data, name):
    dataset = quietly(ud.open_dataset, real_data / name)
    keys = [key for key in dataset.keys() if len(dataset.space[key].shape) < 3 and dataset.space[key].dtype != object]
    for key, figures in dataset.stats(keys).items():
        values = dataset.select(key)[:]
        while isinstance(values, dict):
            (values,) = values.values()
        values = values.astype(float)
        for figure in ("mean", "std", "min", "max"):
            np.testing.assert_allclose(figures[figure], getattr(values, figure)(0), 1e-6, 1e-12, err_msg=key)
        np.testing.assert_allclose(figures["q99"], np.quantile(values, 0.99, 0), 1e-6, err_msg=key)

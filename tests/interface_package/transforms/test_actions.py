"""Rotations and relative actions, against SciPy."""

import itertools
import json

import numpy as np
import pytest
from helpers import assert_same, edit_json, host, write_lerobot

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.batches.nodes import _stats

Rotation = pytest.importorskip("scipy.spatial.transform").Rotation
pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.filterwarnings("ignore:Gimbal lock")]
RNG = np.random.default_rng(0)
AXES = ["".join(axes) for axes in itertools.product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]
EULER = [f"euler_{axes}" for axes in AXES + [axes.upper() for axes in AXES]]
FORMS = ["quat_xyzw", "quat_wxyz", "rotvec", "rot6d", "matrix", "euler_xyz", "euler_ZYZ"]


def written(rotation, form):
    if form.startswith("quat"):
        return np.roll(rotation.as_quat(), form == "quat_wxyz", -1)
    if form in ("matrix", "rot6d"):
        return rotation.as_matrix().reshape(-1, 9)[:, : 9 if form == "matrix" else 6]
    return rotation.as_rotvec() if form == "rotvec" else rotation.as_euler(form[6:])


def read(numbers, form):
    numbers = np.array(numbers, float)
    if form.startswith("quat"):
        return Rotation.from_quat(np.roll(numbers, -(form == "quat_wxyz"), -1))
    if form == "rot6d":
        numbers = np.hstack([numbers, np.cross(numbers[:, :3], numbers[:, 3:])])
    if form in ("matrix", "rot6d"):
        return Rotation.from_matrix(numbers.reshape(-1, 3, 3))
    return Rotation.from_rotvec(numbers) if form == "rotvec" else Rotation.from_euler(form[6:], numbers)


def awkward(axes="xyz"):
    """Near no turn, near half a turn, and in and near both gimbal locks."""
    directions = RNG.normal(size=(6, 3))
    directions = np.vstack([np.eye(3), directions / np.linalg.norm(directions, axis=1, keepdims=True)])
    angles = [0, 1e-12, 1e-5, 2e-4, np.pi - 1e-3, np.pi - 1e-9, np.pi]
    locks = (0, np.pi) if axes[0] == axes[2] else (-np.pi / 2, np.pi / 2)
    locked = [[0.4, lock + off, -1.1] for lock in locks for off in (0, 1e-9, -1e-5)]
    turns = [Rotation.from_rotvec(angle * directions) for angle in angles]
    return Rotation.concatenate([*turns, Rotation.from_euler(axes, locked)])


def convert(numbers, source, target, backend="numpy"):
    return host(ui.ConvertRotation(source, target)({"r": ui.get_backend(backend).convert(numbers)})["r"])


def assert_same_rotations(got, expected, tolerance):
    assert (got.inv() * expected).magnitude().max() < tolerance


@pytest.mark.parametrize("source", FORMS)
def test_every_pair_of_forms_gives_scipys_numbers(source, backend):
    numbers = written(Rotation.random(40, random_state=1), source)
    for target in FORMS:
        np.testing.assert_allclose(
            convert(numbers, source, target, backend), written(read(numbers, source), target), 0, 1e-9
        )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 2e-7), ("float32", 2e-6)])
def test_half_turns_and_gimbal_locks(backend, dtype, tolerance):
    for source, target in itertools.product(FORMS, repeat=2):
        rotations = Rotation.concatenate([awkward("xyz"), awkward("ZYZ")])
        got = convert(written(rotations, source).astype(dtype), source, target, backend)
        assert got.dtype == dtype
        assert_same_rotations(read(got, target), rotations, tolerance)


@pytest.mark.parametrize("form", EULER)
def test_every_order_of_euler_angles(form):
    rotations = Rotation.concatenate([Rotation.random(20, random_state=2), awkward(form[6:])[-6:]])
    angles = written(rotations, form)
    np.testing.assert_allclose(convert(rotations.as_quat(), "quat_xyzw", form), angles, 0, 1e-9)
    np.testing.assert_allclose(convert(angles, form, "quat_xyzw"), read(angles, form).as_quat(), 0, 1e-12)


def test_jax_without_x64_under_jit_and_grad():
    jax = pytest.importorskip("jax")
    rotations = awkward()
    for form in FORMS:
        change = ui.ConvertRotation("rotvec", form)
        got = jax.jit(change)({"r": rotations.as_rotvec().astype(np.float32)})["r"]
        assert_same_rotations(read(got, form), rotations, 5e-6)
    slope = jax.grad(lambda r: ui.ConvertRotation("rotvec", "rot6d")({"r": r})["r"][0, 1])(np.zeros((1, 3), "f4"))
    np.testing.assert_allclose(slope, [[0, 0, -1]])


def test_predictions_that_are_off_give_the_nearest_rotation():
    rotations = Rotation.random(20, random_state=3)
    noisy = 1.7 * rotations.as_matrix() + RNG.normal(0, 0.1, (20, 3, 3))
    left, _, right = np.linalg.svd(noisy)
    np.testing.assert_allclose(
        convert(noisy.reshape(-1, 9), "matrix", "matrix"), (left @ right).reshape(-1, 9), 0, 1e-9
    )
    columns, triangle = np.linalg.qr(noisy[:, :2].swapaxes(1, 2))
    rows = (columns * np.sign(triangle.diagonal(axis1=1, axis2=2))[:, None]).swapaxes(1, 2)
    np.testing.assert_allclose(convert(noisy.reshape(-1, 9)[:, :6], "rot6d", "rot6d"), rows.reshape(-1, 6), 0, 1e-12)


def test_two_arms_in_one_vector_keep_their_places_and_names(backend):
    left, right = (Rotation.random(5, random_state=seed) for seed in (4, 5))
    rest = RNG.normal(size=(5, 3))
    vector = np.hstack([rest[:, :1], left.as_quat(), rest[:, 1:2], right.as_quat(), rest[:, 2:]])
    slices = {
        "left": (0, 5),
        "right": (5, 10),
        "left_turn": (1, 5),
        "right_turn": (6, 10),
        "grip": (10, 11),
        "x": (1, 2),
    }
    space = ui.DictSpace({"a": ui.BoxSpace(shape=11, dtype="float64", names=list("abcdefghijk"), slices=slices)})
    change = ui.ConvertRotation("quat_xyzw", "rot6d", ["left_turn", "right_turn"])
    made = change.apply(ui.get_backend(backend).convert({"a": vector}), space)
    expected = np.hstack([rest[:, :1], written(left, "rot6d"), rest[:, 1:2], written(right, "rot6d"), rest[:, 2:]])
    np.testing.assert_allclose(host(made["a"]), expected, 0, 1e-12)
    leaf = change.output_space(space)["a"]
    assert leaf.slices == {
        "left": (0, 7),
        "right": (7, 14),
        "left_turn": (1, 7),
        "right_turn": (8, 14),
        "grip": (14, 15),
    }
    assert leaf.names[:2] + leaf.names[7:9] == ("a", "rot6d_0_0", "f", "rot6d_1_0")
    back = host(change.inverse(space)(made)["a"])
    assert_same(back[:, [0, 5, 10]], rest)
    assert_same_rotations(read(back[:, 6:10], "quat_xyzw"), right, 1e-12)


@pytest.mark.parametrize(
    ("source", "numbers", "message"),
    [
        ("quat_xyzw", np.zeros((2, 4)), "key 'r' holds a quaternion of length 0"),
        ("rot6d", np.ones((2, 6)), "span no plane"),
        ("matrix", -np.eye(3).reshape(1, 9), "mirrors"),
        ("rotvec", np.zeros((2, 7)), "7 dimensions, but rotvec has 3"),
        ("rotvec", np.zeros((2, 3), int), "not floats"),
        ("quat", np.zeros((2, 4)), "a rotation is one of"),
        ("euler_xxy", np.zeros((2, 3)), "a rotation is one of"),
        ("euler_xYz", np.zeros((2, 3)), "a rotation is one of"),
    ],
)
def test_what_is_no_rotation(source, numbers, message):
    with pytest.raises(ValueError, match=message):
        convert(numbers, source, "rot6d")


def poses(rotations, form):
    return np.hstack([RNG.normal(size=(len(rotations), 3)), written(rotations, form)])


def as_matrices(numbers, form):
    flat = numbers.reshape(-1, numbers.shape[-1])
    matrices = np.tile(np.eye(4), (len(flat), 1, 1))
    matrices[:, :3, :3] = read(flat[:, 3:], form).as_matrix()
    matrices[:, :3, 3] = flat[:, :3]
    return matrices.reshape(*numbers.shape[:-1], 4, 4)


@pytest.mark.parametrize("form", FORMS)
def test_relative_poses_of_two_arms(form, backend):
    count = len(awkward())
    arms = [poses(awkward(), form), poses(Rotation.random(count, random_state=6), form)]
    state = np.hstack([arms[0], RNG.normal(size=(count, 1)), arms[1]])
    size = arms[0].shape[1]
    data = ud.from_arrays({"state": state, "action": np.roll(state, 9, 0)}).to(backend)
    windows = ud.SliceStackBatch(data, {"state": [-1, 0], "action": range(3)})
    spans = [slice(0, size), slice(size + 1, None)]
    relative = ui.RelativeActions("action", "state", spans, form)
    rows = windows.map(relative)[:]
    got, before = host(rows["action"]), host(windows[:]["action"])
    back = host(relative.inverse(windows.space)(rows)["action"])
    for span in spans:
        expected = np.linalg.inv(as_matrices(state[:, None, span], form)) @ as_matrices(before[..., span], form)
        np.testing.assert_allclose(as_matrices(got[..., span], form), expected, 0, 3e-7)
        np.testing.assert_allclose(as_matrices(back[..., span], form), as_matrices(before[..., span], form), 0, 5e-7)
    assert_same(got[..., size], before[..., size])


def test_a_state_that_is_laid_out_otherwise():
    rotations = Rotation.random(4, random_state=7)
    pose = poses(rotations, "rotvec")
    rows = {"action": pose, "state": np.hstack([np.ones((4, 2)), pose[:, :3], written(rotations, "quat_wxyz")])}
    relative = ui.RelativeActions(
        "action", "state", None, "rotvec", state_dimensions=range(2, 9), state_rotation="quat_wxyz"
    )
    np.testing.assert_allclose(relative(rows)["action"], 0, 0, 1e-12)


@pytest.mark.parametrize("horizon", [3, 5])
def test_relative_joints_of_one_chunk_with_or_without_a_space(horizon, backend):
    chunk, state = RNG.normal(size=(horizon, 3)), RNG.normal(size=3)
    expected = chunk - [*state[:2], 0]
    relative = ui.RelativeActions("action", "state", range(2))
    rows = ui.get_backend(backend).convert({"action": chunk, "state": state})
    made = relative(rows)
    assert_same(made["action"], expected)
    for space in (None, ui.infer_space({"action": state, "state": state}), ui.infer_space(rows)):
        np.testing.assert_allclose(host(relative.inverse(space)(made)["action"]), chunk, 0, 1e-15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "3 dimensions of key 'action' do not go with 2"),
        ({"dimensions": [2]}, "key 'state' has no dimension 2"),
        ({"dimensions": [0, 0]}, "none twice"),
        ({"rotation": "rotvec"}, "a pose with rotvec has 6"),
    ],
)
def test_dimensions_that_do_not_fit(arguments, message):
    data = ud.from_arrays({"action": np.zeros((4, 3)), "state": np.zeros((4, 2))})
    with pytest.raises(ValueError, match=message):
        data.map(ui.RelativeActions("action", "state", **arguments))


def test_statistics_of_relative_chunks_are_for_each_step_and_cached(tmp_path, monkeypatch):
    columns = write_lerobot(tmp_path, lengths=(7, 5))

    def view(dimensions=(0,)):
        windows = ud.SliceStackBatch(ud.open_dataset(tmp_path), {"action": range(9)})
        return windows.map(ui.Chain([ui.Resize(8), ui.RelativeActions("action", "observation.state", dimensions)]))

    stats = view().stats("action")
    for step in range(7):
        rows = np.array([row for row in range(12) if row + step < (7 if row < 7 else 12)])
        moved = columns["action"][rows + step] - columns["observation.state"][rows, :2] * np.float32([1, 0])
        np.testing.assert_allclose(stats["action"]["mean"][step], moved.mean(0), 1e-5)
        np.testing.assert_allclose(stats["action"]["q99"][step], np.quantile(moved, 0.99, 0), 1e-5)
    assert np.isfinite(view().map(ui.Normalize(stats, "quantile"))[:]["action"]).all()
    assert not np.allclose(view([1]).stats("action")["action"]["mean"][0], stats["action"]["mean"][0])
    monkeypatch.setattr(_stats, "_of_numbers", None)
    assert_same(view().stats("action")["action"]["mean"], stats["action"]["mean"])


def test_slices_by_the_names_of_modality_json(real_data, tmp_path):
    root = real_data / "lerobot/gr00t_gr1_pick_place_v20"
    named = json.loads((root / "meta/modality.json").read_text())["action"]
    with pytest.warns(ud.DataWarning):
        dataset = ud.open_dataset(root, keys=["action", "observation.state"], episodes=[0])
    ud.convert_dataset(dataset, tmp_path / "copy")
    expected = np.hstack(
        [dataset[:]["action"][:, named[name]["start"] : named[name]["end"]] for name in ("waist", "left_arm")]
    )
    for source in (dataset, ud.open_dataset(tmp_path / "copy")):
        arms = source.map(ui.Slice(["waist", "left_arm"]))
        assert_same(arms[:]["action"], expected)
        assert_same(arms.map(ui.Chain([ui.Pad(32), ui.Slice("left_arm")]))[:]["action"], expected[:, 3:])
    with pytest.raises(ValueError, match=r"no dimension 'tail'.*left_arm"):
        dataset.map(ui.Slice(["tail"]))


def test_a_slice_that_does_not_fit_costs_only_itself(tmp_path):
    write_lerobot(tmp_path, camera=False)
    (tmp_path / "meta/modality.json").write_text("{}")
    entries = {
        "arm": {"start": 1, "end": 3, "original_key": "observation.state"},
        "leg": {"start": 1, "end": 9},
        "odd": 1,
    }
    edit_json(tmp_path / "meta/modality.json", lambda content: content.update(action=entries))
    with pytest.warns(ud.DataWarning, match="'leg', 1:9"):
        space = ud.open_dataset(tmp_path).space
    assert (space["observation.state"].slices, space["action"].slices) == ({"arm": (1, 3)}, None)

"""A saved chain on one live observation, and its inverse on one predicted chunk."""

import json
import pickle

import numpy as np
import pytest
from helpers import assert_same, host, objects, run_python, take, tree_map

import uniframe_data as ud
import uniframe_interface as ui

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
SPACE = ui.DictSpace(
    {
        "cam": ui.BoxSpace(0, 255, (24, 32, 3), "uint8"),
        "depth": ui.BoxSpace(0, 5, (24, 32, 1), kind="depth"),
        "state": ui.BoxSpace(-1, 1, 4, slices={"arm": (0, 3)}),
        "action": ui.BoxSpace(-1, 1, 4, slices={"arm": (0, 3)}),
        "task": ui.TextSpace(),
    }
)
ROWS = tree_map(lambda *values: np.stack(values), *(SPACE.sample(RNG) | {"task": 0} for _ in range(12)))
ROWS["task"] = objects(["pick"] * 12)
POLICY = {
    "wrist": ui.BoxSpace(0, 255, (16, 16, 3), "uint8"),
    "state": ui.BoxSpace(shape=6),
    "action": ui.BoxSpace(shape=(4, 6)),
}


def trained():
    """The windows, the chain as it was saved, and the rows that validation saw."""
    data = ud.from_arrays(ROWS)
    data.space = SPACE
    windows = ud.SliceStackBatch(data, {"action": range(4)})
    relative = ui.RelativeActions("action", "state", ["arm"])
    normalize = ui.Normalize(windows.map(relative).stats(["action", "state"]), "quantile")
    steps = [ui.RandomResizedCrop(20), ui.Resize(16, pad=True), ui.ColorJitter(), relative, normalize]
    chain = ui.Chain(
        [*steps, ui.FillMissing(POLICY, windows=True), ui.Rescale().on("cam", "depth"), ui.ChannelsFirst()]
    )
    windows.map(chain)
    return windows, json.dumps(chain.eval().to_json()), windows.map(chain)[:]


def test_one_observation_gets_what_training_saw(backend):
    _, saved, seen = trained()
    chain = ui.Transform.from_json(json.loads(saved))
    live = {key: ROWS[key] for key in ("cam", "depth", "state", "task")}
    for index in (3, slice(2, 6)):
        got = chain(ui.get_backend(backend).convert(take(live, index)))
        expected = take({key: seen[key] for key in (*live, "wrist", "is_present")}, index)
        for key in ("state", "depth"):  # jax may round the last bit otherwise.
            np.testing.assert_allclose(host(got.pop(key)), expected.pop(key), 0, 2e-7)
        assert_same(got, expected)
    assert_same(chain({"task": "pick", "state": ROWS["state"][3], "battery": 0.5})["state"], seen["state"][3])


@pytest.mark.parametrize("is_told", [False, True])
def test_the_inverse_on_one_chunk(backend, is_told):
    windows, saved, seen = trained()
    undo = ui.Transform.from_json(json.loads(saved)).inverse(windows.space if is_told else None)
    for index in (3, slice(2, 6)):
        got = undo(ui.get_backend(backend).convert({key: seen[key][index] for key in ("action", "state")}))
        np.testing.assert_allclose(host(got["action"]), windows[index]["action"], 0, 1e-6)
    with pytest.raises(ValueError, match=r"needs the keys \['state'\] too"):
        undo({"action": seen["action"][3]})
    with pytest.raises(TypeError, match=r"no inverse for all of \['cam'\]"):
        undo({"cam": seen["cam"][3]})
    with pytest.raises(ValueError, match=r"shape \(4, 6\)"):
        undo({"action": seen["action"][3, :, :5], "state": seen["state"][3]})


def test_a_robot_needs_only_the_interface_package(tmp_path):
    windows, saved, seen = trained()
    (tmp_path / "case").write_bytes(pickle.dumps((saved, take(ROWS, 3), take(seen, 3), windows[3]["action"])))
    code = """
        import json, pickle, sys
        sys.modules.update(dict.fromkeys(["uniframe_data", "torch", "jax", "av", "h5py", "pyarrow"]))
        import numpy as np
        import uniframe_interface as ui
        saved, live, seen, chunk = pickle.load(open(sys.argv[1], "rb"))
        chain = ui.Transform.from_json(json.loads(saved))
        del live["action"]
        inputs = chain(live)
        assert np.array_equal(inputs["cam"], seen["cam"])
        command = chain.inverse()({"action": seen["action"], "state": inputs["state"]})
        assert np.allclose(command["action"], chunk, 0, 1e-6)
    """
    run_python(code, tmp_path / "case")


def test_a_chain_that_was_mapped_over_several_robots_does_not_guess():
    pad = ui.Pad(8)
    for size in (3, 5):
        ud.from_arrays({"action": np.ones((2, size))}).map(pad)
    assert pad({"action": np.ones(5)})["action"].tolist() == [1] * 5 + [0] * 3
    with pytest.raises(ValueError, match="which of the spaces"):
        pad.inverse()({"action": np.ones((4, 8))})


def test_a_chain_with_nothing_to_undo_has_no_inverse():
    chain = ui.Chain([ui.Rescale().on("cam"), ui.Crop(8)])
    with pytest.raises(TypeError, match="no inverse"):
        chain.inverse(SPACE)


def test_an_inverse_passes_gradients():
    torch = pytest.importorskip("torch")
    rows = {"action": torch.ones((2, 3), requires_grad=True), "state": torch.zeros(3)}
    ui.RelativeActions("action", "state", [0]).inverse()(rows)["action"].sum().backward()
    assert rows["action"].grad.tolist() == [[1, 1, 1]] * 2

"""A MixtureSampler on views of a CombinedBatch."""

import numpy as np
import pytest

import uniframe_data as ud
import uniframe_interface as ui

VIEWS = {
    "map": lambda both: both.map(lambda rows: rows | {"twice": 2 * rows["n"]}),
    "indices": lambda both: both.with_indices().map(ui.Cast("float32")),
    "windows": lambda both: ud.SliceStackBatch(both, {"n": range(3)}),
    "whole windows": lambda both: ud.SliceStackBatch(both, {"n": range(3)}, "drop").to("numpy"),
    "subset": lambda both: both.subset(episodes=[3, 0, 2]),
}


def combined():
    return ud.CombinedBatch(
        [ud.from_arrays({"n": np.arange(90)}, [40, 50]), ud.from_arrays({"n": 100 + np.arange(10)}, [4, 6])]
    )


@pytest.mark.parametrize("name", VIEWS)
def test_each_source_has_its_share_of_the_views_rows(name):
    view = VIEWS[name](combined())
    rows = ud.Sampling(view, ud.MixtureSampler([1, 3]), seed=0).sample(40)
    numbers = rows["n"].reshape(40, -1)[:, 0]
    assert np.array_equal(rows["source"], numbers >= 100) and rows["source"].sum() == 30
    all_numbers = view[:]["n"].reshape(len(view), -1)[:, 0].tolist()
    expected = view[[all_numbers.index(number) for number in numbers]]
    np.testing.assert_equal({key: rows[key] for key in expected}, expected)


def test_a_buffer_below_the_views_keeps_its_priorities_and_grows():
    buffer = ud.ReplayBuffer(4, sampler=ud.PrioritizedSampler(1, eps=1e-12))
    buffer.extend(n=np.arange(2))
    both = ud.CombinedBatch([buffer, ud.from_arrays({"n": np.array([100])})])
    sampling = ud.Sampling(both.map(lambda rows: {"n": -rows["n"]}), ud.MixtureSampler([1, 1]), seed=0)
    buffer.extend(n=np.arange(2, 6))
    rows = sampling.sample(80)
    assert set(rows["n"].tolist()) == {-2, -3, -4, -5, -100}
    sampling.update_priorities(rows["index"], (rows["n"] == -3) * 1.0)
    assert set(sampling.sample(80)["n"].tolist()) == {-3, -100}


def test_a_view_that_drops_a_buffers_rows_goes_on_the_sources():
    buffer = ud.ReplayBuffer(4)
    buffer.extend(n=np.arange(2))
    sources = [buffer, ud.from_arrays({"n": np.array([8, 9])})]
    with pytest.raises(TypeError, match="put that view on the sources"):
        ud.Sampling(ud.FrameStackBatch(ud.CombinedBatch(sources), 2, pad="drop"), ud.MixtureSampler([1, 1]))
    both = ud.CombinedBatch(ud.FrameStackBatch(source, 2, pad="drop") for source in sources)
    assert sorted(ud.Sampling(both, ud.MixtureSampler([1, 1])).sample(2)["n"].tolist()) == [[0, 1], [8, 9]]


def test_sources_are_augmented_apart():
    still = ud.from_arrays({"cam": np.random.default_rng(0).integers(0, 256, (1, 16, 16, 3), np.uint8).repeat(16, 0)})
    view = ud.CombinedBatch([still, still]).map(ui.RandomShift())
    (rows,) = ud.Loader(view, 32, sampler=ud.MixtureSampler([1, 1]))
    first, second = (rows["cam"][rows["source"] == source] for source in (0, 1))
    assert (first == second).all((1, 2, 3)).sum() < 4


def test_weights_may_be_set_and_samplers_may_not():
    sampler = ud.MixtureSampler([1, 1])
    sampling = ud.Sampling(combined(), sampler)
    sampler.weights = [0, 1]
    assert sampling.sample(8)["source"].all()
    sampler.samplers[0] = ud.PrioritizedSampler()
    with pytest.raises(ValueError, match="make a new MixtureSampler"):
        sampling.sample(8)

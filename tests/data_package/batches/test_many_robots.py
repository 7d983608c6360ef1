"""Robots with different cameras, joints and rates in one mixture."""

import itertools

import numpy as np
import pytest
from helpers import assert_distribution, assert_same, frame_numbers, host, numbered_frames, objects

import uniframe_data as ud
import uniframe_interface as ui

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SIZES = (90, 40, 10)


@pytest.fixture(scope="module")
def robots(tmp_path_factory):
    """Row i of robot k has actions of 100 * k + i, over 0.2 s at its own rate."""
    views = []
    for number, (size, joints, fps, dtype) in enumerate(
        zip(SIZES, (2, 4, 3), (10, 20, 10), ("f4", "f8", "f4"), strict=True)
    ):
        path = tmp_path_factory.mktemp("robot") / "data"
        rows = {"action": (100 * number + np.arange(size, dtype=dtype))[:, None].repeat(joints, 1)}
        rows |= {"cam": numbered_frames(size)} if number < 2 else {"task": objects(["wave"] * size)}
        with ud.DatasetWriter(path, fps=fps, storage={"cam": "video"} if number < 2 else None) as writer:
            writer.add_episode(rows)
        views.append(ud.SliceStackBatch(ud.open_dataset(path), {"action": np.arange(fps // 5) / fps}, seconds=True))
    return views


def check(rows):
    sources, own_rows = host(rows["source"]), host(rows["source_row"])
    for at, (source, row) in enumerate(zip(sources, own_rows, strict=True)):
        steps, joints = ((2, 2), (4, 4), (2, 3))[source]
        expected = np.zeros((4, 4))
        expected[:steps, :joints] = 100 * source + np.minimum(row + np.arange(steps), SIZES[source] - 1)[:, None]
        assert_same(rows["action"][at], expected)
        assert_same(rows["is_present"]["action"][at], np.outer(np.arange(4) < steps, np.arange(4) < joints))
        assert_same(rows["is_pad"]["action"][at], np.arange(4) >= min(steps, SIZES[source] - row))
        assert rows["task"][at] == ("wave" if source == 2 else "")
    assert_same(rows["is_present"]["cam"], sources < 2)
    assert frame_numbers(host(rows["cam"])[sources < 2]).tolist() == own_rows[sources < 2].tolist()
    assert not host(rows["cam"])[sources == 2].any()


def test_every_row_is_padded_and_says_where_it_is_from(robots, backend):
    mixed = ud.CombinedBatch(robots, pad=True).to(backend)
    check(mixed[:])
    assert mixed.stats("action")["action"]["count"].tolist() == [140, 137, 38, 37]


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": "blocks", "pool_bytes": 1 << 20}, {"processes": True, "workers": 1}]
)
def test_a_mixture_resumes_exactly_on_each_rank(robots, options):
    def loader(rank):
        sampler = ud.MixtureSampler(temperature=2)
        return ud.Loader(ud.CombinedBatch(robots, pad=True), 12, sampler=sampler, rank=rank, world_size=2, **options)

    with loader(0) as first, loader(0) as resumed, loader(1) as other:
        batches = iter(first)
        start = list(itertools.islice(batches, 2))
        resumed.load_state_dict(first.state_dict())
        rest = list(batches)
        assert_same(tuple(resumed), tuple(rest))
        assert next(iter(other))["source_row"].tolist() != start[0]["source_row"].tolist()
    for rows in start + rest:
        check(rows)


@pytest.mark.parametrize("temperature", [1, 3, np.inf])
def test_shares_follow_the_sizes_and_the_temperature(robots, temperature):
    numbers = ud.CombinedBatch(robots, pad=True).select("source_row")
    sampling = ud.Sampling(numbers, ud.MixtureSampler(temperature=temperature), seed=0)
    drawn = np.concatenate([sampling.sample(1)["source"] for _ in range(1000)])
    assert_distribution(drawn, np.array(SIZES) ** (1 / temperature))


def test_what_cannot_be_padded_is_named():
    def combine(first, second):
        return ud.CombinedBatch([ud.from_arrays(first), ud.from_arrays(second)], pad=True)

    with pytest.raises(ValueError, match=r"key 'cam'.*source 1; map Resize"):
        combine({"cam": np.zeros((1, 8, 8, 3), np.uint8)}, {"cam": np.zeros((1, 8, 9, 3), np.uint8)})
    with pytest.raises(ValueError, match=r"key 'a'.*map Cast"):
        combine({"a": np.zeros((1, 2))}, {"a": np.zeros((1, 2), int)})
    with pytest.raises(ValueError, match="an array in one source and a dict"):
        combine({"a": np.zeros(1)}, {"a": {"b": np.zeros(1)}})
    with pytest.raises(ValueError, match="'source' is there already"):
        combine({"source": np.zeros(1)}, {"a": np.zeros(1)})
    with pytest.raises(ValueError, match="either it or weights"):
        ud.MixtureSampler([1, 2], temperature=2)
    with pytest.raises(ValueError, match="above 0"):
        ud.MixtureSampler(temperature=0)


def test_masks_of_an_earlier_filling_stay_true():
    filled = ud.from_arrays({"a": np.ones((1, 2))}).map(ui.FillMissing({"a": ui.BoxSpace(shape=3, dtype="float64")}))
    rows = ud.CombinedBatch([filled, ud.from_arrays({"a": np.ones((1, 4))})], pad=True)[:]
    assert_same(rows["is_present"], {"a": np.array([[True, True, False, False], [True] * 4])})


def test_filling_by_name_is_undone():
    space = ui.DictSpace({"a": ui.BoxSpace(shape=2, names=["z", "x"])})
    fill = ui.FillMissing({"a": ui.BoxSpace(shape=3, names=["x", "y", "z"])})
    assert fill.inverse(space)({"a": np.float32([[1, 2, 3]])})["a"].tolist() == [[3, 1]]

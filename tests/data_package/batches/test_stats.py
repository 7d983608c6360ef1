import json
import os

import numpy as np
import pytest
from helpers import numbered_frames

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.batches.nodes import _stats
from uniframe_data.cli import main


def test_a_small_spread_on_a_large_mean_over_many_chunks(backend):
    values = np.random.default_rng(0).normal(1e6, 1, (400_000, 3))
    found = ud.from_arrays({"x": values}).to(backend).stats()["x"]
    for name in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(found[name], getattr(values, name)(0), 1e-9)
    assert found["count"] == len(values) > found["quantile_rows"]
    for name, share in (("q01", 0.01), ("q99", 0.99)):
        assert np.abs((values < found[name]).mean(0) - share).max() < 0.001


def test_quantiles_of_combined_sources_are_never_averaged():
    parts = [ud.from_arrays({"x": np.full(count, value)}) for count, value in ((900, 10.0), (100, 50.0))]
    found = ud.CombinedBatch(parts).stats()["x"]
    assert (found["q01"], found["q99"], found["mean"], found["std"]) == (10, 50, 14, 12)


def test_nan_is_counted_and_reported():
    values = np.array([[1, np.nan], [np.nan, np.nan], [3, np.nan], [np.inf, np.nan]])
    with pytest.warns(ud.DataWarning, match="6 in 'x'"):
        found = ud.from_arrays({"x": values, "text": np.array(list("abcd"))}).stats()
    assert (
        list(found) == ["x"]
        and found["x"]["nan_count"].tolist() == [1, 4]
        and found["x"]["inf_count"].tolist() == [1, 0]
    )
    np.testing.assert_array_equal(
        [found["x"][name] for name in ("mean", "std", "max")], [[2, np.nan], [1, np.nan], [3, np.nan]]
    )


@pytest.mark.parametrize("pad", ["edge", "zero"])
def test_padding_is_left_out(pad):
    values = np.random.default_rng(0).normal(5, 1, (30, 2))
    windows = ud.SliceStackBatch(ud.from_arrays({"x": values}, [10, 20]), {"x": [0, 4]}, pad)
    found = ud.CombinedBatch([windows.subset(episodes=[1, 0])]).map(lambda rows: rows).stats("x")["x"]
    np.testing.assert_allclose(found["mean"], [values.mean(0), values[np.r_[4:10, 14:30]].mean(0)])
    assert found["count"].tolist() == [30, 22]


@pytest.mark.parametrize("as_float", [False, True])
def test_pictures_are_per_channel(as_float):
    import uniframe_interface as ui

    frames = numbered_frames(20)
    batch = ud.from_arrays({"cam": frames})
    batch = batch.map(ui.Chain([ui.ChannelsFirst(), ui.Cast("float32")])) if as_float else batch
    found, pixels = batch.stats()["cam"], frames.reshape(-1, 3).astype(float)
    for name, expected in {"mean": pixels.mean(0), "std": pixels.std(0), "q50": np.median(pixels, 0)}.items():
        np.testing.assert_allclose(found[name].ravel(), expected)
    assert found["count"] == 20 and batch.stats(frames=5)["cam"]["count"] == 5
    assert abs(batch.map(ui.Normalize({"cam": found}))[:]["cam"].mean()) < 1e-4


def test_the_cache_follows_the_content_and_the_view(tmp_path, monkeypatch):
    path, measured, measure = tmp_path / "a.npz", [], _stats.measure
    monkeypatch.setattr(
        _stats, "measure", lambda batch, paths, frames: measured.extend(paths) or measure(batch, paths, frames)
    )
    np.savez(path, x=np.arange(4.0))
    assert [ud.open_dataset(path).stats()["x"]["mean"] for _ in range(2)] == [1.5, 1.5] and len(measured) == 1
    assert [ud.open_dataset(path).subset(rows=rows).stats()["x"]["mean"] for rows in ([0, 1], [2, 3])] == [0.5, 2.5]
    before = path.stat()
    np.savez(path, x=np.arange(4.0) + 1)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ud.open_dataset(path).stats()["x"]["mean"] == 2.5


def test_the_command(demo_dataset, capsys):
    assert main(["stats", str(demo_dataset), "--json", "--frames", "8"]) == 0
    mean = json.loads(capsys.readouterr().out)["hand"]["mean"]
    np.testing.assert_allclose(mean, ud.open_dataset(demo_dataset, keys="hand")[:]["hand"].astype(float).mean(0))
    assert main(["stats", str(demo_dataset), "--keys", "hand"]) == 0
    assert f"{mean[0]:.5g}" in capsys.readouterr().out


def test_the_cache_tells_a_key_that_was_filled_in_from_one_that_is_there(demo_dataset):
    dataset = ud.open_dataset(demo_dataset, keys=["hand", "action"])
    fill = ui.FillMissing(dataset.space)
    assert np.allclose(dataset.map(fill).stats("hand")["hand"]["max"], dataset[:]["hand"].max(0))
    assert not np.any(dataset.exclude("hand").map(fill).stats("hand")["hand"]["max"] > 0)

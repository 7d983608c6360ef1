"""Chains of picture transforms, which share one pass, against the same steps done one at a time."""

import numpy as np
import pytest
from helpers import decode_in_order, write_video
from PIL import Image

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_interface.backends import get_backend
from uniframe_interface.transforms import _steps

PICTURES = np.random.default_rng(0).integers(0, 256, (6, 45, 61, 3), np.uint8)
STATS = {"cam": {"mean": np.array([0.48, 0.45, 0.4]), "std": np.array([0.22, 0.23, 0.25])}}
CHAINS = {
    "augment": lambda: [ui.RandomCrop((37, 53)), ui.ColorJitter(0.4, 0.4, 0.4, 0.1), ui.Rescale(), ui.ChannelsFirst()],
    "floats first": lambda: [ui.Rescale(-1, 1), ui.ChannelsFirst(), ui.ColorJitter(), ui.RandomShift(5)],
    "imagenet": lambda: [ui.Crop(40), ui.Resize(24), ui.Rescale(), ui.Normalize(STATS), ui.ChannelsFirst()],
    "shifts": lambda: [ui.RandomShift(30), ui.RandomCrop(17), ui.RandomShift(9), ui.ReverseChannels()],
    "shift, then resize": lambda: [ui.RandomShift(4), ui.Resize((70, 33)), ui.Crop(30), ui.Cast("float32")],
    "jitter, then crop": lambda: [ui.ReverseChannels(), ui.ColorJitter(), ui.RandomCrop(3), ui.ChannelsFirst()],
    "two resizes": lambda: [ui.Resize(30), ui.Resize(50), ui.ChannelsFirst(), ui.Cast("float16")],
    "one pixel": lambda: [ui.RandomCrop(1), ui.Rescale(), ui.ReverseChannels()],
}


def one_at_a_time(monkeypatch):
    monkeypatch.setattr(_steps, "_suits_a_pass", lambda values: False)


def first_batch(view, **options):
    return next(iter(ud.Loader(view, 4, seed=3, **options)))["cam"]


def assert_within_tolerance(fused, separate):
    """A level of 255, in at most one value of a thousand, and float32 rounding in the others."""
    assert (fused.shape, fused.dtype) == (separate.shape, separate.dtype)
    span = float(separate.max()) - float(separate.min())
    differences = np.abs(fused.astype(float) - separate)
    assert differences.max() <= (1 if fused.dtype == np.uint8 else max(span, 1) / 200)
    assert (differences > 1e-5 * max(span, 1)).mean() <= 1e-3


@pytest.mark.parametrize("is_windowed", [False, True])
@pytest.mark.parametrize("name", CHAINS)
def test_a_view_gives_what_the_separate_steps_give(name, is_windowed, monkeypatch):
    source = ud.from_arrays({"cam": PICTURES})
    view = (ud.FrameStackBatch(source, 3) if is_windowed else source).map(ui.Chain(CHAINS[name]()))
    fused = first_batch(view)
    one_at_a_time(monkeypatch)
    assert_within_tolerance(fused, first_batch(view))


@pytest.mark.parametrize("name", CHAINS)
def test_so_does_a_chain_that_is_called(name, monkeypatch):
    pictures = PICTURES.copy()
    fused = ui.Chain(CHAINS[name]())({"cam": pictures})["cam"]
    one_at_a_time(monkeypatch)
    assert_within_tolerance(fused, ui.Chain(CHAINS[name]())({"cam": PICTURES})["cam"])
    assert np.array_equal(pictures, PICTURES)


def test_a_pass_equals_plain_numpy():
    chain = ui.Chain([ui.Crop((20, 33), (5, 7)), ui.ReverseChannels(), ui.Rescale(-1, 1), ui.ChannelsFirst()])
    expected = (PICTURES[:, 5:25, 7:40, ::-1] / 127.5 - 1).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(ud.from_arrays({"cam": PICTURES}).map(chain)[:]["cam"], expected, atol=1e-6)


def test_resize_equals_pillow():
    """Across and then down. Left to itself, Pillow chooses the order, which moves values by up to a level."""
    rng = np.random.default_rng(1)
    for height, width, new_height, new_width in [*rng.integers(1, 90, (40, 4)).tolist(), (1, 1, 5, 5), (300, 7, 1, 1)]:
        for channels in (1, 3):
            pictures = rng.integers(0, 256, (2, height, width, channels), np.uint8)
            view = ud.from_arrays({"cam": pictures}).map(ui.Resize((new_height, new_width)), "cam")
            for picture, resized in zip(pictures, view[:]["cam"], strict=True):
                image = Image.fromarray(picture if channels == 3 else picture[..., 0])
                narrowed = image.resize((new_width, height), Image.Resampling.BILINEAR)
                expected = np.asarray(narrowed.resize((new_width, new_height), Image.Resampling.BILINEAR))
                assert np.array_equal(resized, expected.reshape(resized.shape)), pictures.shape


@pytest.mark.parametrize("size", [(24, 24), (100, 70)])
def test_resize_gives_the_same_colours_for_video_as_for_arrays(tmp_path, size):
    path = write_video(tmp_path / "a.mp4", PICTURES[:, :44, :60])
    expected = ud.from_arrays({"video": decode_in_order(path)}).map(ui.Resize(size))[:]["video"]
    assert np.array_equal(ud.open_dataset(path).map(ui.Resize(size))[:]["video"], expected)
    assert np.array_equal(ud.open_dataset(path, video_size=size)[:]["video"], expected)


@pytest.mark.parametrize("is_moved_first", [False, True])
@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2}, {"workers": 1, "processes": True}], ids=str)
def test_pictures_cross_to_a_device_as_bytes(monkeypatch, is_moved_first, options):
    source = ud.from_arrays({"cam": PICTURES})
    chain = ui.Chain(CHAINS["augment"]())
    expected = first_batch(ud.FrameStackBatch(source.map(chain), 2))
    kind = type(get_backend("torch"))
    crossed = []
    from_numpy = kind.from_numpy
    monkeypatch.setattr(kind, "is_on_host", lambda self, array: False)
    monkeypatch.setattr(kind, "hand_over", ui.ComputeBackend.hand_over)
    monkeypatch.setattr(kind, "from_numpy", lambda self, array: crossed.append(array) or from_numpy(self, array))
    view = ud.FrameStackBatch((source.to("torch") if is_moved_first else source).map(chain), 2).to("torch")
    assert_within_tolerance(first_batch(view, **options).numpy(), expected)
    assert max(crossed, key=np.size).dtype == np.uint8

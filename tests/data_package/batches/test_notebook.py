"""What a notebook shows of a Batch."""

import base64
import io
import re

import numpy as np
import pytest
from helpers import decode_in_order, frame_numbers, numbered_frames, write_lerobot
from PIL import Image

import uniframe_data as ud
import uniframe_interface as ui


def embedded(batch, kind):
    return [base64.b64decode(text) for text in re.findall(f'"data:{kind};base64,([^"]+)"', batch._repr_html_())]


def thumbnails(batch):
    return frame_numbers(np.stack([Image.open(io.BytesIO(file)) for file in embedded(batch, "image/jpeg")])).tolist()


@pytest.mark.parametrize("steps", [[], [ui.Rescale(-1, 1), ui.ChannelsFirst()]])
def test_thumbnails_are_of_rows_all_over_the_batch(steps, backend):
    data = ud.from_arrays({"cam": numbered_frames(31), "n": np.arange(31)}, [20, 11]).to(backend).map(ui.Chain(steps))
    assert thumbnails(data) == thumbnails(ud.FrameStackBatch(data, 2)) == [0, 10, 20, 30]
    assert not embedded(data, "video/mp4") and "<img" not in data.subset(rows=[])._repr_html_()


@pytest.mark.parametrize(("length", "stride"), [(11, 1), (700, 2)])
def test_an_episode_plays(tmp_path, length, stride):
    episode = ud.from_arrays({"cam": numbered_frames(20 + length)}, [20, length]).episode(1)
    (film,) = embedded(episode, "video/mp4")
    (tmp_path / "film.mp4").write_bytes(film)
    assert frame_numbers(decode_in_order(tmp_path / "film.mp4")).tolist() == list(range(20, 20 + length, stride))
    assert ("one step in 2" in episode._repr_html_()) == (stride == 2)


def test_a_camera_that_cannot_be_read_costs_only_its_pictures(tmp_path):
    write_lerobot(tmp_path)
    episode = ud.open_dataset(tmp_path).episode(1)
    next(tmp_path.rglob("episode_000001.mp4")).write_bytes(b"<b>")
    page = episode._repr_html_()
    assert "episode_000001.mp4" in page and "left, right" in page and "<video" not in page

"""How the names of pictures and videos are read, and `pattern=`."""

import re

import numpy as np
import pytest
from helpers import encode_image, frame_numbers, numbered_frames, write_video

import uniframe_data as ud


def write(folder, names):
    """File number n shows the number n."""
    for number, name in enumerate(names):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".png":
            path.write_bytes(encode_image(numbered_frames(1, number)[0]))
        else:
            write_video(path, numbered_frames(1, number), options={"preset": "ultrafast"})
    return folder


def shown(folder, **options):
    dataset = ud.open_dataset(folder, **options)
    episodes = [dataset.episode(number)[:] for number in range(len(dataset.episodes))]
    return [{key: frame_numbers(frames).tolist() for key, frames in episode.items()} for episode in episodes]


def pictures(text):
    return [f"{name}.png" for name in text.split()]


def videos(text):
    return [f"{name}.mp4" for name in text.split()]


IN_ORDER = [{"image": [0, 1, 2]}]
EACH_ALONE = [{"video": [0]}, {"video": [1]}, {"video": [2]}]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (pictures("1700000000_900000000 1700000001_5000 1700000001_40000000"), IN_ORDER),
        (pictures("1700000000.25 1700000000.5 1700000000.875"), IN_ORDER),
        (pictures("2024-05-31_23-59-59.25 2024-05-31_23-59-59.5 2024-06-01_00-00-00"), IN_ORDER),
        (pictures("9_1700000001 10_1700000002 11_1700000003"), IN_ORDER),
        (pictures("a b c"), IN_ORDER),
        (pictures("cam_828112_9 cam_828112_10"), [{"cam_828112": [0, 1]}]),
        (pictures("99_cam0 100_cam0 99_cam1 100_cam1"), [{"cam0": [0, 1], "cam1": [2, 3]}]),
        (pictures("ep1_0 ep1_1 ep2_0 ep2_1"), [{"image": [0, 1]}, {"image": [2, 3]}]),
        (pictures("ep1_top_0 ep1_ir_0 ep2_top_0 ep2_ir_0"), [{"top": [0], "ir": [1]}, {"top": [2], "ir": [3]}]),
        (videos("1700000000.25 1700000000.5 1700000000.875"), EACH_ALONE),
        (videos("run_12-00-01.25 run_12-00-01.5 run_12-00-02"), EACH_ALONE),
        (videos("clip_1.2 clip_1.10 clip_2.1"), EACH_ALONE),
        (videos("a/ep0 a/ep1 a/ep2 b/ep0"), [*EACH_ALONE, {"video": [3]}]),
        (videos("a/left_arm a/top_arm b/left_arm b/top_arm"), [{"left_arm": [n], "top_arm": [n + 1]} for n in (0, 2)]),
    ],
    ids=lambda value: value[0] if isinstance(value[0], str) else "",
)
def test_plain_names_need_no_pattern_and_draw_no_warning(tmp_path, names, expected):
    assert shown(write(tmp_path, names)) == expected


@pytest.mark.parametrize(
    ("names", "guess", "readings"),
    [
        (
            videos("open_top_drawer push_left_block turn_right_knob"),
            0,
            [EACH_ALONE, [{"open_top_drawer": [0], "push_left_block": [1], "turn_right_knob": [2]}]],
        ),
        (
            videos("0/0 0/1 1/0 1/1"),
            0,
            [[*EACH_ALONE, {"video": [3]}], [{"0": [0], "1": [1]}, {"0": [2], "1": [3]}]],
        ),
        (
            pictures("pick_0 pick_1 place_0 place_1"),
            1,
            [[{"image": [0, 1]}, {"image": [2, 3]}], [{"pick": [0, 1], "place": [2, 3]}]],
        ),
        (
            pictures("0_0 0_1 1_0 1_1"),
            1,
            [
                [{"image": [0, 1]}, {"image": [2, 3]}],
                [{"0": [0, 1], "1": [2, 3]}],
                [{"image": [0, 1, 2, 3]}],
                [{"image": [0, 2]}, {"image": [1, 3]}],
                [{"0": [0, 2], "1": [1, 3]}],
            ],
        ),
    ],
    ids=["tasks", "numbered cameras", "labels", "two numbers"],
)
def test_a_guess_names_the_pattern_of_each_reading(tmp_path, names, guess, readings):
    with pytest.warns(ud.DataWarning, match="ambiguous") as caught:
        assert shown(write(tmp_path, names)) == readings[guess]
    patterns = re.findall("pattern='(.*?)'", str(caught[0].message))
    assert [shown(tmp_path, pattern=pattern) for pattern in patterns] == readings


def test_a_guess_that_fails_names_the_pattern_that_works(tmp_path):
    write(tmp_path, videos("ep1/grip ep1/top ep1/wrist"))
    with pytest.raises(ud.MissingFileError, match="ambiguous") as caught:
        ud.open_dataset(tmp_path)
    pattern = re.search("pattern='([^']*)' reads them as keys", str(caught.value))[1]
    assert shown(tmp_path, pattern=pattern) == [{"grip": [0], "top": [1], "wrist": [2]}]


def test_a_pattern_joins_the_segments_of_a_video(tmp_path):
    write(tmp_path, videos("a/x/part9 a/y/part10 b/x/part0"))
    assert shown(tmp_path, pattern="{episode}/*/part{step}.mp4") == [{"video": [0, 1]}, {"video": [2]}]


def test_a_pattern_that_splits_a_name_in_two_ways_is_refused(tmp_path):
    write(tmp_path, videos("7_left_arm"))
    with pytest.raises(ValueError, match="episode:d"):
        ud.open_dataset(tmp_path, pattern="{episode}_{key}.mp4")
    assert shown(tmp_path, pattern="{episode:d}_{key}.mp4") == [{"left_arm": [0]}]
    with pytest.raises(ValueError, match="the fields are"):
        ud.open_dataset(tmp_path, pattern="{camera}.mp4")
    with pytest.raises(ud.UnknownFormatError, match=r"no file fits.*7_left_arm.mp4"):
        ud.open_dataset(tmp_path, pattern="{step}.png")


def test_files_that_collide_are_told_apart_by_a_pattern(tmp_path):
    write(tmp_path, pictures("images/0 frames/0"))
    with pytest.raises(ud.CorruptDataError, match="pattern="):
        ud.open_dataset(tmp_path)
    assert shown(tmp_path, pattern="{key}/{step}.png") == [{"images": [0], "frames": [1]}]


def test_nothing_is_left_out_in_silence(tmp_path):
    write(tmp_path, [*pictures("0 1 2 cover"), "a.mp4", "b.mp4"])
    (tmp_path / "b.mp4").rename(tmp_path / "b.part")
    with pytest.warns(ud.DataWarning, match=r'format="images".*b.part.*pattern='):
        assert shown(tmp_path) == [{"video": [4]}]
    with pytest.warns(ud.DataWarning, match=r"a.mp4 do not fit"):
        assert shown(tmp_path, pattern="{episode}.part") == [{"video": [5]}]
    with pytest.warns(ud.DataWarning, match=r"cover.png have no number"):
        assert shown(tmp_path, format="images") == IN_ORDER


def test_a_list_of_time_stamps_is_no_transport_stream(tmp_path):
    np.savetxt(tmp_path / "frames.ts", [0.0, 0.1, 0.2])
    assert shown(write(tmp_path, pictures("0 1 2"))) == IN_ORDER


def test_a_picture_that_is_overwritten_after_opening_is_not_read(tmp_path):
    dataset = ud.open_dataset(write(tmp_path, pictures("0 1")))
    write(tmp_path, pictures("1 0"))
    with pytest.raises(ud.CorruptDataError, match="changed"):
        dataset[1]

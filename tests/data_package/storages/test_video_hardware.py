"""Selection and fallback against a fake device, and the real ones where the machine has them."""

import time
from types import SimpleNamespace

import av
import numpy as np
import pytest
from helpers import assert_same, decode_in_order, frame_numbers, numbered_frames, viewed_frame, write_video

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.cli import _view, main
from uniframe_data.storages.video import _decoder, _device_codecs, _hardware, _session

FRAMES = numbered_frames(30, size=(256, 288))
SPACE = ui.infer_space(FRAMES, batched=True)


class FakeDevice:
    """Software codecs that pass for `vaapi`, count their work, and break when `budget` runs out."""

    def __init__(self):
        self.opened, self.work, self.budget = [], 0, float("inf")

    def spend(self):
        self.work += 1
        if self.work > self.budget:
            raise av.error.ExternalError(1, "the device fell off the bus")

    def open(self, device):
        self.opened.append(device)
        if device != "vaapi":
            raise av.error.ExternalError(1, "no such device")

    def open_decoder(self, codec, device, stays_there):
        self.open(device)
        return CountedContext(av.CodecContext.create(codec, "r"), self)

    def add_encoder(self, container, codec, device, rate, quality):
        self.open(device)
        return container.add_stream("libx264", rate, options={"g": "3", "bf": "0", "tune": "zerolatency"})


class CountedContext:
    def __init__(self, context, device):
        vars(self).update(context=context, device=device)

    def __getattr__(self, name):
        if name == "decode":
            self.device.spend()
        return getattr(self.context, name)

    def __setattr__(self, name, value):
        setattr(self.context, name, value)


@pytest.fixture
def device(monkeypatch):
    fake, encode = FakeDevice(), _session.Session.encode

    def counted(session, pixels):
        if session._pixel_format == "nv12":
            fake.spend()
        return encode(session, pixels)

    monkeypatch.setattr(_device_codecs, "open_decoder", fake.open_decoder)
    monkeypatch.setattr(_device_codecs, "add_encoder", fake.add_encoder)
    monkeypatch.setattr(_session.Session, "encode", counted)
    monkeypatch.setattr(_decoder, "_DECODERS", _decoder.Pool(8))
    _hardware._fault.cache_clear()
    yield fake
    _hardware._fault.cache_clear()


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "a.mp4", FRAMES, options={"g": "5"})


def test_auto_picks_the_device_that_works_and_probes_once(device, clip):
    videos = [ud.VideoStorage.open(clip, hwaccel="auto") for _ in range(3)]
    assert {video.decoder for video in videos} == {"vaapi"} and device.opened.count("cuda") == 1
    before = device.work
    assert_same(ud.StorageBatch(videos[0])[::-1], decode_in_order(clip)[::-1])
    assert device.work - before >= len(FRAMES) and list(ud.video_devices()) == ["vaapi"]
    assert ud.VideoStorage.open(clip).decoder == "software"


def test_the_viewer_decodes_on_the_device_that_it_is_given(device, clip, monkeypatch, capsys):
    pytest.importorskip("plotly")
    seen = []

    def look_once():
        seen.append(frame_numbers(viewed_frame(capsys.readouterr().out.split()[1], 0, 17)))

    monkeypatch.setattr(_view, "threading", SimpleNamespace(Event=lambda: SimpleNamespace(wait=look_once)))
    assert main(["view", str(clip), "--no-browser", "--hwaccel", "vaapi"]) == 0
    assert seen == [17] and device.work >= 3
    assert main(["view", str(clip), "--hwaccel", "cuda"]) == 1 and "cuda cannot decode" in capsys.readouterr().err


def test_a_named_device_that_is_not_there_is_an_error(device, clip, tmp_path):
    with pytest.raises(ud.HardwareError, match="cuda cannot decode"):
        ud.open_dataset(clip, hwaccel="cuda")
    with pytest.raises(ud.HardwareError, match="cuda cannot encode"):
        ud.VideoStorage.create(SPACE, tmp_path / "new", hwaccel="cuda")
    with pytest.raises(ValueError, match="hwaccel"):
        ud.open_dataset(clip, hwaccel="abacus")


def test_a_decoder_that_fails_in_mid_stream(device, clip):
    automatic, named = (ud.VideoStorage.open(clip, hwaccel=choice) for choice in ("auto", "vaapi"))
    device.budget = device.work + 7
    with pytest.warns(RuntimeWarning, match="software takes over"):
        assert_same(ud.StorageBatch(automatic)[:], decode_in_order(clip))
    assert automatic.decoder == "software"
    with pytest.raises(ud.HardwareError, match="fell off"):
        ud.StorageBatch(named)[:]


@pytest.mark.parametrize("choice", ["auto", "vaapi"])
def test_an_encoder_that_fails_in_mid_stream(device, tmp_path, choice):
    with ud.DatasetWriter(tmp_path, storage=ud.VideoStorage.spec(hwaccel=choice)) as writer:
        writer.add_episode({"cam": FRAMES})
        assert device.work > len(FRAMES)
        device.budget = device.work + 10
        with pytest.warns(RuntimeWarning) if choice == "auto" else pytest.raises(ud.HardwareError, match="fell off"):
            writer.add_episode({"cam": FRAMES})
    assert frame_numbers(ud.open_dataset(tmp_path)[:]["cam"]).tolist() == list(range(30)) * (1 + (choice == "auto"))


def test_auto_works_on_this_machine_whatever_it_has(clip, tmp_path, capfd):
    storage = ud.VideoStorage.create(SPACE, tmp_path / "new", hwaccel="auto")
    storage.append(FRAMES)
    assert frame_numbers(ud.StorageBatch(storage)[:]).tolist() == list(range(30))
    assert storage.decoder in ("software", *ud.video_devices()) and capfd.readouterr() == ("", "")


def real(name, role):
    if "h264" not in ud.video_devices().get(name, {}).get(role, ()):
        pytest.skip(f"{name} cannot {role} H.264 here")


@pytest.mark.parametrize("name", _hardware.DEVICES)
def test_real_hardware_decodes_as_software_does(clip, name, monkeypatch, record_property):
    real(name, "decode")
    contexts, open_decoder = [], _device_codecs.open_decoder
    monkeypatch.setattr(
        _device_codecs, "open_decoder", lambda *args: contexts.append(open_decoder(*args)) or contexts[-1]
    )
    monkeypatch.setattr(_decoder, "_DECODERS", _decoder.Pool(8))
    video = ud.StorageBatch(ud.VideoStorage.open(clip, hwaccel=name))
    frames, began = video[:], time.perf_counter()
    video[:]
    record_property("frames_per_second", speed := len(video) / (time.perf_counter() - began))
    print(f"{name}: {speed:.0f} frames/s")
    assert contexts and all(context.is_hwaccel for context in contexts)
    assert np.abs(frames.astype(int) - decode_in_order(clip)).mean() < 2  # Only the conversion to RGB may differ.


@pytest.mark.parametrize("name", _hardware.DEVICES)
def test_real_hardware_encodes(tmp_path, name):
    real(name, "encode")
    storage = ud.VideoStorage.create(SPACE, tmp_path, hwaccel=name)
    storage.append(FRAMES)
    storage.flush()
    assert frame_numbers(decode_in_order(tmp_path / "000000.mp4")).tolist() == list(range(30))

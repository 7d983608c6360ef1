"""What is asked of CUDA, FFmpeg and torch on a GPU, against stand-ins; and the real thing where there is one."""

import contextlib
import threading
from types import SimpleNamespace

import av
import av.codec.hwaccel
import av.subtitles.stream  # PyAV imports it late, and could not once a stand-in has replaced HWAccel.
import numpy as np
import pytest
import torch
from helpers import assert_same, decode_in_order, numbered_frames, write_video

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.storages.video import _av, _cuda, _decoder, _hardware
from uniframe_interface.backends._torch import TorchBackend

FRAMES = numbered_frames(12)
needs_dlpack = pytest.mark.skipif(not _av.HAS_DLPACK, reason="this PyAV cannot hand frames over")


class Driver:
    """NVIDIA's driver, in which the primary context of GPU n is 100 + n."""

    def __init__(self):
        self.thread = threading.local()

    def cuInit(self, flags):
        return 0

    def cuDeviceGet(self, device, number):
        device._obj.value = number
        return 0 if number < 2 else 101

    def cuDevicePrimaryCtxRetain(self, context, device):
        context._obj.value = 100 + device.value
        return 0

    def cuCtxPushCurrent_v2(self, context):
        self.thread.context = context.value
        return 0

    def cuCtxPopCurrent_v2(self, context):
        del self.thread.context
        return 0


class Nvdec:
    """A software decoder that gives NV12."""

    is_hwaccel = True

    def __init__(self, context):
        vars(self)["context"] = context

    def decode(self, packet):
        return [self.interleaved(frame) for frame in self.context.decode(packet)]

    @staticmethod
    def interleaved(frame):
        luma, u, v = (np.frombuffer(p, np.uint8).reshape(p.height, -1)[:, : p.width] for p in frame.planes)
        planes = np.concatenate([luma, np.stack([u, v], -1).reshape(len(u), -1)])
        result = av.VideoFrame.from_ndarray(planes, "nv12")
        result.pts, result.colorspace, result.color_range = frame.pts, frame.colorspace, frame.color_range
        return result

    def __getattr__(self, name):
        return getattr(self.context, name)

    def __setattr__(self, name, value):
        setattr(self.context, name, value)


@pytest.fixture
def opened(monkeypatch):
    """What each hardware decoder was opened with."""
    driver, decoders, create = Driver(), [], av.CodecContext.create

    def accelerator(kind, device=None, allow_software_fallback=True, options=None, is_hw_owned=False):
        if kind != "cuda":
            raise ValueError("no such device")
        return SimpleNamespace(device=device, options=options, stays=is_hw_owned)

    def open_context(name, mode=None, settings=None):
        if settings is None:
            return create(name, mode)
        decoders.append(SimpleNamespace(name=name, context=driver.thread.context, **vars(settings)))
        return Nvdec(create({"av1": "libdav1d"}.get(name, name), mode))

    monkeypatch.setattr(_cuda, "_driver", lambda: driver)
    monkeypatch.setattr(av.codec.hwaccel, "HWAccel", accelerator)
    monkeypatch.setattr(av, "CodecContext", SimpleNamespace(create=open_context))
    monkeypatch.setattr(_decoder, "_DECODERS", _decoder.Pool(8))
    _hardware._fault.cache_clear()
    yield decoders
    _hardware._fault.cache_clear()
    _cuda._primary_context.cache_clear()


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "a.mp4", FRAMES, options={"g": "3"})


def test_decoders_share_the_context_of_the_gpu_that_is_named(opened, clip):
    assert_same(ud.open_dataset(clip, hwaccel="cuda:1")[::-2]["video"], decode_in_order(clip)[::-2])
    assert {(each.device, each.context, each.options["current_ctx"]) for each in opened} == {("1", 101, "1")}
    with pytest.raises(ud.HardwareError, match="cuda:2 cannot decode"):
        ud.open_dataset(clip, hwaccel="cuda:2")


@pytest.mark.parametrize("hwaccel", ["cuda", "auto"])
def test_decoders_follow_the_gpu_that_the_rank_chose(opened, clip, monkeypatch, hwaccel):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    ud.open_dataset(clip, hwaccel=hwaccel)[0]
    assert {each.context for each in opened} == {101}


def test_av1_gets_the_decoder_that_can_use_hardware(opened, tmp_path):
    options = {"g": "2", "preset": "12", "svtav1-params": "lp=1"}
    path = write_video(tmp_path / "a.mp4", numbered_frames(6, size=(64, 96)), "libsvtav1", options)
    assert_same(ud.open_dataset(path, hwaccel="cuda")[:]["video"], decode_in_order(path))
    assert {each.name for each in opened} == {"av1"}


@needs_dlpack
@pytest.mark.parametrize(("colorspace", "color_range"), [(2, 1), (1, 1), (6, 2), (9, 1)])
def test_frames_stay_on_the_gpu(opened, tmp_path, monkeypatch, colorspace, color_range):
    path = write_video(tmp_path / "a.mp4", FRAMES, options={"g": "3"}, colorspace=colorspace, color_range=color_range)
    expected = ud.open_dataset(path)[[7, 2, 7, 11]]["video"]
    monkeypatch.setattr(TorchBackend, "device_name", "cuda:1")
    dataset = ud.open_dataset(path, "torch", hwaccel="cuda")
    opened.clear()
    monkeypatch.setattr(_av.Converter, "to_pixels", lambda *_: pytest.fail("a frame was converted on the host"))
    frames = dataset[[7, 2, 7, 11]]["video"]
    assert frames.dtype == torch.uint8 and np.abs(frames.numpy().astype(int) - expected).max() <= 3
    assert {(each.context, each.stays) for each in opened} == {(101, True)}


@needs_dlpack
def test_frames_that_cannot_stay_there_go_through_the_host(opened, clip, monkeypatch):
    expected = ud.open_dataset(clip, video_size=(20, 30))[:]["video"]
    monkeypatch.setattr(TorchBackend, "device_name", "cuda:0")
    assert_same(ud.open_dataset(clip, "torch", hwaccel="cuda", video_size=(20, 30))[:]["video"].numpy(), expected)


def test_loader_threads_take_the_callers_gpu(monkeypatch):
    chosen = threading.local()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(chosen, "gpu", 0))
    monkeypatch.setattr(torch.cuda, "set_device", lambda gpu: setattr(chosen, "gpu", gpu))
    view = (
        ud.from_arrays({"x": np.zeros(8)}).to("torch").map(lambda rows: {"x": rows["x"] + torch.cuda.current_device()})
    )
    torch.cuda.set_device(1)
    assert torch.cat([rows["x"] for rows in ud.Loader(view, 2)]).tolist() == [1] * 8


def test_tensors_are_pinned_on_their_way_as_arrays_are(monkeypatch):
    pinned = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned.append(tensor.shape) or tensor)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: torch.empty(tensor.shape, device="meta"))
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: contextlib.nullcontext())
    backend = TorchBackend()
    backend.device = torch.device("cuda:0")
    backend._copy_stream = SimpleNamespace(synchronize=lambda: None)
    backend.send_ahead({("array",): np.zeros(2), ("tensor",): torch.zeros(3)}, pin=False)
    assert pinned == [(2,), (3,)]


@pytest.fixture
def queued(monkeypatch):
    """A backend for CUDA, whose copies only note what was asked. Pinned tensors are kept in `pinned`."""
    backend = TorchBackend()
    backend.device = torch.device("cuda:1")
    backend._on_host = False
    seen = SimpleNamespace(backend=backend, pinned=[], uploads=[])
    empty = torch.empty

    def allocate(*arguments, pin_memory=False, **options):
        tensor = empty(*arguments, **options)
        seen.pinned += [tensor] * pin_memory
        return tensor

    def upload(tensor, device, non_blocking=False):
        seen.uploads.append((any(tensor is each for each in seen.pinned), str(device), non_blocking))
        return tensor

    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(torch.Tensor, "to", upload)
    return seen


def test_an_upload_is_queued_from_memory_that_the_caller_cannot_reuse(queued):
    array, tensor = np.arange(3), torch.arange(3)
    sent = queued.backend.convert((array, tensor))
    array[:] = tensor[:] = -1
    assert [each.tolist() for each in sent] == [[0, 1, 2]] * 2
    assert queued.uploads == [(True, "cuda:1", True)] * 2
    queued.backend.from_numpy(np.zeros(33 << 20, np.uint8))
    assert queued.uploads[2:] == [(False, "cuda:1", False)]


def test_a_fetch_waits_for_its_own_event_alone(queued, monkeypatch):
    waits = []
    event = SimpleNamespace(query=lambda: bool(waits), synchronize=lambda: waits.append(True))
    streams = {queued.backend.device: SimpleNamespace(record_event=lambda: event)}
    monkeypatch.setattr(torch.cuda, "current_stream", streams.get)
    fetch = queued.backend.start_fetch(torch.arange(3))
    assert not fetch.has_arrived() and len(queued.pinned) == 1
    assert fetch.wait().tolist() == [0, 1, 2] and fetch.has_arrived()


def test_a_buffer_on_a_device_stores_each_picture_once():
    frames = numbered_frames(41)
    buffer = ud.ReplayBuffer(32, backend="torch", storage=ud.TensorStorage.spec(backend="torch"))
    for step in range(40):
        buffer.add(obs=torch.from_numpy(frames[step]), next_obs=torch.from_numpy(frames[step + 1]), terminated=False)
    assert_same(buffer[:]["obs"].numpy(), frames[8:40])
    assert_same(buffer[:]["next_obs"].numpy(), frames[9:41])
    assert buffer.nbytes < 1.2 * frames[:32].nbytes


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_real_gpu_decodes_and_transforms(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered_frames(30, size=(256, 288)), options={"g": "5"})
    torch.zeros(1, device="cuda")  # As in a trainer, torch has started CUDA first.
    chain = ui.Chain([ui.Crop(224), ui.Rescale(), ui.ChannelsFirst()])
    view = ud.open_dataset(path, "torch", "cuda", hwaccel="cuda").map(chain)
    frames = torch.cat([rows["video"] for rows in ud.Loader(view, 8, shuffle=False)])
    expected = decode_in_order(path)[:, 16:240, 32:256].transpose(0, 3, 1, 2) / 255
    assert frames.is_cuda and np.abs(frames.cpu().numpy() - expected).max() <= 3.01 / 255

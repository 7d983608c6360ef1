"""The Loader among other processes, under a trainer or jit, and under Ctrl-C."""

import sys
import threading
import types

import numpy as np
import pytest
from helpers import assert_same, objects
from interrupting import at_every_line, in_another_thread

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.batches import READ_KEY

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def numbers(count=12):
    return ud.from_arrays({"n": np.arange(count)})


def seen(batches):
    return [number for rows in batches for number in rows["n"].tolist()]


def by_variables(patch, rank):
    patch.setenv("RANK", str(rank))
    patch.setenv("WORLD_SIZE", "2")


def by_torch(patch, rank):
    distributed = pytest.importorskip("torch.distributed")
    for name, value in (("is_initialized", True), ("get_rank", rank), ("get_world_size", 2)):
        patch.setattr(distributed, name, lambda value=value: value)


def by_jax(patch, rank):
    jax = pytest.importorskip("jax")
    jax.devices()
    patch.setattr(jax, "process_index", lambda: rank)
    patch.setattr(jax, "process_count", lambda: 2)


def by_dataloader(patch, rank):
    data = pytest.importorskip("torch.utils.data")
    patch.setattr(data, "get_worker_info", lambda: types.SimpleNamespace(id=rank, num_workers=2, seed=0))


@pytest.mark.parametrize("become", [by_variables, by_torch, by_jax, by_dataloader])
def test_one_of_several_ranks_warns_unless_it_is_told(become, monkeypatch):
    shares = []
    for rank in range(2):
        untold, detecting = ud.Loader(numbers(), 4), ud.Loader(numbers(), 4, rank="auto")
        with monkeypatch.context() as patch:
            become(patch, rank)
            with pytest.warns(UserWarning, match="one of 2 .* rank='auto'") as caught:
                seen(untold), seen(untold)
            assert len(caught) == 1 and len(detecting) == 2
            shares.append(seen(detecting))
            assert shares[-1] == seen(ud.Loader(numbers(), 4, rank=rank, world_size=2))
            assert len(seen(ud.Loader(numbers(), 4, rank=0, world_size=1))) == 12
    assert sorted(shares[0] + shares[1]) == list(range(12))


def test_a_rank_that_cannot_be_detected(monkeypatch):
    assert len(seen(ud.Loader(numbers(), 4, rank="auto"))) == 12
    with pytest.raises(ValueError, match="'auto' with no world_size"):
        ud.Loader(numbers(), rank="auto", world_size=2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="RANK is not set"):
        iter(ud.Loader(numbers(), rank="auto"))


def test_the_epoch_can_be_set_where_trainers_look_for_a_distributed_sampler():
    whole = ud.Loader(numbers(), 4)
    epochs = [seen(whole) for _ in range(6)]
    loader = ud.Loader(numbers(), 4)
    begun = iter(loader)
    loader.sampler.set_epoch(3)
    assert [seen(begun), seen(loader)] == epochs[3:5]
    iter(loader)
    loader.sampler.set_epoch(1)
    assert [seen(loader), seen(loader)] == epochs[1:3]


def test_every_torch_tensor_is_pinned(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor + 100)
    rows = {
        "n": np.arange(2),
        "held": torch.arange(2),
        "ragged": objects([np.arange(1), np.arange(2)]),
        "text": objects("ab"),
    }
    view = ud.from_arrays(rows).to("torch").map(lambda rows: {"n": rows["n"] * 2}, "n")
    (got,) = ud.Loader(view, 2, False, pin_memory=True)
    assert (got["n"].tolist(), got["held"].tolist(), got["ragged"][1].tolist()) == ([100, 102], [100, 101], [100, 101])
    assert got["text"].tolist() == ["a", "b"]


def test_settings_with_no_effect_are_reported():
    loader = ud.Loader(numbers(), 4)
    loader.batch_size, loader.note = 4, "harmless"
    for name in ("batch_size", "seed", "epoch", "sampler"):
        with pytest.warns(UserWarning, match=f"`{name}` has no effect"):
            setattr(loader, name, 2)
    with pytest.warns(UserWarning, match="pin_memory has no effect on numpy"):
        ud.Loader(numbers(), pin_memory=True)


def test_fresh_rows_under_jax_jit_are_reported():
    jax = pytest.importorskip("jax")
    buffer = ud.ReplayBuffer(4)
    buffer.extend(n=np.arange(4))
    pictures = ud.from_arrays({"n": np.zeros((2, 8, 8, 3), np.uint8)})
    batches = iter(ud.Loader(numbers(), 1))
    next(batches)
    reads = [
        lambda: next(batches),
        lambda: buffer.select("n")[:],
        lambda: pictures.map(ui.RandomShift())[:],
        lambda: ui.RandomShift()(pictures[:]),
    ]
    for read in reads:
        with pytest.warns(UserWarning, match="jax traces"):
            jax.eval_shape(lambda read=read: read()["n"])
        jax.grad(lambda x, read=read: x * float(read()["n"].sum()))(1.0)
    jax.eval_shape(lambda: numbers()[:2])  # These rows never change.


def test_a_loader_needs_no_fork(monkeypatch):
    for name in ("fork", "register_at_fork"):
        monkeypatch.delattr(f"os.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "fcntl", None)
    assert seen(ud.Loader(numbers(), 4, False, workers=1, processes=True)) == list(range(12))


def loader_threads():
    return {thread for thread in threading.enumerate() if thread.name == "uniframe-loader"}


@pytest.mark.parametrize(
    ("workers", "sampler", "is_inline"),
    [(0, None, False), (2, None, False), (2, None, True), (0, ud.UniformSampler(), False)],
)
def test_ctrl_c_at_any_line_of_an_epoch_loses_no_batch(workers, sampler, is_inline):
    def make():
        loader = ud.Loader(numbers(6), 2, workers=workers, sampler=sampler)
        loader._workers.pace.may_inline = loader._workers.pace.is_inline = is_inline
        return loader

    expected, threads = seen(make()), loader_threads()
    for interrupt in at_every_line("loading/", "batches/"):
        loader, got = make(), []
        with interrupt:
            for rows in loader:
                got += rows["n"].tolist()
        assert loader_threads() <= threads and READ_KEY.get() is None, interrupt
        state = loader.state_dict()
        loader.load_state_dict(state)
        rest = in_another_thread(seen, loader) if state["epoch"] == 0 else []
        assert got + rest == expected, interrupt


def test_ctrl_c_at_any_line_of_loading_a_state():
    def make(seed):
        return ud.Loader(numbers(), 4, seed=seed, sampler=ud.SliceSampler(2, base=ud.WithoutReplacementSampler()))

    source = make(1)
    next(iter(source))
    state = source.state_dict()
    source.load_state_dict(state)
    outcomes = [seen(make(0)), seen(source)]
    for interrupt in at_every_line():
        loader = make(0)
        with interrupt:
            loader.load_state_dict(state)
        assert in_another_thread(seen, loader) in outcomes, interrupt


@pytest.mark.parametrize("is_live", [False, True])
def test_ctrl_c_at_any_line_of_a_write_leaves_whole_rows(is_live):
    def source():
        rows = {"a": np.zeros(2), "b": np.zeros(2)}
        if not is_live:
            return ud.from_arrays(rows)
        buffer = ud.ReplayBuffer(2)
        buffer.extend(**rows)
        return buffer

    both = ud.CombinedBatch([source(), source()])
    for interrupt in at_every_line("batches/", visits=2):
        both[:] = {"a": np.zeros(4), "b": np.zeros(4)}
        with interrupt:
            both[1:3] = {"a": np.ones(2), "b": np.ones(2)}
        rows = in_another_thread(both.__getitem__, ..., seconds=10)
        assert_same(rows["a"], rows["b"])
        assert rows["a"].tolist() in ([0, 0, 0, 0], [0, 1, 1, 0]), interrupt

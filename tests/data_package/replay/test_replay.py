"""A ReplayBuffer's promises, one by one. Tagged steps say which env, episode and step they are."""

import gc
import threading
import weakref

import numpy as np
import pytest
from helpers import assert_same, frame_numbers, host, numbered_frames, objects, take

import uniframe_data as ud
import uniframe_interface as ui


def episode(number, length, env=0, end="terminated", width=3):
    tags = np.stack(np.broadcast_arrays(env, number, np.arange(length + 1)), 1).astype(np.float32)
    tags, is_last = np.tile(tags, width // 3), np.arange(length) == length - 1
    flags = {name: is_last & (name == end) for name in ("terminated", "truncated")}
    steps = np.arange(length)
    return {"obs": tags[:-1], "action": steps, "reward": np.float32(steps + 1), "next_obs": tags[1:], **flags}


def filled(capacity, *lengths, **options):
    buffer = ud.ReplayBuffer(capacity, **{"seed": 0} | options)
    for number, length in enumerate(lengths):
        buffer.extend(**episode(number, length))
    return buffer


def check_consecutive(obs):
    assert (np.diff(host(obs)[..., :3], axis=1) == [0, 0, 1]).all()


def test_slices_of_episodes_as_long_as_the_ring():
    check_consecutive(filled(1000, 999, 999, sampler=ud.SliceSampler(4)).sample(5000)["obs"])


def test_prioritized_slices_with_the_top_priority_on_last_steps():
    buffer = filled(100, *[10] * 12, sampler=ud.SliceSampler(4, base=ud.PrioritizedSampler(alpha=1)))
    buffer.update_priorities(np.arange(29, 120, 10), np.full(10, 1e12))
    check_consecutive(buffer.sample(500)["obs"])


def test_a_truncated_episode_keeps_its_final_observation():
    buffer, episodes = ud.ReplayBuffer(50), [episode(n, 4, end="truncated", width=300) for n in range(3)]
    for rows in episodes:
        buffer.extend(**rows)
    assert_same(buffer[4:8], episodes[1])


def test_n_steps_stop_at_a_time_limit():
    buffer = ud.ReplayBuffer(50, n_step=5, gamma=0.5, seed=0)
    buffer.extend(**episode(0, 4, end="truncated"))
    buffer.extend(**episode(1, 9))
    rows = buffer.sample(500)
    row = take(rows, np.flatnonzero(rows["index"] == 2)[0])
    assert (row["reward"], row["discount"], row["next_obs"].tolist()) == (3 + 4 * 0.5, 0.25, [0, 0, 4])
    assert row["truncated"] and not row["terminated"]


def test_unrelated_transitions_are_kept_as_they_are():
    rng, buffer = np.random.default_rng(0), ud.ReplayBuffer(64)
    rows = {name: rng.integers(0, 255, (200, 30, 30), np.uint8) for name in ("obs", "next_obs")}
    for row in range(200):
        buffer.add(**take(rows, row))
    assert_same(buffer[:], take(rows, slice(-64, None)))


def test_text_ragged_rows_and_objects(tmp_path):
    cloud = ui.RaggedSpace(ui.BoxSpace(None, None, 3))
    space = ui.DictSpace({"obs": cloud, "next_obs": cloud, "task": ui.TextSpace(), "info": ui.ObjectSpace()})
    clouds, buffer = objects(np.full((n % 4, 3), n, np.float32) for n in range(10)), ud.ReplayBuffer(5, space=space)
    for n in range(9):
        buffer.add(obs=clouds[n], next_obs=clouds[n + 1], task=f"é{n}", info={"n": n})
    buffer.save(tmp_path)
    with pytest.raises(ud.UniframeError, match="allow_pickle"):
        ud.ReplayBuffer.load(tmp_path)
    for batch in (buffer, ud.ReplayBuffer.load(tmp_path, allow_pickle=True)):
        assert_same(batch.select("obs", "next_obs")[:], {"obs": clouds[4:9], "next_obs": clouds[5:]})
        assert (batch[0]["task"], batch[0]["info"], len(batch.episodes)) == ("é4", {"n": 4}, 1)


def test_lossy_video_gives_the_right_frames():
    buffer, frames = ud.ReplayBuffer(150, storage="video", frame_stack=2, seed=0), numbered_frames(301)
    for n in range(300):
        buffer.add(obs=frames[n], n=n, next_obs=frames[n + 1], truncated=n % 50 == 49)
    rows = buffer.sample(100)
    assert (frame_numbers(rows["obs"])[:, 1] == rows["n"]).all()
    assert (frame_numbers(rows["next_obs"]) == rows["n"][:, None] + [0, 1]).all()
    assert buffer.nbytes < frames[:150].nbytes / 5


def test_a_frame_is_stored_once_and_the_size_can_be_asked_first():
    obs = ui.DictSpace({"pixels": ui.BoxSpace(0, 255, (84, 84), "uint8"), "joints": ui.BoxSpace(-1, 1, 4)})
    buffer = ud.ReplayBuffer(1000, space=ui.DictSpace({"obs": obs, "next_obs": obs}), frame_stack=3)
    promised, frames = buffer.nbytes_when_full, obs.batched(1501).sample(0)
    buffer.extend(obs=take(frames, slice(1500)), next_obs=take(frames, slice(1, None)))
    assert 84 * 84 * 1000 < promised <= buffer.nbytes < 1.02 * 84 * 84 * 1000
    assert buffer.sample(2)["next_obs"]["pixels"].shape == (2, 3, 84, 84)


def test_a_row_that_was_read_outlives_its_slot(backend):
    buffer = filled(4, 4, backend=backend)
    kept = buffer[1], buffer[:], buffer.sample(3)
    buffer.extend(**episode(7, 4))
    assert all((host(rows["obs"])[..., 1] == 0).all() for rows in kept)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": np.zeros(1, np.float32)}, r"'obs' has shape \(1,\)"),
        ({"obs": None}, "'obs'"),
        ({"action": 2.7}, "'action' holds 2.7"),
        ({"action": 2**70}, "'action'"),
        ({"reward": 1e300}, "'reward'"),
        ({"terminated": 2}, "'terminated'"),
        ({"extra": 1}, "unexpected keys.*extra"),
        ({"reward": ...}, "missing keys.*reward"),
    ],
)
def test_a_bad_step_changes_nothing(change, message):
    buffer = filled(4, 4)
    step = {key: value for key, value in (take(episode(1, 1), 0) | change).items() if value is not ...}
    with pytest.raises(ValueError, match=message):
        buffer.add(**step)
    with pytest.raises(ValueError, match=message.replace("has shape \\(1,\\)", "")):
        buffer.extend(**{key: [value] for key, value in step.items()})
    assert_same(buffer[:], episode(0, 4))


def test_bad_arguments():
    with pytest.raises(ValueError, match="empty"):
        ud.ReplayBuffer(5).sample(1)
    with pytest.raises(ValueError, match="long enough for a slice of 9"):
        filled(50, 8, 8, sampler=ud.SliceSampler(9)).sample(1)
    with pytest.raises(MemoryError, match="GB"):
        ud.ReplayBuffer(10**7).add(obs=np.zeros((512, 512, 3), np.uint8))
    with pytest.raises(ValueError, match="'index'"):
        ud.ReplayBuffer(5).add(index=1)
    with pytest.raises(ValueError, match="'weight'"):
        ud.ReplayBuffer(5, sampler=ud.PrioritizedSampler()).add(weight=1)
    with pytest.raises(ValueError, match="where"):
        ud.ReplayBuffer(5, 2).add(where=[0, 1], x=[1, 2])
    with pytest.raises(KeyError, match="latent"):
        filled(5, 5).update([0], latent=[1])


def test_the_first_step_sets_the_space():
    buffer = ud.ReplayBuffer(5)
    buffer.add(reward=0, pixels=np.ones((2, 64, 64), np.uint8))
    buffer.add(reward=0.5, pixels=np.ones((2, 64, 64), np.uint8))
    assert_same(buffer[:], {"reward": np.float32([0, 0.5]), "pixels": np.ones((2, 2, 64, 64), np.uint8)})


def test_views_follow_the_buffer_and_a_subset_keeps_its_rows():
    buffer = filled(8, 4)
    stack, subset = ud.FrameStackBatch(buffer.select("obs"), 2), buffer.subset(rows=[2, 3])
    doubled = buffer.map(lambda rows: {"twice": rows["action"] * 2}, "action")
    buffer.extend(**episode(1, 6))
    assert stack[:4]["obs"][..., 2].tolist() == [[2, 2], [2, 3], [0, 0], [0, 1]]
    assert len(doubled) == 8 and doubled[-1]["twice"] == 10
    assert_same(subset[:], take(episode(0, 4), slice(2, 4)))
    buffer.add(**take(episode(2, 1), 0))
    with pytest.raises(IndexError, match="evicted"):
        subset[:]


def test_writing_by_position():
    buffer = filled(4, 6)
    buffer.select("action")[[0, 3]] = {"action": [-1, -2]}
    assert buffer[:]["action"].tolist() == [-1, 3, 4, -2]


@pytest.mark.parametrize("envs", [None, 2])
def test_prefill_from_a_dataset(envs):
    rows = {"observations": np.arange(12.0), "actions": np.arange(12), "rewards": np.ones(12, np.float32)}
    buffer = ud.ReplayBuffer(50, envs, n_step=3, gamma=1, seed=0)
    buffer.extend(ud.from_arrays(rows, [5, 7]).transitions())
    sample = buffer.sample(200)
    assert sorted(set(sample["obs"])) == [0, 1, 2, 3, *range(5, 11)]
    assert (sample["next_obs"] == np.minimum(sample["obs"] + 3, np.where(sample["obs"] < 5, 4, 11))).all()


@pytest.mark.parametrize("storage", [None, "compressed"])
def test_one_thread_adds_while_another_samples(storage):
    buffer = ud.ReplayBuffer(64, 2, sampler=ud.PrioritizedSampler(), n_step=2, gamma=0, storage=storage)

    def add(n):
        block = np.full((2, 400), n)
        buffer.add(obs=block, action=block, reward=np.float32([n, n]), next_obs=block + 1)

    add(0)
    adder = threading.Thread(target=lambda: list(map(add, range(1, 6000))))
    adder.start()
    while adder.is_alive():
        rows = buffer.sample(32)
        assert (rows["obs"] == rows["reward"][:, None]).all() and (rows["obs"] == rows["action"]).all()
        buffer.update_priorities(rows["index"], rows["reward"])
    assert buffer[-1]["reward"] == 5999


def test_memory_and_scratch_files_go_with_the_buffer(tmp_path):
    gc.disable()
    try:
        buffer = filled(100, 5, path=tmp_path, sampler=ud.PrioritizedSampler())
        buffer.sample(1)
        assert list(tmp_path.rglob("records"))
        reference = weakref.ref(buffer)
        del buffer
        assert reference() is None and not list(tmp_path.iterdir())
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_on_an_accelerator(name):
    framework = pytest.importorskip(name)
    if not (framework.cuda.is_available() if name == "torch" else framework.default_backend() == "gpu"):
        pytest.skip("there is no GPU")
    device = "cuda" if name == "torch" else "gpu"
    buffer = filled(10, 7, 7, backend=name, device=device, n_step=1, sampler=ud.SliceSampler(2))
    obs = buffer.sample(9)["obs"]
    assert "cuda" in str(obs.device).lower()
    check_consecutive(ui.get_backend().convert(obs))


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_all_keys_in_a_frameworks_own_arrays(name):
    """The path that an accelerator takes, on the CPU."""
    pytest.importorskip(name)
    options = {"backend": name, "storage": ud.TensorStorage.spec(backend=name)}
    for settings in ({"n_step": 3, "gamma": 0.5}, {"frame_stack": 3}, {"sampler": ud.EpisodeSampler()}):
        rows = filled(10, 7, 4, 3, **options, **settings).sample(20)
        assert_same(rows, filled(10, 7, 4, 3, backend=name, **settings).sample(20))

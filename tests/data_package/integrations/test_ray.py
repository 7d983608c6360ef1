"""On a cluster of two nodes on the loopback interface, with usage reporting off."""

import os
import time
import warnings

import numpy as np
import pytest
from helpers import ROOT, assert_distribution, assert_same, frame_numbers, numbered_frames, objects, write_lerobot
from interrupting import at_every_line
from tagged import check_whole, space_of, write

import uniframe_data as ud
from uniframe_data.cli import main
from uniframe_data.datasets import _store
from uniframe_data.testing import BatchSuite

ray = pytest.importorskip("ray")

from ray.cluster_utils import Cluster  # noqa: E402

from uniframe_data.integrations.ray import RayReplayBuffer, to_ray_dataset  # noqa: E402


@pytest.fixture(scope="module")
def cluster():
    """One cluster serves all the tests here, and the last takes a node away."""
    environment = pytest.MonkeyPatch()
    environment.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    small = {"node_ip_address": "127.0.0.1", "object_store_memory": 200 << 20, "include_dashboard": False}
    nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 2, **small})
    try:
        ray.init(nodes.address, _node_ip_address="127.0.0.1", log_to_driver=False)
        nodes.second = nodes.add_node(num_cpus=1, **small)
        yield nodes
    finally:
        ray.shutdown()
        nodes.shutdown()
        environment.undo()


def test_shards_of_unequal_size_and_mass_sample_as_one_buffer(cluster, backend):
    buffer = RayReplayBuffer(
        90, backend=backend, seed=0, sampler=ud.PrioritizedSampler(1, 0.5, 0), n_step=1, shards=3, prefetch=0
    )
    buffer.extend(n=np.arange(24), reward=np.ones(24), terminated=np.isin(np.arange(24), [1, 6]))
    assert len(buffer) == 24 and sorted(status.size for status in buffer._cluster.known.values()) == [2, 5, 17]
    rows = buffer.sample(20_000)
    assert_distribution(np.asarray(rows["n"]), np.ones(24))
    buffer.update_priorities(rows["index"], 24 - rows["n"])
    buffer.add(n=24, reward=1, terminated=False)
    rows, masses = buffer.sample(40_000), np.append(np.arange(24, 0, -1), 24)
    assert_distribution(drawn := np.asarray(rows["n"]), masses)
    np.testing.assert_allclose(rows["weight"], masses[drawn] ** -0.5, 1e-6)
    with pytest.raises(ValueError, match="'n' holds"):
        buffer.add(n=0.5, reward=1, terminated=False)
    buffer.close()


def test_steps_with_no_episodes_fill_every_shard(cluster):
    buffer = RayReplayBuffer(1200, num_envs=2, seed=0)
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1)
    for step in range(500):
        buffer.add(n=np.array([step, 500 + step]))
    assert len(buffer) == 1000
    assert_distribution([buffer.sample(500)["n"] // 50 for _ in range(20)], np.ones(20))
    buffer.close()


@pytest.mark.parametrize("base", [None, ud.PrioritizedSampler()], ids=repr)
def test_slices_under_the_users_own_names(cluster, base):
    buffer = RayReplayBuffer(400, seed=0, sampler=ud.SliceSampler(4, base=base), roles={"terminated": "fell"})
    ends = np.cumsum([9, 3, 20, 5, 4, 11])
    for number in range(ends[-1]):
        buffer.add(n=number, fell=number + 1 in ends)
    numbers = buffer.sample(10_000)["n"]
    assert (np.diff(numbers) == 1).all()
    first = np.arange(ends[-1])
    fits = ends.searchsorted(first, "right") == ends.searchsorted(first + 3, "right")
    assert np.unique(numbers[:, 0]).tolist() == first[fits].tolist()
    buffer.close()


def test_each_shard_draws_with_a_copy_of_any_sampler(cluster):
    buffer = RayReplayBuffer(100, seed=0, sampler=ud.RecencySampler(5), shards=1)
    buffer.extend(n=np.arange(20))
    assert_distribution(buffer.sample(10_000)["n"], 2 ** (np.arange(20) / 5))
    buffer.close()


def test_goals_need_as_many_steps_as_on_a_local_buffer(cluster):
    with pytest.raises(ValueError, match="prefetch must be 0 or more"):
        RayReplayBuffer(100, prefetch=-1)
    buffer = RayReplayBuffer(100, sampler=ud.GoalSampler(), shards=1)
    buffer.extend(obs=np.arange(5.0))
    buffer.flush()
    assert buffer.can_sample(5) and not buffer.can_sample(6)
    buffer.close()


def test_interrupts_and_settings(cluster):
    buffer = RayReplayBuffer(999, seed=0, sampler=ud.PrioritizedSampler(), shards=1, insert_batch=1, prefetch=0)
    buffer.extend(n=[])
    buffer.extend({"n": [0]})
    count = 1
    for interrupt in at_every_line("integrations/", visits=1):
        with interrupt:
            buffer.add(n=count)
        assert len(buffer) in (count, count + 1), interrupt
        count = len(buffer)
    assert set(buffer.sample(5000)["n"].tolist()) == set(range(count))
    with pytest.warns(UserWarning, match="setting n_step"):
        buffer.n_step = 3
    buffer.sampler.alpha = 1
    with pytest.raises(ValueError, match="alpha cannot change"):
        buffer.sample(1)
    buffer.sampler.alpha = 0.6
    assert len(buffer.sample(2)["n"]) == 2
    buffer.close()


class TestRayBufferAsBatch(BatchSuite):
    can_pickle = False  # A copy works only in a process of the cluster.

    @pytest.fixture(autouse=True)
    def on_the_cluster(self, cluster):
        """The buffer is made after the cluster."""

    def make_batch(self, path):
        rows = {"x": np.arange(24.0).reshape(12, 2), "text": objects("é" * n for n in range(12))}
        buffer = RayReplayBuffer(40, shards=1)
        buffer.extend(ud.from_arrays(rows, [5, 7]))
        return buffer, rows, [5, 7]


def test_views_and_loaders_follow_the_shards(cluster, tmp_path):
    buffer = RayReplayBuffer(40, seed=0, n_step=2, gamma=1, prefetch=0)
    copied = ray.cloudpickle.loads(ray.cloudpickle.dumps(buffer))
    numbers = np.arange(20)
    copied.extend(n=numbers, reward=np.ones(20), terminated=numbers % 5 == 4)
    copied.flush()
    assert buffer.keys() == ["n", "reward", "terminated"]
    episodes = [buffer.episode(number)[:]["n"].tolist() for number in range(len(buffer.episodes))]
    assert sorted(episodes) == numbers.reshape(4, 5).tolist()
    pairs = ud.FrameStackBatch(buffer, 2, pad="drop")
    assert sorted(pairs[:]["n"].tolist()) == [[n - 1, n] for n in numbers if n % 5]
    slices = ud.Sampling(buffer, ud.SliceSampler(5), seed=0).sample(30)["n"]
    assert np.unique(slices, axis=0).tolist() == sorted(episodes)

    rows = next(iter(ud.Loader(buffer, 50)))
    assert rows["reward"].tolist() == np.where(rows["n"] % 5 == 4, 1, 2).tolist()
    with pytest.raises(TypeError, match=r"sampler=UniformSampler"):
        ud.Loader(buffer.select("n"), 4)
    assert set(next(iter(ud.Loader(buffer.select("n"), 500, sampler=ud.UniformSampler())))["n"]) == set(numbers)

    buffer.update(rows["index"], reward=-rows["n"])
    changed = buffer[:]
    assert changed["reward"].tolist() == np.where(np.isin(changed["n"], rows["n"]), -changed["n"], 1).tolist()
    buffer[:] = changed | {"reward": np.zeros(20)}
    ud.convert_dataset(ud.from_arrays(buffer[:], buffer.episodes.lengths), tmp_path / "copy")
    assert not ud.open_dataset(tmp_path / "copy")[:]["reward"].any()

    first = buffer.episode(0)
    buffer.extend(n=100 + np.arange(80), reward=np.ones(80), terminated=np.arange(80) % 5 == 4)
    assert len(pairs) == 32 and pairs[:]["n"].min() >= 100
    with pytest.raises(IndexError, match="evicted"):
        first[:]
    buffer.close()


def test_rows_keep_still_for_a_read_while_a_writer_evicts_them(cluster):
    buffer = RayReplayBuffer(70, space=space_of(6), n_step=2, insert_batch=3)
    write(buffer, 0, 140, 6)
    writer = ray.remote(num_cpus=0, max_retries=0)(write).remote(buffer, 1, width=6)
    pairs = ud.FrameStackBatch(buffer, 2, pad="drop")
    seen = set()
    end = time.monotonic() + 120
    while len(seen) < 20:
        assert time.monotonic() < end
        tags = pairs[:]["obs"][:, :, 0]
        assert (tags[:, 1] == tags[:, 0] + 1).all()
        seen.add(tags.max())
    ray.cancel(writer, force=True)
    buffer.close()


def test_recording_an_env(cluster):
    gym = pytest.importorskip("gymnasium")
    from uniframe_data.integrations.gymnasium import record

    buffer = RayReplayBuffer(100, shards=1)
    local = ud.ReplayBuffer(100)
    env = record(record(gym.make("CartPole-v1"), buffer), local)
    for seed in range(2):
        env.reset(seed=seed)
        for action in (0, 1, 0):
            env.step(action)
    env.close()
    reader = ray.cloudpickle.loads(ray.cloudpickle.dumps(buffer))
    assert_same(reader[:], local[:])
    assert reader.episodes.lengths.tolist() == [3, 3]
    buffer.close()


def test_ray_data(cluster, tmp_path):
    rows = write_lerobot(tmp_path)
    found = to_ray_dataset(ud.open_dataset(tmp_path), blocks=3).sort("index").take_batch(100)
    assert_same(found["action"], rows["action"])
    assert frame_numbers(found["observation.images.top"]).tolist() == list(range(21)) and list(found["task"]) == list(
        rows["task"]
    )


def test_a_conversion_is_committed_once(cluster, tmp_path, monkeypatch):
    frames = numbered_frames(60)
    rows = {"cam": frames, "zstd": frames, "task": objects(map(str, range(60))), "x": np.arange(60.0)}
    steps, publish = [], _store.publish
    monkeypatch.setattr(
        _store, "publish", lambda manifest, path: steps.append(manifest["steps"]) or publish(manifest, path)
    )
    ud.convert_dataset(
        ud.from_arrays(rows, [10] * 6), tmp_path / "a", storage={"cam": "video", "zstd": "compressed"}, ray=True
    )
    assert set(steps) == {0, 60}
    assert main(["convert", str(tmp_path / "a"), str(tmp_path / "b"), "--ray"]) == 0
    found = ud.open_dataset(tmp_path / "b")[:]
    assert frame_numbers(found.pop("cam")).tolist() == list(range(60)) and ud.verify_dataset(tmp_path / "b") == []
    assert_same(found, {key: rows[key] for key in found})


def test_a_node_dies_while_writers_come_and_go(cluster, tmp_path):
    """It takes the second node away, so it comes last."""
    options = {"n_step": 3, "gamma": 1, "sampler": ud.PrioritizedSampler(1, eps=0), "checkpoint_seconds": 1e9}
    buffer = RayReplayBuffer(4000, space=space_of(6), seed=0, checkpoint_dir=tmp_path, insert_batch=5, **options)
    write(buffer, 0, 70, 6)
    buffer.checkpoint()
    write(buffer, 1, 14, 6)
    assert len(buffer) == 84
    stale = buffer.sample(500)["index"]
    where = [shard.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id()) for shard in buffer._shards]
    assert len(set(ray.get(where))) == 2
    stale = stale[stale % 2 == ray.get(where).index(cluster.second.node_id)]
    cluster.remove_node(cluster.second, allow_graceful=False)
    with pytest.warns(ud.DataWarning, match="started again from its checkpoint; 7 or more steps are lost"):
        while len(buffer) == 84:  # The shard outlives its node by a moment.
            time.sleep(0.1)
    assert (len(buffer), buffer.lost_steps) == (77, 7)
    buffer.update_priorities(stale, np.zeros(len(stale)))  # These ids name no step any more.
    rows = buffer.sample(5000)
    tags, numbers = np.unique(check_whole(rows), return_inverse=True)
    buffer.update_priorities(rows["index"], 1 + numbers % 5)
    assert len(tags) == len(buffer) == 77
    assert_distribution(tags.searchsorted(check_whole(buffer.sample(40_000))), 1 + np.arange(77) % 5)

    task, seen = ray.remote(num_cpus=0, max_retries=0)(write), set()
    writers, end = [task.remote(buffer, number, width=6) for number in range(2, 6)], time.monotonic() + 120
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ud.DataWarning)
        while len(seen) < 9:
            assert time.monotonic() < end
            if new := set((check_whole(buffer.sample(64)) // 10**9).tolist()) - seen:
                seen |= new
                for number in new - {0, 1}:
                    ray.cancel(writers[number - 2], force=True)
                    writers.append(task.remote(buffer, len(writers) + 2, width=6))
                if len(seen) == 5:
                    ray.kill(buffer._shards[0], no_restart=False)
    buffer.close()

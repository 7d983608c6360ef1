"""A ReplayBuffer beside a list of steps, under random operations."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import assert_same, host, take, tree_map

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_interface.backends import Fetch

GAMMA, ALPHA = 0.5, 0.5


@dataclass
class Step:
    id: int
    env: int
    row: dict
    before: list  # The observations of its episode before it, which outlive their steps.
    mass: float


class Model:
    def __init__(self, capacity, envs, stack, compares):
        self.compares = compares
        self.capacity, self.stack, self.steps, self.count = capacity, stack, [], 0
        self.newest, self.largest = [None] * envs, 1.0

    def add(self, env, row):
        last = self.newest[env]
        goes_on = last and not (last.row["terminated"] or last.row["truncated"])
        if goes_on and self.compares:
            goes_on = np.array_equal(last.row["next_obs"]["pixels"], row["obs"]["pixels"])
        self.newest[env] = Step(self.count, env, row, [*last.before, last.row["obs"]] if goes_on else [], self.largest)
        self.steps, self.count = [*self.steps, self.newest[env]][-self.capacity :], self.count + 1

    def rows(self):
        return sorted(self.steps, key=lambda step: step.env)

    def by_id(self, id):
        return self.steps[id - self.steps[0].id]

    def following(self, step, crosses=False):
        """The step and the rest of its episode, or of its stream."""
        found = [step]
        for other in self.steps:
            if other.env == step.env and other.id > step.id:
                if not other.before and not crosses:
                    break
                found.append(other)
        return found

    def shown(self, step):
        if self.stack == 1:
            return step.row
        frames = [*step.before, step.row["obs"], step.row["next_obs"]]
        frames = [frames[0]] * self.stack + frames
        return step.row | {"obs": stacked(frames[-self.stack - 1 : -1]), "next_obs": stacked(frames[-self.stack :])}

    def sampled(self, step, n_step):
        if n_step is None:
            return self.shown(step)
        run = self.following(step)[:n_step]
        last = self.shown(run[-1])
        total = sum(GAMMA**k * float(other.row["reward"]) for k, other in enumerate(run))
        ending = {key: last[key] for key in ("next_obs", "terminated", "truncated")}
        return self.shown(step) | ending | {"reward": np.float32(total), "discount": np.float32(GAMMA ** len(run))}


def stacked(rows):
    return tree_map(lambda *values: np.stack(values), *rows)


class Run:
    def __init__(self, seed, backend, folder, storage=None, is_on_device=False):
        rng = self.rng = np.random.default_rng(seed)
        self.folder, self.backend, self.tag = folder, ui.get_backend(backend), 0
        self.envs, self.side = [None, 1, 3][rng.integers(3)], [2, 40 if is_on_device else 16][rng.integers(2)]
        self.n_step, self.length = [None, 1, 3][rng.integers(3)], [None, None, 3][rng.integers(3)]
        self.is_prioritized, self.crosses = rng.random(2) < 0.5
        sampler = ud.PrioritizedSampler(ALPHA, 1, 0) if self.is_prioritized else ud.UniformSampler()
        sampler = ud.SliceSampler(self.length, self.crosses, sampler) if self.length else sampler
        capacity, stack = max(self.envs or 1, rng.choice([1, 2, 5, 17, 40])), rng.choice([1, 1, 3])
        options = {"n_step": self.n_step, "gamma": GAMMA, "frame_stack": stack, "storage": storage}
        path = folder / "mapped" if rng.random() < 0.3 else None
        self.buffer = ud.ReplayBuffer(capacity, self.envs, None, backend, None, seed, sampler, **options, path=path)
        compares = not is_on_device or stack > 1 or self.side > 2  # A device stores small observations twice instead.
        self.model, self.ids = Model(capacity, self.envs or 1, stack, compares), np.zeros(0, np.int64)

    def observation(self):
        self.tag += 1
        pixels = np.full((self.side, self.side, 3), self.tag % 251, np.uint8)
        pixels[0, 0] = self.tag // 251
        return {"pixels": pixels, "joints": np.float32([self.tag, -1])}

    def new_row(self, env):
        last, draws = self.model.newest[env], self.rng.random(3)
        return {
            "obs": last.row["next_obs"] if last and draws[0] < 0.9 else self.observation(),
            "action": np.int32(self.tag),
            "reward": np.float32(self.rng.integers(-8, 8)),
            "next_obs": self.observation(),
            "terminated": draws[1] < 0.1,
            "truncated": draws[2] < 0.1,
        }

    def take_step(self, where=None):
        rows = [self.new_row(env) for env in range(self.envs or 1)]
        for env, row in enumerate(rows):
            if where is None or where[env]:
                self.model.add(env, row)
        return stacked(rows) if self.envs else rows[0]

    def add(self):
        for _ in range(self.rng.integers(1, 6)):
            where = self.rng.random(self.envs) < [0.9, 0.5, 0.1][: self.envs] if self.envs and self.tag % 3 else None
            step = copy.deepcopy(self.take_step(where))
            self.buffer.add(where, **(self.backend.convert(step) if self.tag % 5 == 0 else step))

    def extend(self):
        self.buffer.extend(**stacked([self.take_step() for _ in range(self.rng.integers(1, 30))]))

    def end_episode(self):
        self.buffer.end_episode()
        self.model.newest = [None] * len(self.model.newest)

    def clear(self):
        self.buffer.clear()
        self.model.steps, self.model.newest = [], [None] * len(self.model.newest)

    def read(self):
        steps = self.model.rows()
        assert len(self.buffer) == len(steps)
        if steps:
            assert_same(self.buffer[:], stacked(list(map(self.model.shown, steps))))
            starts = [n for n, step in enumerate(steps) if not (n and step.before and steps[n - 1].env == step.env)]
            assert self.buffer.episodes.starts.tolist() == starts
            ahead = [self.model.following(step)[:3][-1].row["action"] for step in steps]
            assert_same(ud.SliceStackBatch(self.buffer, {"action": [2]})[:]["action"], np.array(ahead)[:, None])

    def sample(self):
        model, length = self.model, self.length or 1
        if not any(len(model.following(step, self.crosses)) >= length for step in model.steps):
            assert not self.buffer.can_sample(1)
            with pytest.raises(ValueError, match=r"empty|long enough"):
                self.buffer.sample(4)
            return
        assert self.buffer.can_sample(1)
        rows = self.buffer.sample(6)
        self.ids = rows.pop("index")
        assert type(self.ids) is np.ndarray and self.ids.min() >= model.steps[0].id
        assert self.backend.owns(rows["reward"])
        firsts = list(map(model.by_id, self.ids.reshape(6, -1)[:, 0]))
        runs = [model.following(first, self.crosses)[:length] for first in firsts]
        assert self.ids.reshape(6, -1).tolist() == [[step.id for step in run] for run in runs]
        if self.is_prioritized:
            masses = np.array([step.mass for step in firsts])
            np.testing.assert_allclose(host(rows.pop("weight")), masses.min() / masses, 1e-6)
        if self.length and self.crosses:
            assert host(rows.pop("is_first")).tolist() == [[not step.before for step in run] for run in runs]
        expected = stacked([stacked([model.sampled(step, self.n_step) for step in run]) for run in runs])
        assert_same(rows, expected if self.length else take(expected, np.s_[:, 0]))

    def live(self, ids, values):
        there = {step.id: step for step in self.model.steps}
        return [(there[id], value) for id, value in zip(ids.ravel().tolist(), values.ravel()) if id in there]  # noqa: B905

    def update_priorities(self):
        if self.is_prioritized and len(self.ids):
            errors = self.rng.normal(size=6) * 9
            self.buffer.update_priorities(self.ids, self.backend.from_numpy(errors))
            for step, error in self.live(self.ids.reshape(6, -1)[:, 0], errors):
                step.mass = abs(error) ** ALPHA
                self.model.largest = max(self.model.largest, step.mass)

    def write_back(self):
        if len(self.ids):
            actions = self.rng.integers(-99, 0, self.ids.shape, np.int32)
            self.buffer.update(self.ids, action=actions)
            for step, action in self.live(self.ids, actions):
                step.row = step.row | {"action": action}

    def go_on_with(self, other):
        if self.buffer.can_sample(1):
            assert_same(other.sample(5), self.buffer.sample(5))
        self.buffer = other

    def save(self):
        self.buffer.save(self.folder / "save")
        if self.model.steps:
            dataset = ud.open_dataset(self.folder / "save")
            assert_same(dataset[:], self.buffer[:])
            assert_same(dataset.episodes.lengths, self.buffer.episodes.lengths)

    def save_and_load(self):
        self.save()
        self.go_on_with(ud.ReplayBuffer.load(self.folder / "save"))

    def pickle(self):
        self.go_on_with(pickle.loads(pickle.dumps(self.buffer)))

    def run(self, count):
        often = [self.add] * 3 + [self.sample] * 2 + [self.extend, self.read, self.update_priorities, self.write_back]
        operations = [*often * 4, self.end_episode, self.clear, self.save, self.save, self.save_and_load, self.pickle]
        for choice in self.rng.integers(len(operations), size=count):
            operations[choice]()
        self.read()


@pytest.mark.parametrize("seed", range(12))
def test_random_operations(tmp_path, backend, seed):
    Run(100 * len(backend) + seed, backend, tmp_path).run(120)


@pytest.mark.parametrize(("name", "seed"), [*(("torch", seed) for seed in range(24)), ("jax", 4), ("jax", 9)])
def test_on_a_device_that_lags(tmp_path, monkeypatch, name, seed):
    pytest.importorskip(name)
    luck = np.random.default_rng(seed)
    in_time = [0, 0.3, 1][seed % 3]
    monkeypatch.setattr(
        type(ui.get_backend(name)),
        "start_fetch",
        lambda self, array: Fetch(lambda: luck.random() < in_time, lambda: host(array)),
    )
    Run(seed, name, tmp_path, ud.TensorStorage.spec(backend=name), is_on_device=True).run(
        120 if name == "torch" else 25
    )


STORAGES = {
    "compressed": "compressed",
    "lz4-for-all": {"*": ud.CompressedStorage.spec(codec="lz4")},
    "image": {"obs/pixels": "image"},
    "hdf5": {"obs": "hdf5", "action": ud.HDF5Storage.spec(compression="gzip")},
    "video": {"obs/pixels": ud.VideoStorage.spec(lossless=True)},
    "transformed": {"obs/joints": ud.TransformedStorage.spec(transform=ui.Cast("int32"))},
    "torch": {"reward": ud.TensorStorage.spec(backend="torch"), "obs/joints": "compressed"},
    "jax": {"action": ud.TensorStorage.spec(backend="jax")},
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", STORAGES)
def test_every_storage(tmp_path, monkeypatch, name, seed):
    pytest.importorskip(name if name in ("torch", "jax") else "numpy")
    monkeypatch.setattr("uniframe_data.replay._segments._MOST_ROWS", 8)
    monkeypatch.setattr("uniframe_data.storages._compression._TRAINING_ROWS", 30)
    Run(seed + 10 * len(name), "numpy", tmp_path, STORAGES[name]).run(100)

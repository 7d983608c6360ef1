"""Each sampler's distribution, on a buffer that has wrapped around and on a plain Batch."""

import numpy as np
import pytest
from helpers import assert_distribution, take

import uniframe_data as ud

from ..replay.test_replay import episode, filled

LENGTHS = [3, 9, 1, 7]
STEP = np.concatenate([np.arange(length) for length in LENGTHS])
LEFT = np.concatenate([np.arange(length, 0, -1) for length in LENGTHS])


@pytest.fixture(params=["buffer", "batch"])
def source(request):
    """Makes something to sample LENGTHS from, and says what its first id is."""

    def make(sampler):
        if request.param == "buffer":
            return filled(20, 13, *LENGTHS, sampler=sampler), 13
        return ud.Sampling(ud.from_arrays(filled(20, 13, *LENGTHS)[:], LENGTHS), sampler, 0), 0

    return make


def test_uniform(source):
    sampling, first = source(ud.UniformSampler())
    assert_distribution(sampling.sample(20_000)["index"] - first, np.ones(20))


def test_without_replacement(source):
    sampling, first = source(ud.WithoutReplacementSampler())
    passes = np.concatenate([sampling.sample(16)["index"] for _ in range(1000)]).reshape(-1, 20) - first
    assert (np.sort(passes) == np.arange(20)).all()
    assert_distribution(passes[:, 3], np.ones(20))


def test_prioritized(source):
    sampling, first = source(ud.PrioritizedSampler(alpha=0.7, beta=0.4, eps=0.1))
    errors = np.random.default_rng(0).normal(size=20) * 5
    sampling.update_priorities(np.arange(20) + first, errors)
    masses = (abs(errors) + 0.1) ** 0.7
    for beta in (0.4, 1):
        sampling.sampler.beta = beta
        rows = sampling.sample(20_000)
        assert_distribution(rows["index"] - first, masses)
        weights = (20 * masses / masses.sum())[rows["index"] - first] ** -beta
        np.testing.assert_allclose(rows["weight"], weights / weights.max(), 1e-6)


@pytest.mark.filterwarnings("ignore:1 episodes, of 1 to 1 steps, are too short")
@pytest.mark.parametrize("crosses", [False, True])
@pytest.mark.parametrize("is_prioritized", [False, True])
def test_slices(source, crosses, is_prioritized):
    sampling, first = source(ud.SliceSampler(3, crosses, ud.PrioritizedSampler(1, eps=0) if is_prioritized else None))
    masses = np.arange(1.0, 21) if is_prioritized else np.ones(20)
    if is_prioritized:
        sampling.update_priorities(np.arange(20) + first, masses)
    rows = sampling.sample(20_000)
    assert_distribution(rows["index"][:, 0] - first, masses * (np.arange(20) < 18 if crosses else LEFT >= 3))
    assert (rows["action"] == STEP[rows["index"] - first]).all() and (np.diff(rows["index"]) == 1).all()
    assert not crosses or (rows["is_first"] == (rows["action"] == 0)).all()


def test_episodes(source):
    rows = source(ud.EpisodeSampler())[0].sample(4000)
    numbers = rows["obs"][:, 0, 1].astype(int) - 1
    assert_distribution(numbers, np.ones(4))
    assert (rows["is_pad"] == (np.arange(9) >= np.array(LENGTHS)[numbers, None])).all()
    assert (rows["reward"] == np.arange(1, 10) * ~rows["is_pad"]).all()


def test_only_whole_episodes_are_sampled():
    buffer = filled(10, 6, 3, sampler=ud.EpisodeSampler())
    buffer.extend(**take(episode(2, 9), slice(3)))
    assert (buffer.sample(50)["obs"][..., 1] == 1).all()


def test_a_mixture_has_a_fixed_ratio_and_passes_priorities_on():
    online, demonstrations = filled(20, 8, sampler=ud.PrioritizedSampler(1, eps=0)), ud.from_arrays(episode(5, 4))
    mixture = ud.Sampling(ud.CombinedBatch([demonstrations, online]), ud.MixtureSampler([1, 3]), 0)
    rows = mixture.sample(8000)
    assert (rows["source"] == 0).sum() == 2000 and (rows["obs"][:, 1] == np.where(rows["source"], 0, 5)).all()
    assert_distribution(rows["action"][rows["source"] == 0], np.ones(4))
    mixture.update_priorities(rows["index"], rows["action"] + 1.0)
    rows = mixture.sample(8000)
    assert_distribution(rows["action"][rows["source"] == 1], np.arange(1, 9))
    assert_distribution(np.concatenate([mixture.sample(1)["source"] for _ in range(500)]), [1, 3])


def reaching(strategy, **options):
    """Two episodes whose steps reach the goals 0 to 3, and 10 to 13."""
    sampler = ud.HindsightSampler(lambda achieved, desired: -1.0 * (achieved != desired), strategy, 1)
    buffer = ud.ReplayBuffer(20, seed=0, sampler=sampler, **options)
    for goal in (*range(4), *range(10, 14)):
        obs, next_obs = ({"achieved_goal": reached, "desired_goal": 99} for reached in (goal - 1, goal))
        buffer.add(obs=obs, action=goal, reward=-5.0, next_obs=next_obs, truncated=goal % 10 == 3)
    return buffer.sample(8000)


@pytest.mark.parametrize(
    ("strategy", "chances"), [("final", [0, 0, 0, 1]), ("future", [0, 1, 1, 1]), ("episode", [1] * 4)]
)
def test_hindsight(strategy, chances):
    rows = reaching(strategy)
    goals = rows["obs"]["desired_goal"]
    assert_distribution(goals[rows["action"] == 1], chances)
    assert (goals // 10 == rows["action"] // 10).all() and (goals == rows["next_obs"]["desired_goal"]).all()
    assert (rows["reward"] == -1.0 * (goals != rows["action"])).all()


def test_hindsight_relabels_each_summed_reward():
    rows = reaching("final", n_step=2, gamma=1)
    assert (rows["reward"] == np.array([-2, -2, -1, 0])[rows["action"] % 10]).all()


def test_a_new_step_gets_the_largest_mass():
    buffer = filled(9, 2, sampler=ud.PrioritizedSampler(0.5, 1, 0))
    buffer.update_priorities([0, 1], [16, 1])
    buffer.extend(**episode(1, 1))
    rows = buffer.sample(9000)
    assert_distribution(rows["index"], [4, 1, 4])
    assert set(rows["weight"].tolist()) == {0.25, 1}


def test_priorities_do_not_drift():
    buffer, rng = filled(2000, 1000, sampler=ud.PrioritizedSampler(1, eps=0)), np.random.default_rng(0)
    for _ in range(1000):
        buffer.update_priorities(rng.integers(0, 1000, 1000), 10 ** rng.uniform(-8, 12, 1000))
    buffer.update_priorities(np.arange(1000), masses := (np.arange(1000) % 10 + 1) * 1e-9)
    assert_distribution(buffer.sample(100_000)["index"], masses)


def test_a_bad_priority_changes_nothing():
    buffer = filled(9, 2, sampler=ud.PrioritizedSampler())
    for bad in (np.nan, np.inf):
        with pytest.raises(ValueError, match="finite"):
            buffer.update_priorities([0, 1], [50, bad])
    with pytest.raises(IndexError):
        buffer.update_priorities([0, 7], [50, 1])
    assert (buffer.sample(50)["weight"] == 1).all()


@pytest.mark.parametrize("capacity", [1, 8, 9, 513, 5000])
def test_the_sum_tree_agrees_with_a_cumulative_sum(capacity):
    from uniframe_data.samplers import _sum_tree

    rng, starts = np.random.default_rng(capacity), _sum_tree.level_starts(capacity)
    tree, masses, fractions = np.zeros(starts[-1]), rng.integers(0, 4, capacity).astype(float), rng.random(999)
    masses[0] = 1
    _sum_tree.assign(tree, starts, np.arange(capacity), masses)
    slots = np.cumsum(masses).searchsorted(fractions * masses.sum(), "right")
    found = np.zeros(len(fractions), np.int64)
    _sum_tree.find(tree, starts, fractions, 0, capacity, found)
    assert tree[0] == masses.sum() and found.tolist() == slots.tolist() and fractions.tolist() == masses[slots].tolist()


def test_a_sampler_of_your_own():
    class Newest(ud.Sampler):
        def draw(self, ids, count, rng):
            return ids[-count:]

    assert filled(5, 9, sampler=Newest()).sample(2)["action"].tolist() == [7, 8]


def test_everything_combines():
    options = {"n_step": 3, "gamma": 1, "frame_stack": 4, "storage": "compressed", "sampler": ud.PrioritizedSampler()}
    buffer = ud.ReplayBuffer(500, 8, **options)
    for n in range(150):
        steps = [take(episode(n // (env + 2), env + 2, env, width=300), n % (env + 2)) for env in range(8)]
        buffer.add(**{key: np.stack([step[key] for step in steps]) for key in steps[0]})
    rows = buffer.sample(999)
    step, length = rows["action"][:, None], rows["obs"][:, :1, 0] + 2
    assert (rows["obs"][..., 2] == np.maximum(step + np.arange(-3, 1), 0)).all()
    assert (rows["next_obs"][..., :2] == rows["obs"][..., :2]).all()
    is_old = rows["index"] < 1200 - 24
    assert (rows["next_obs"][..., 2] == np.maximum(np.minimum(step + 3, length) + np.arange(-3, 1), 0))[is_old].all()

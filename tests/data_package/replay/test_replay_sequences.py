"""Padded and strided slices, recency, mixtures on one buffer, goals and advantages, each against its formula."""

import numpy as np
import pytest
from helpers import assert_distribution, assert_same

import uniframe_data as ud

LENGTHS = [12, 3, 1, 7]
STARTS = np.cumsum([0, *LENGTHS[:-1]])
TOTAL = sum(LENGTHS)
LAST = np.repeat(STARTS + LENGTHS - 1, LENGTHS)


def filled(sampler, **options):
    """A step's `obs` is one more than its number, so that no real step looks like padding."""
    buffer = ud.ReplayBuffer(100, sampler=sampler, seed=0, **options)
    numbers = np.arange(TOTAL)
    buffer.extend(obs=numbers + 1, latent=np.zeros(TOTAL), reward=np.ones(TOTAL), terminated=numbers == LAST)
    return buffer


@pytest.mark.parametrize("base", [None, ud.PrioritizedSampler(), ud.RecencySampler(1e9)], ids=repr)
@pytest.mark.parametrize(("length", "stride", "burn_in"), [(5, 1, 0), (2, 1, 3), (3, 2, 0)])
def test_padded_slices_draw_every_episode(base, length, stride, burn_in):
    rows = filled(ud.SliceSampler(length, base=base, pad=True, stride=stride, burn_in=burn_in)).sample(4000)
    firsts = rows["obs"][:, :1] - 1
    wanted = firsts + stride * np.arange(burn_in + length)
    assert_same(rows["is_pad"], wanted > LAST[firsts])
    assert_same(rows["obs"], np.where(rows["is_pad"], 0, wanted + 1))
    assert_distribution(firsts, (np.arange(TOTAL) + 4 <= LAST) | np.isin(np.arange(TOTAL), STARTS))


def test_a_stride_across_episodes_marks_each_new_one():
    rows = filled(ud.SliceSampler(4, cross_episodes=True, stride=3)).sample(200)
    steps = rows["obs"] - 1
    assert (np.diff(steps) == 3).all() and (rows["is_first"][:, 0] == np.isin(steps[:, 0], STARTS)).all()
    assert (rows["is_first"][:, 1:] == (np.diff(LAST[steps]) != 0)).all()


def test_writing_back_skips_the_padding(backend):
    buffer = filled(ud.SliceSampler(5, base=ud.PrioritizedSampler(alpha=1), pad=True), backend=backend)
    rows = buffer.sample(300)
    buffer.update(rows["index"], latent=rows["obs"] * 10)
    assert_same(buffer.to("numpy")[:]["latent"], 10.0 * np.arange(1, TOTAL + 1))
    buffer.update_priorities(rows["index"], rows["obs"])
    assert_distribution(
        np.asarray(buffer.sample(4000)["obs"])[:, 0] - 1,
        np.bincount(rows["index"][:, 0], None, TOTAL).clip(0, 1) * np.arange(1, TOTAL + 1),
    )


@pytest.mark.parametrize("half_life", [0.7, 4, 300])
def test_recency(half_life):
    buffer = ud.ReplayBuffer(16, sampler=ud.RecencySampler(half_life), seed=0)
    buffer.extend(obs=np.arange(40))
    ages = 39 - buffer.sample(20_000)["obs"]
    masses = 0.5 ** (np.arange(16) / half_life)
    assert_distribution(np.minimum(ages, 8), [*masses[:8], masses[8:].sum()])


def test_recent_slices_when_the_newest_steps_cannot_begin_one():
    buffer = ud.ReplayBuffer(1000, sampler=ud.SliceSampler(64, base=ud.RecencySampler(1)), seed=0)
    buffer.extend(obs=np.arange(200))
    assert_distribution(np.minimum(136 - buffer.sample(4000)["obs"][:, 0], 3), [4, 2, 1, 1])


def test_a_mixture_of_samplers_on_one_buffer(tmp_path):
    buffer = filled(ud.MixtureSampler([3, 1], [ud.RecencySampler(4), ud.PrioritizedSampler(alpha=1)]))
    buffer.update_priorities(np.arange(TOTAL), np.arange(1, TOTAL + 1))
    buffer.save(tmp_path)
    rows = buffer.sample(8000)
    assert_same(ud.ReplayBuffer.load(tmp_path).sample(8000), rows)
    assert np.bincount(rows["source"]).tolist() == [6000, 2000] and (rows["weight"][rows["source"] == 0] == 1).all()
    assert_distribution(rows["index"][rows["source"] == 0], 2 ** (np.arange(TOTAL) / 4))
    assert_distribution(rows["index"][rows["source"] == 1], np.arange(1, TOTAL + 1))
    buffer.sampler = ud.SliceSampler(3, True, ud.MixtureSampler([1, 1], [ud.UniformSampler(), ud.RecencySampler(2)]))
    assert (np.diff(buffer.sample(50)["obs"]) == 1).all()


def test_goals():
    rows = filled(ud.GoalSampler(gamma=0.6, current=0.2, future=0.5, random=0.3)).sample(60_000)
    steps, goals, ahead = rows["obs"] - 1, rows["goal"] - 1, rows["goal_steps"]
    is_random = ahead == -1
    assert (goals == steps + ahead)[~is_random].all() and (goals <= LAST[steps])[~is_random].all()
    assert_distribution(goals[is_random], np.ones(TOTAL))
    later = [0.4, 0.4 * 0.6, 0.4 * 0.6**2, 0.6**3]  # Step 7 has four steps after it, and the last takes the rest.
    assert_distribution(ahead[steps == 7] + 1, [0.3, 0.2, *(0.5 * np.array(later))])


def test_goals_of_a_dataset_with_nested_observations_and_slices():
    dataset = ud.from_arrays({"observations": {"n": np.arange(TOTAL), "twice": 2 * np.arange(TOTAL)}}, LENGTHS)
    sampler = ud.GoalSampler(0.9, 0, 1, 0, base=ud.SliceSampler(1))
    rows = ud.Sampling(dataset, sampler, seed=0).sample(100)
    assert_same(rows["goal"]["twice"], 2 * (rows["observations"]["n"] + rows["goal_steps"]))
    with pytest.raises(ValueError, match="add up to 1"):
        ud.GoalSampler(current=0.5)


@pytest.mark.parametrize("n_step", [None, 3])
def test_a_relabelled_steps_flags_follow_its_goal(n_step):
    def reached(achieved, desired):
        return achieved == desired

    sampler = ud.HindsightSampler(reached, "episode", 1, flags={"terminated": reached})
    buffer = ud.ReplayBuffer(10, sampler=sampler, n_step=n_step, gamma=0.5, seed=0)
    for step in range(6):
        obs, next_obs = ({"achieved_goal": at, "desired_goal": 6} for at in (step, step + 1))
        buffer.add(obs=obs, next_obs=next_obs, reward=float(step == 5), terminated=step == 5, truncated=False)
    rows = buffer.sample(500)
    at, goal, end = rows["obs"]["achieved_goal"], rows["obs"]["desired_goal"], rows["next_obs"]["achieved_goal"]
    furthest = np.minimum(at + (n_step or 1), 6)
    is_reached = (at < goal) & (goal <= furthest)
    assert_same(end, np.where(is_reached, goal, furthest))
    assert_same(rows["terminated"], is_reached)
    assert_same(rows["truncated"], (end == 6) & ~is_reached)
    assert (rows["reward"] == is_reached * 0.5 ** (end - at - 1)).all()


@pytest.mark.parametrize("agents", [(), (2,)])
def test_advantages_equal_the_usual_backward_loop(agents):
    rng = np.random.default_rng(0)
    buffer = ud.ReplayBuffer(120, num_envs=3, roles={"reward": "rew", "terminated": "dead"})
    view = None
    for _ in range(2):
        steps = {key: rng.normal(size=(40, 3, *agents)) for key in ("rew", "value", "next_value")}
        steps |= {key: rng.random((40, 3)) < 0.08 for key in ("dead", "truncated")}
        steps["next_value"][steps["dead"]] = np.nan
        buffer.extend(**steps)
        view = buffer.with_advantages(0.9, 0.8) if view is None else view
        expected = np.zeros((41, 3, *agents))
        for time, env in np.ndindex(40, 3):
            at = 39 - time, env
            error = steps["rew"][at] + (0 if steps["dead"][at] else 0.9 * steps["next_value"][at]) - steps["value"][at]
            expected[at] = error + 0.72 * expected[40 - time, env] * (not steps["dead"][at] | steps["truncated"][at])
        rows = view[:]
        np.testing.assert_allclose(rows["advantage"], expected[:40].swapaxes(0, 1).reshape(120, *agents), atol=1e-9)
        np.testing.assert_allclose(rows["value_target"], rows["advantage"] + rows["value"], atol=1e-9)
    buffer[:] = buffer[:] | {"rew": np.zeros((120, *agents)), "next_value": np.zeros((120, *agents))}
    assert (view[-1]["advantage"] == -view[-1]["value"]).all()


def test_advantages_refuse_a_flag_that_may_mean_a_truncation():
    rows = dict.fromkeys(["reward", "value", "next_value", "done"], np.zeros(3))
    with pytest.raises(ValueError, match="'done' does not say"):
        ud.from_arrays(rows).with_advantages()

"""The FunctionalBuffer gives what a ReplayBuffer gives, inside jit, scan, vmap and shard_map."""

import numpy as np
import pytest
from helpers import assert_distribution, assert_same, run_python, take

import uniframe_data as ud
import uniframe_interface as ui

jax = pytest.importorskip("jax")
from uniframe_data.integrations.jax import FunctionalBuffer  # noqa: E402
from uniframe_data.integrations.jax._integers import integers_below  # noqa: E402

ENVS, CAPACITY = 3, 45
KEY = jax.random.key(0)


def steps(count):
    """`n` is a step's id. Episodes end by a flag, or by a jump in `obs`."""
    rng = np.random.default_rng(count)
    obs = rng.normal(size=(count + 1, ENVS, 2)).astype(np.float32)
    rows = {"obs": {"x": obs[:-1] + (rng.random((count, ENVS, 1)) < 0.05)}, "next_obs": {"x": obs[1:]}}
    rows |= {key: rng.random((count, ENVS)) < 0.07 for key in ("terminated", "done")}
    rows |= {"picture": rng.integers(256, size=(count, ENVS, 2, 2), dtype=np.uint8)}
    rows |= {"reward": rng.integers(8, size=(count, ENVS, 2)).astype(np.float32)}
    return rows | {"n": np.arange(count * ENVS, dtype=np.int32).reshape(count, ENVS)}


def both(count, sampler=None, **options):
    rows = steps(count)
    space = ui.infer_space(take(rows, (0, 0)))
    functional = FunctionalBuffer(CAPACITY, space, ENVS, sampler, **options)
    usual = ud.ReplayBuffer(CAPACITY, ENVS, space, sampler=sampler, seed=0, **options)
    usual.extend(**rows)
    return functional, jax.jit(functional.extend)(functional.init(), **rows), usual


def sampled(buffer, state, count, **options):
    rows = jax.jit(buffer.sample, static_argnums=2)(state, KEY, count, **options)
    return jax.tree.map(np.array, rows) | {"index": np.asarray(rows["index"], np.int64)}


def firsts(rows):
    return rows["index"].reshape(len(rows["index"]), -1)[:, 0]


SAMPLERS = [
    ud.UniformSampler(),
    ud.PrioritizedSampler(),
    ud.SliceSampler(4, pad=True, burn_in=1),
    ud.SliceSampler(3, cross_episodes=True, stride=2),
    ud.SliceSampler(4),
    ud.SliceSampler(8, base=ud.PrioritizedSampler()),
]


@pytest.mark.filterwarnings("ignore:.*too short")
@pytest.mark.parametrize(("count", "n_step"), [(12, None), (40, None), (40, 3)])
@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_the_same_rows_equally_often(sampler, count, n_step):
    functional, state, usual = both(count, sampler, n_step=n_step, gamma=0.5)
    assert_same(jax.tree.map(np.asarray, functional.as_batch(state)[:]), usual[:])
    assert functional.as_batch(state).episodes.lengths.tolist() == usual.episodes.lengths.tolist()
    ours, theirs = sampled(functional, state, 3000), usual.sample(3000)
    possible, examples = np.unique(firsts(theirs), return_index=True)
    assert_distribution(firsts(ours), np.isin(np.arange(count * ENVS), possible))
    expected = take(theirs, examples[possible.searchsorted(firsts(ours))])
    if "is_pad" in ours and n_step:
        ours["discount"][ours["is_pad"]] = expected["discount"][ours["is_pad"]]
    assert_same(ours, expected)


@pytest.mark.parametrize("stop", [0, 1, 7, 1_000_003, (1 << 28) - 1])
def test_random_integers_are_those_of_exact_arithmetic(stop):
    high, low = np.asarray(jax.random.bits(KEY, (2, 2000), "uint32")).astype(object)
    assert integers_below(stop, KEY, 2000).tolist() == (((high << 32) + low) * stop >> 64).tolist()


def test_priorities_and_weights():
    functional, state, _ = both(20, ud.PrioritizedSampler(alpha=0.5, beta=0.5, eps=0))
    errors = np.arange(60.0) % 7
    state = jax.jit(functional.update_priorities)(state, np.arange(60), np.where(np.arange(60) < 15, 1e6, errors))
    state = jax.jit(functional.update_priorities)(state, np.array([20]), np.array([np.nan]))
    state = functional.add(state, **take(steps(21), 20))
    masses = np.r_[np.zeros(18), errors[18:], [6] * 3] ** 0.5
    rows = sampled(functional, state, 20_000, beta=0.7)
    assert_distribution(rows["n"], masses)
    np.testing.assert_allclose(rows["weight"], masses[rows["n"]] ** -0.7, rtol=1e-5)
    with pytest.raises(ValueError, match="finite"):
        functional.update_priorities(state, np.array([20]), np.array([np.inf]))


def test_writing_back_skips_padding_and_evicted_steps():
    functional, state, usual = both(20, ud.SliceSampler(6, pad=True))
    rows = sampled(functional, state, 40)
    state = functional.add(state, **take(steps(21), 20))
    usual.add(**take(steps(21), 20))
    new = {"n": -rows["n"], "picture": 255 - rows["picture"]}
    usual.update(rows["index"], **new)
    state = jax.jit(functional.update)(state, rows["index"], **new)
    assert_same(jax.tree.map(np.asarray, functional.as_batch(state)[:]), usual[:])


SPACE = ui.DictSpace({"n": ui.BoxSpace(shape=(), dtype="int32")})


def test_ids_begin_again_without_mixing_steps_up():
    buffer = FunctionalBuffer(5, SPACE, sampler=ud.PrioritizedSampler(alpha=1, eps=0))
    state = buffer.init()._replace(next_id=np.int32((1 << 30) // 5 * 5 - 3))
    state = buffer.extend(state, n=np.arange(6))
    rows = sampled(buffer, state, 200)
    assert_distribution(sampled(buffer, buffer.update_priorities(state, rows["index"], rows["n"]), 5000)["n"], range(6))


def test_nothing_to_sample_and_bad_steps():
    buffer = FunctionalBuffer(50, SPACE, sampler=ud.SliceSampler(30))
    state = buffer.extend(buffer.init(), n=np.arange(29))
    assert not buffer.can_sample(state) and (sampled(buffer, state, 2)["index"] == -1).all()
    with pytest.raises(ud.NothingToSample):
        buffer.sample(state, KEY, 2)
    assert (sampled(buffer, buffer.add(state, n=29), 50)["n"] == np.arange(30)).all()
    for step, message in (({"n": 1.5}, "cannot hold"), ({"n": [1]}, "shape"), ({"m": 1}, "'[mn]'")):
        with pytest.raises((ValueError, KeyError), match=message):
            buffer.add(state, **step)


def test_scan_under_vmap_and_donation():
    buffer = FunctionalBuffer(8, SPACE, sampler=ud.SliceSampler(2))

    def run(first):
        def step(state, n):
            state = buffer.add(state, n=n)
            return state, buffer.sample(state, jax.random.fold_in(KEY, n), 4)["n"]

        return jax.lax.scan(step, buffer.add(buffer.init(), n=first), first + 1 + jax.numpy.arange(20))[1]

    slices = np.asarray(jax.jit(jax.vmap(run))(np.int32([0, 100])))
    ages = np.int32([0, 100])[:, None, None] + 1 + np.arange(20)[:, None] - slices[..., 1]
    assert (np.diff(slices) == 1).all() and set(ages.ravel().tolist()) == set(range(7))
    state = buffer.init()
    address = state.tables[0].unsafe_buffer_pointer()
    assert jax.jit(buffer.add, donate_argnums=0)(state, n=1).tables[0].unsafe_buffer_pointer() == address


SHARDED = """
    import os
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    import jax, numpy as np, uniframe_data as ud, uniframe_interface as ui
    from uniframe_data.integrations.jax import FunctionalBuffer

    space = ui.DictSpace({"n": ui.BoxSpace(shape=(), dtype="int32")})
    for sampler in (ud.SliceSampler(2), ud.SliceSampler(2, base=ud.PrioritizedSampler())):
        buffer = FunctionalBuffer(8, space, sampler=sampler)
        def run(numbers):
            return buffer.sample(buffer.extend(buffer.init(), n=numbers), jax.random.key(0), 50)["n"]
        each = jax.sharding.PartitionSpec("devices")
        mesh = jax.sharding.Mesh(np.array(jax.devices()), ("devices",))
        rows = np.asarray(jax.jit(jax.shard_map(run, mesh=mesh, in_specs=each, out_specs=each))(np.arange(20)))
        assert set(rows[:50].ravel()) == set(range(2, 10)) and set(rows[50:].ravel()) == set(range(12, 20))
"""


@pytest.mark.skipif(not hasattr(jax, "shard_map"), reason="it is experimental in this jax")
def test_shard_map():
    run_python(SHARDED)

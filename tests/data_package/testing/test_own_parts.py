"""The examples of a storage, a sampler and a view of one's own pass the shipped suites, as a user would run them."""

import sys

import numpy as np
import pytest
from helpers import ROOT

import uniframe_data as ud
from uniframe_data.testing import BatchSuite, SamplerSuite, StorageSuite

EXAMPLES = ROOT / "examples"
sys.path.append(str(EXAMPLES))

from own_sampler import LeastSeenSampler  # noqa: E402
from own_storage import NpzStorage  # noqa: E402
from own_view import EveryNth  # noqa: E402


class TestNpzStorage(StorageSuite):
    def make_spec(self):
        return NpzStorage.spec()


class TestLeastSeenSampler(SamplerSuite):
    def make_sampler(self):
        return LeastSeenSampler()


class TestEveryNth(BatchSuite):
    def make_batch(self, path):
        steps = np.arange(12)
        view = EveryNth(ud.from_arrays({"step": steps}, [5, 7]), 2)
        return view, {"step": np.array([0, 2, 4, 5, 7, 9, 11])}, [3, 4]


@pytest.mark.parametrize("name", ["own_storage", "own_sampler", "own_view"])
def test_an_example_is_short_and_public(name):
    text = (EXAMPLES / f"{name}.py").read_text()
    assert len(text.splitlines()) < 40
    assert "._" not in text.replace(".__init__", "")


def test_the_sampler_evens_out_how_often_steps_are_seen():
    sampling = ud.Sampling(ud.from_arrays({"step": np.arange(50)}), LeastSeenSampler(), seed=0)
    seen = np.bincount(np.concatenate([sampling.sample(5)["step"] for _ in range(1000)]))
    assert seen.std() < 0.8 * np.sqrt(100)  # Uniform draws would have a variance near their mean.


def test_the_view_follows_a_buffer_and_asks_again_only_after_a_change():
    class Counted(EveryNth):
        calls = 0

        def choose_episodes(self, lengths):
            self.calls += 1
            return super().choose_episodes(lengths)

    buffer = ud.ReplayBuffer(9)
    buffer.extend(step=np.arange(6), terminated=np.arange(6) == 2)
    view = Counted(buffer, 2)
    assert [view[:]["step"].tolist() for _ in range(3)] == [[0, 2, 3, 5]] * 3
    assert view.calls == 1
    buffer.extend(step=np.arange(6, 10), terminated=np.zeros(4, bool))
    assert view[:]["step"].tolist() == [1, 3, 5, 7, 9]
    assert view.calls == 2


@pytest.mark.parametrize(
    ("hook", "wrong", "error", "message"),
    [
        ("choose_steps", lambda self, steps, episodes, lengths: steps + 1, IndexError, "chose step 5"),
        ("choose_steps", lambda self, steps, episodes, lengths: steps - 1, IndexError, "chose step -1"),
        ("choose_steps", lambda self, steps, episodes, lengths: steps / 2, TypeError, "integers"),
        ("choose_steps", lambda self, steps, episodes, lengths: steps[1:], ValueError, "but gave 11"),
        ("choose_episodes", lambda self, lengths: ([2], [1]), IndexError, "episode 2"),
        ("choose_episodes", lambda self, lengths: lengths, TypeError, "tuple"),
    ],
)
def test_a_view_cannot_leave_its_episode(hook, wrong, error, message):
    view = type("Wrong", (ud.View,), {hook: wrong})(ud.from_arrays({"step": np.arange(12)}, [5, 7]))
    with pytest.raises(error, match=message):
        view[:]


def test_the_suites_fail_for_a_storage_that_gives_wrong_rows(tmp_path):
    class Sorting(NpzStorage):
        def read(self, rows):
            return self.array[np.sort(rows)]

    suite = type("Suite", (StorageSuite,), {"make_spec": lambda self: Sorting.spec()})()
    with pytest.raises(AssertionError, match=r"read\(\[11, 0"):
        suite.test_read_takes_any_valid_rows_and_gives_new_arrays(tmp_path)
